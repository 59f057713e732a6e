"""The configuration: where it is found, how people save it, and its errors."""

import re

import pytest

from support.elf import code_id
from support.errors import INVALID_IMAGE
from support.kernels import kernel, module
from support.programs import cubinshim
from support.toolkit import ROOT, cubin

CLEAN = """\
dir: patches
strict: true
templates:
  - replacement: edit.cubin
    functions: ["wor*"]
    arch: sm_121
    exact_size: false
"""


def check(bench, text, status=0):
    bench.patch(cubin(module("longer", after="shorter")))
    (bench.directory / "my.yaml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return cubinshim("check", cubin(module()), "--config", bench.directory / "my.yaml", status=status)


AS_SAVED = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "blank lines and comments": "\n# mine\n\n" + CLEAN.replace("\n", "  # why\n\n"),
    "no last newline": CLEAN.rstrip(),
    "document marks": "---\n" + CLEAN + "...\n",
    "a tab after the colon": CLEAN.replace("arch: ", "arch:\t"),
    "other cases": CLEAN.replace("true", "Yes")
    .replace("false", "OFF")
    .replace("dir:", "Dir:")
    .replace("exact_size", "Exact-Size"),
    "one function": CLEAN.replace('["wor*"]', "work"),
    "empty keys": CLEAN + "dump:\nreport: ~\n",
    "an alias": CLEAN.replace('["wor*"]', '&mine ["wor*"]') + "  - {replacement: ./edit.cubin, functions: *mine}\n",
    **{arch: CLEAN.replace("sm_121", arch) for arch in ["SM_121", "sm121", "121", "12.1", "compute_121", "sm_121f"]},
}


@pytest.mark.parametrize("form", AS_SAVED)
def test_files_as_people_save_them(bench, form):
    clean = check(bench, CLEAN).stdout
    assert check(bench, AS_SAVED[form]).stdout == clean and "work replaced" in clean and "after" not in clean


@pytest.mark.parametrize("digits", ["0000000000000012", "1234567890123456", "12345678901234e5"])
def test_a_hash_that_looks_like_a_number_stays_a_hash(bench, digits):
    assert "another code hash" in check(bench, CLEAN + f"    code: {digits}\n", status=1).stdout


ERRORS = {
    "unknown key": (CLEAN.replace("strict", "strcit"), "2: unknown key strcit; did you mean strict?"),
    "unknown template key": (
        CLEAN.replace("functions", "function"),
        "5: unknown key function; did you mean functions?",
    ),
    "nothing like a key": (CLEAN + "zzzzzzzz: 1\n", "8: unknown key zzzzzzzz; the keys here are dir,"),
    "twice": (CLEAN + "dir: other\n", "8: dir is given twice"),
    "not a switch": (CLEAN.replace("true", "maybe"), '2: strict: "maybe" is neither true nor false'),
    "not a choice": (CLEAN + "fix_smem: sometimes\n", '8: fix_smem: "sometimes" is not one of auto|always|never'),
    "not an architecture": (CLEAN.replace("sm_121", "hopper"), "6: arch hopper is not like sm_120"),
    "a short hash": (CLEAN + "    code: 9c1e44\n", "8: code 9c1e44 is neither"),
    "two pins": (CLEAN + "    code: any\n    cubin: x.cubin\n", "8: give either cubin or code"),
    "a missing reference": (CLEAN + "    cubin: x.cubin\n", "x.cubin: No such file"),
    "no replacement": (CLEAN.replace("replacement", "name"), "4: the template has no `replacement`"),
    "a path": (CLEAN.replace("edit.cubin", "../edit.cubin"), "4: replacement is the name of a file"),
    "no functions": (CLEAN.replace('["wor*"]', "[]"), "5: functions is empty"),
    "a list for a value": (CLEAN.replace("patches", "[a, b]"), "1: dir needs a single value"),
    "no directory": (CLEAN.replace("dir: patches", "log: info"), "4: templates need a directory"),
    "a no-break space": (CLEAN.replace("arch: ", "arch:\u00a0"), "no-break space"),
    "tabs": (CLEAN.replace("    arch", "\tarch"), "indent with spaces"),
    "a bare glob": (CLEAN.replace('["wor*"]', "[*work*]"), "put a pattern that starts with * in quotes"),
    "Latin-1": (CLEAN.encode() + b"# caf\xe9\n", "8: incomplete UTF-8 octet sequence; save the file as UTF-8"),
    "two documents": (CLEAN + "---\nlog: info\n", "a second YAML document"),
    "not a mapping": ("just words\n", "1: expected lines of the form"),
}


@pytest.mark.parametrize("case", ERRORS)
def test_an_error_names_the_file_and_line(bench, case):
    text, message = ERRORS[case]
    said = check(bench, text, status=2).stderr
    assert message in said and said.startswith(f"cubinshim: {bench.directory}/my.yaml:")


@pytest.mark.portable
@pytest.mark.parametrize(
    "text, settings, result",
    [
        ("tempaltes: []", {}, 0),
        ("tempaltes: []", {"strict": 1}, INVALID_IMAGE),
        ("tempaltes: [\nStrict: yes", {}, INVALID_IMAGE),
        ("strict: true\ntempaltes: []", {"strict": 0}, 0),
        ("", {"log": "loud"}, 0),
    ],
)
def test_a_bad_configuration_stops_only_a_strict_program(bench, text, settings, result):
    bench.patch(cubin(kernel("longer")))
    bench.configure(text)
    loaded = bench.load(cubin(module()), **settings)
    assert loaded.result == result and loaded.log.count("no replacement applies under this configuration") == 1
    assert result or code_id(loaded.image) == code_id(cubin(module()))


def test_where_it_is_looked_for_and_what_overrides_it(bench, tmp_path):
    def in_force(**settings):
        lines = cubinshim("doctor", "--arch", "121", env=settings, cwd=tmp_path).stdout.splitlines()
        return dict(line[10:].split(": ", 1) for line in lines[lines.index("Configuration") + 1 :])

    (tmp_path / "xdg/cubinshim").mkdir(parents=True)
    (tmp_path / "cubinshim.yaml").write_text("log: debug")
    (tmp_path / "xdg/cubinshim/cubinshim.yaml").write_text("log: warn\ndump: here")
    bench.configure("log: error")
    xdg = {"XDG_CONFIG_HOME": tmp_path / "xdg"}
    assert in_force()["log"] == "info"
    assert (in_force(**xdg)["log"], in_force(**xdg)["dump"]) == ("warn", f"{tmp_path}/xdg/cubinshim/here")
    assert in_force(CUBINSHIM_DIR="patches", **xdg)["log"] == "error"
    assert in_force(CUBINSHIM_DIR="patches", CUBINSHIM_CONFIG="cubinshim.yaml", **xdg)["log"] == "debug"
    assert in_force(CUBINSHIM_LOG="error", CUBINSHIM_AB="on", **xdg).items() >= {"log": "error", "live": "true"}.items()


def test_a_setting_for_the_whole_run_is_edited_in_mid_run(bench):
    """Under `ab`, a file that changes nothing would be spliced in as a control."""
    bench.patch(cubin(kernel("original")))
    client = bench.start(profile=0)
    client.do("load", path=cubin(module()))
    text = "ab: true\nprofile: true\nreport: events\nstrict: true\nlog: info\n"
    for edit in (text, text + "# again"):
        bench.configure(edit)
        client.do("load", path=cubin(module()))
    said = client.finish()
    assert re.findall(r"`(\w+)` has changed .* next start", said) == ["report", "ab"] and "work replaced" not in said


@pytest.mark.parametrize("sample", sorted(path.name for path in (ROOT / "config").glob("*.yaml")))
def test_the_samples_work(bench, sample):
    bench.patch(cubin(kernel("longer")))
    (bench.directory / sample).write_bytes((ROOT / "config" / sample).read_bytes())
    assert "work replaced" in bench.load(cubin(module()), dir=None, config=sample, log_file="/dev/stderr").log
