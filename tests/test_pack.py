"""unpack and pack."""

import re

import pytest

from support.elf import Elf
from support.kernels import CALLER, helper, kernel, module, stateful
from support.oracle import disassembly, resources
from support.programs import cubinshim
from support.toolkit import cubin, cubin_of_cuda_12, link, relocatable, run, tool


class Unpacked:
    def __init__(self, path, parent):
        self.directory, self.output = parent / "unpacked", parent / "packed.cubin"
        self.manifest = self.directory / "manifest.yaml"
        cubinshim("unpack", path, "-o", self.directory)

    def edit(self, pattern, new):
        text, count = re.subn(pattern, new, self.manifest.read_text(), count=1, flags=re.M)
        assert count
        self.manifest.write_text(text)

    def section(self, name):
        (path,) = self.directory.glob(f"[0-9][0-9][0-9][0-9]{name}.bin")
        return path

    def pack(self, *flags):
        cubinshim("pack", self.directory, *flags, "-o", self.output)
        return self.output

    def refusal(self, *flags, status=2):
        message = cubinshim("pack", self.directory, *flags, "-o", self.output, status=status).stderr
        assert not self.output.exists()
        return message


@pytest.mark.parametrize(
    "make",
    [
        lambda: cubin(stateful()),
        lambda: cubin(module(), "sm_75"),
        lambda: cubin(module(), "sm_100a", "-G"),
        lambda: relocatable(helper("printf")),
        lambda: link("sm_121", relocatable(CALLER), relocatable(helper())),
        lambda: cubin_of_cuda_12(module(), "sm_90"),
    ],
)
def test_untouched_it_is_byte_exact(tmp_path, make):
    assert Unpacked(make(), tmp_path).pack().read_bytes() == make().read_bytes()


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("\n", "\n\n").encode(),
        lambda text: text.replace(", ", ",\t").rstrip().encode(),
        lambda text: text.replace("REGCOUNT", "RegCount").encode(),
    ],
)
def test_a_manifest_as_people_save_it(tmp_path, save):
    unpacked = Unpacked(cubin(module()), tmp_path)
    unpacked.manifest.write_bytes(save(unpacked.manifest.read_text()))
    assert unpacked.pack().read_bytes() == cubin(module()).read_bytes()


def test_attributes_and_code_can_be_edited(tmp_path):
    unpacked = Unpacked(cubin(kernel("original"), "sm_90"), tmp_path)
    unpacked.edit(r"(REGCOUNT, words: \[\w+), \w+", r"\1, 48")
    unpacked.edit(r"^.*SPARSE_MMA_MASK.*", "    {attribute: MAX_THREADS, words: [96, 1, 1]},")
    code = unpacked.section(".text.work")
    code.write_bytes(code.read_bytes() + code.read_bytes()[-16:] * 8)
    text = run(tool("cuobjdump"), "-elf", unpacked.pack())
    assert resources(unpacked.output)["REG"] == 48 and "EIATTR_MAX_THREADS" in text and "SPARSE_MMA_MASK" not in text
    assert Elf(unpacked.output).data(".text.work") == code.read_bytes()


def test_sections_and_symbols_can_be_added_and_removed(tmp_path):
    original = cubin(kernel("original"), "sm_90")
    unpacked = Unpacked(original, tmp_path)
    (unpacked.directory / "mine.bin").write_bytes(b"hello")
    unpacked.edit(
        r'^(?=  - \{label: "nv.info",)', '  - {label: mine, name: ".mine", type: 1, align: 1, file: mine.bin}\n'
    )
    unpacked.edit(r'^  - \{label: "rela.debug_frame".*\n', "")
    unpacked.edit(r"\Z", "  - {name: greeting, section: mine, size: 5, type: 1, binding: 1}\n")
    packed = Elf(unpacked.pack())
    assert packed.contents(packed.symbol("greeting")) == b"hello" and ".rela.debug_frame" not in packed.by_name
    assert disassembly(unpacked.output) == disassembly(original)


def test_a_stale_capsule_is_refused_or_dropped(tmp_path):
    unpacked = Unpacked(cubin(kernel("shorter")), tmp_path)
    unpacked.section(".text.work").write_bytes(Elf(cubin(kernel("out[i] = 2.0f;"))).data(".text.work"))
    assert "--drop-capsule sm_121" in unpacked.refusal(status=1)
    assert "sm_121 only" in unpacked.refusal("--drop-capsule", "sm_120", status=1)
    assert disassembly(unpacked.pack("--drop-capsule", "sm_121")) == disassembly(cubin(kernel("out[i] = 2.0f;")))
    assert not [name for name in Elf(unpacked.output).by_name if "merc" in name]


@pytest.mark.parametrize(
    "pattern, new, said",
    [
        (r'file: "[^"]*"', 'file: "../secret"', "own directory"),
        (r'file: "[^"]*"', 'file: "/etc/hostname"', "own directory"),
        (r'file: "[^"]*"', 'file: "link"', "symbolic link"),
        (r'file: "[^"]*"', 'file: "absent"', "absent"),
        (r"align: 4", "aling: 4", "did you mean align"),
        (r"align: 4", "align: 3", "power of two"),
        (r'link: "symtab"', 'link: "symtba"', "symtba"),
        (r"format: 1", "format: 2", "later release"),
        (r'^  - \{index.*name: "work".*\n', "", "symbol"),
    ],
)
def test_a_bad_manifest_is_explained(tmp_path, pattern, new, said):
    unpacked = Unpacked(cubin(kernel("original")), tmp_path)
    (tmp_path / "secret").write_text("secret")
    (unpacked.directory / "link").symlink_to(tmp_path / "secret")
    unpacked.edit(pattern, new)
    message = unpacked.refusal()
    assert said in message and "manifest.yaml" in message


def test_unpack_overwrites_nothing(tmp_path):
    unpacked = Unpacked(cubin(module()), tmp_path)
    unpacked.manifest.write_text("my edits")
    cubinshim("unpack", cubin(module()), "-o", unpacked.directory, status=2)
    assert unpacked.manifest.read_text() == "my edits"
