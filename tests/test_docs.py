"""The manual says what the product does."""

import re
import shutil

import pytest

from support.kernels import module
from support.programs import BUILD, cubinshim
from support.toolkit import ROOT, cubin, run

pytestmark = pytest.mark.plain

DOCS = ROOT / "docs"
OPTIONS = re.findall(r'\{"(CUBINSHIM_\w+)", (?:"(\w+)"|NULL), "([\w-]+)"', (ROOT / "lib/rules/options.c").read_text())


def test_options_docs_and_sample_agree():
    table = re.findall(
        r"^\| `(CUBINSHIM_\w+)` \|(?: `(\w+)`)? \| `--([\w-]+)`", (DOCS / "configuration.md").read_text(), re.M
    )
    assert table == OPTIONS and len(OPTIONS) > 10
    sample = (ROOT / "config/cubinshim.yaml").read_text()
    page, flags = run("man", "-l", DOCS / "cubinshim.1"), cubinshim("run", "--help").stdout
    for variable, key, flag in OPTIONS:
        assert variable in page and f"--{flag} " in flags and (not key or re.search(rf"^(# )?{key}:", sample, re.M))


@pytest.mark.parametrize("sample", sorted((ROOT / "config").iterdir()), ids=lambda path: path.name)
def test_the_samples_load(bench, sample):
    cubinshim("check", cubin(module()), "--config", shutil.copy(sample, bench.directory))


def test_links_lead_somewhere():
    for page in [ROOT / "README.md", *DOCS.glob("*.md")]:
        for name, anchor in re.findall(r"\]\(([\w/.]+)#?([\w-]*)\)", page.read_text()):
            headings = re.findall(r"^#+ (.*)", (page.parent / name).read_text(), re.M)
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ], (page, anchor)


@pytest.mark.parametrize("words, expected", [("cubinshim fi", "fix-symbols"), ("cubinshim build --ag", "--against")])
def test_completion(words, expected):
    script = f'. scripts/completion.bash; COMP_WORDS=({words}); COMP_CWORD={words.count(" ")}; _cubinshim {BUILD}/cubinshim; echo "${{COMPREPLY[*]}}"'
    assert run("bash", "-c", script, cwd=ROOT) == expected + "\n"
