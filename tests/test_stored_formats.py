"""Each released version of each stored format, spelt out so that no writer of today's has a hand in it."""

import json
import re
import struct

import pytest

from support.bench import WITH_PTX_COMPILER
from support.elf import Elf
from support.kernels import kernel, module
from support.oracle import instructions
from support.programs import cubinshim, report
from support.toolkit import cubin, fatbin, link, ptx, relocatable

EVENTS_1 = """\
{"v":1,"event":"start","pid":7,"settings":{"ab":"true"},"program":"./app","version":"0.1.0","host":"node","time_ms":1}
{"v":1,"event":"load","pid":7,"functions":["work"],"call":"cuModuleLoad","library":"k.cubin","host":"node","time_ms":2}
{"v":1,"event":"swap","pid":7,"file":"e.cubin","function":"work","arch":"sm_121","before":{"code":"00000000000000aa","size":384,"registers":8,"stack":0,"shared":0,"largest_block":1024},"after":{"code":"00000000000000bb","size":512,"registers":12,"stack":0,"shared":0,"largest_block":1024},"host":"node","time_ms":3}
{"v":1,"event":"ab","pid":7,"function":"work","code":"00000000000000aa","launches":600,"file":"e.cubin","file_hash":"00000000000000cc","ratio":2.0,"interval":[1.99,2.01],"verdict":"slower","control":false,"programmatic_launch":false,"in_graph":false,"provisional":false,"shapes":[{"grid":[1,1,1],"block":[4,1,1],"dynamic_shared":0,"launches":600,"ratio":2.0,"interval":[1.99,2.01],"verdict":"slower","pairs":297,"original_us":10.0,"log_ratio":0.693147,"standard_error":0.0025,"freedom":178.0}],"host":"node","time_ms":4}
{"v":1,"event":"profile","pid":7,"function":"work","code":"00000000000000aa","launches":600,"total_us":9000.0,"library":"k.cubin","in_graph":false,"provisional":false,"shapes":[{"grid":[1,1,1],"block":[4,1,1],"dynamic_shared":0,"launches":600,"total_us":9000.0}],"host":"node","time_ms":5}
"""

MANIFEST_1 = """\
format: 1
header: {segments: split, section_names: "shstrtab", type: 2, os_abi: 0x41, abi: 8, version: 1, flags: 0x5a04, segment_size: 0x38}
sections:
  - {label: "shstrtab", name: ".shstrtab", type: 3, align: 1, file: "empty.bin"}
  - {label: "strtab", name: ".strtab", type: 3, align: 1, file: "empty.bin"}
  - {label: "symtab", name: ".symtab", type: 2, align: 8, entry_size: 0x18, link: "strtab"}
  - {label: "nv.info", name: ".nv.info", type: 0x70000000, align: 4, link: "symtab", attributes: [{attribute: REGCOUNT, words: [0x1, 0x18]}]}
  - {label: "text.work", name: ".text.work", type: 1, flags: 6, align: 0x80, link: "symtab", info: 1, file: "code.bin"}
symbols:
  - {index: 1, type: 2, binding: 1, other: 0x10, section: "text.work", size: section, name: "work"}
"""
CODE, CODE_HASH = bytes(range(128)), "85c6174c7ff4c46b"


def packed(directory, code=CODE):
    directory.mkdir(parents=True)
    (directory / "manifest.yaml").write_text(MANIFEST_1)
    (directory / "empty.bin").write_bytes(b"\0")
    (directory / "code.bin").write_bytes(code)
    cubinshim("pack", directory, "-o", directory.with_suffix(".cubin"))
    return directory.with_suffix(".cubin")


PIN = f"{CODE_HASH}-47d87194bf3011d8"
PINS = [(CODE_HASH, 0), ("0" * 16, 1), (PIN, 0), (f"{CODE_HASH}-{CODE_HASH}", 1)]

# A kernel that reads banks 2, 3 and 4, and calls a function. Each of these counts towards its pin.
REACHING = (
    MANIFEST_1.replace(
        "symbols:\n",
        """\
  - {label: "text.step", name: ".text.step", type: 1, flags: 6, align: 0x80, link: "symtab", info: 2, file: "callee.bin"}
  - {label: "literals", name: ".nv.constant2.work", type: 1, flags: 0x42, align: 4, for: "text.work", file: "data.bin"}
  - {label: "constants", name: ".nv.constant3", type: 1, flags: 2, align: 4, file: "data.bin"}
  - {label: "addresses", name: ".nv.constant4", type: 1, flags: 2, align: 8, file: "slot.bin"}
  - {label: "globals", name: ".nv.global.init", type: 1, flags: 3, align: 4, file: "data.bin"}
  - {label: "calls", name: ".rela.text.work", type: 4, flags: 0x40, align: 8, entry_size: 0x18, link: "symtab", for: "text.work", file: "calls.bin"}
  - {label: "slots", name: ".rela.nv.constant4", type: 4, flags: 0x40, align: 8, entry_size: 0x18, link: "symtab", for: "addresses", file: "slots.bin"}
symbols:
""",
    )
    + """\
  - {index: 2, type: 2, binding: 1, section: "text.step", size: section, name: "step"}
  - {index: 3, type: 1, binding: 1, section: "globals", size: 8, name: "$str$4"}
  - {index: 4, type: 1, binding: 1, section: "constants", value: 4, size: 4, name: "_ZN14_GLOBAL__N_abc6factorE"}
"""
)
REACHING_PIN = "371fd7652eb38628-bdb77182066876be"


def with_notes(tmp_path, path, *notes):
    def padded(data):
        return data + bytes(-len(data) % 4)

    files = tmp_path / "noted"
    cubinshim("unpack", path, "-o", files)
    records = [struct.pack("<III", 10, len(data), kind) + padded(b"cubinshim\0") + padded(data) for kind, data in notes]
    (files / "notes.bin").write_bytes(b"".join(records))
    section = '  - {label: "ours", name: ".note.cubinshim", type: 7, align: 4, file: "notes.bin"}\n'
    text = (files / "manifest.yaml").read_text()
    (files / "manifest.yaml").write_text(text.replace("\n\n# Attributes", f"\n{section}\n# Attributes"))
    cubinshim("pack", files, "-o", tmp_path / "noted.cubin")
    return tmp_path / "noted.cubin"


def test_events_1(tmp_path):
    (tmp_path / "events").write_text(EVENTS_1)
    results = report(tmp_path / "events")
    (ab,), (profile,) = results["ab"], results["profile"]
    assert (ab["verdict"], ab["ratio"], ab["launches"]) == ("slower", pytest.approx(2, abs=1e-4), 600)
    assert (profile["function"], profile["code"], profile["total_us"]) == ("work", "00000000000000aa", 9000)


def test_events_1_with_sums(tmp_path):
    evidence = {"launches": 400, "timed": 400, "unknown": 0, "samples": 400}
    sketch = {"a": [0] * 32, "b": [0] * 32, "apart": [0, 0, 0]}
    shape = {"grid": [1, 1, 1], "block": [4, 1, 1], "dynamic_shared": 0, "timed_us": 6000, "sketch": sketch}
    shape |= evidence | {"sums": [8000, 4000, 320000, 160000, 80000], "quantiles_ns": [[20000] * 31, [10000] * 31]}
    graph = evidence | {"timed_us": 38000, "sums": [40000, 36000, 8e6, 7.2e6, 6.48e6], "sketch": sketch}
    event = {"v": 1, "event": "ab", "function": "work", "code": "aa", "reach": "bb", "file": "e.cubin", "began_us": 9}
    event |= {"candidates": 3, "stopped": True, "graph": graph, "shapes": [shape]}
    (tmp_path / "events").write_text(json.dumps(event))
    (ab,) = report(tmp_path / "events")["ab"]
    assert (ab["verdict"], ab["ratio"], ab["original_median_us"]) == ("faster", 0.5, 20)
    assert (ab["reach"], ab["candidates"], ab["stopped"]) == ("bb", 3, True)
    assert (ab["graph"]["original_us"], ab["graph"]["gain_us"]) == pytest.approx((100, 10))


def test_manifest_1_and_the_code_hash(tmp_path):
    path = packed(tmp_path / "work")
    assert Elf(path).data(".text.work") == CODE
    assert CODE_HASH in cubinshim("inspect", path).stdout and "24 registers" in cubinshim("inspect", path).stdout


def test_dump_index_1_and_the_configuration(tmp_path):
    (tmp_path / "dump").mkdir()
    packed(tmp_path / "original").rename(tmp_path / "dump/0123456789abcdef.cubin")
    line = '{"v":1,"file":"0123456789abcdef.cubin","arch":"sm_90","library":"k","functions":[{"name":"work","code":"%s"}]}\n'
    (tmp_path / "dump/index.jsonl").write_text(line % CODE_HASH)
    packed(tmp_path / "plain/edit", CODE[::-1])
    for pin, status in PINS:
        template = f'  - replacement: edit.cubin\n    functions:\n      - "work"\n    code:\n      - "{pin}"\n'
        (tmp_path / "cubinshim.yaml").write_text(f"dir: plain\ntemplates:\n{template}")
        cubinshim("check", "dump", "--config", "cubinshim.yaml", cwd=tmp_path, status=status)


def test_what_a_pin_covers(tmp_path):
    def load_constant(bank, offset):
        return struct.pack("<QQ", 0xFF000B82 | offset << 38 | bank << 54, 0)

    files = {
        "manifest.yaml": REACHING.encode(),
        "empty.bin": b"\0",
        "code.bin": (load_constant(2, 0) + load_constant(3, 4) + load_constant(4, 0)).ljust(128, b"\0"),
        "callee.bin": CODE,
        "data.bin": b"contents",
        "slot.bin": bytes(8),
        "calls.bin": struct.pack("<QIIq", 48, 75, 2, 0),
        "slots.bin": struct.pack("<QIIq", 0, 2, 3, 0),
    }
    for name, contents in files.items():
        (tmp_path / name).write_bytes(contents)
    cubinshim("pack", tmp_path, "-o", tmp_path / "work.cubin")
    assert f"pin {REACHING_PIN}" in cubinshim("inspect", tmp_path / "work.cubin", "-f", "work").stdout


@pytest.mark.parametrize("pin, status", PINS)
def test_note_1(tmp_path, pin, status):
    edit = with_notes(
        tmp_path, packed(tmp_path / "edit", CODE[::-1]), (1, b'{functions: ["work"], code: ["%s"]}' % pin.encode())
    )
    cubinshim("splice", packed(tmp_path / "original"), edit, "-o", tmp_path / "out.cubin", status=status)


@pytest.mark.parametrize("module, status", [(0xB767B42DFDBD27B7, 0), (3, 1)])
def test_note_1_with_a_module(tmp_path, module, status):
    note = b'{functions: ["work"], code: any, module: "%016x"}' % module
    edit = with_notes(tmp_path, packed(tmp_path / "edit", CODE[::-1]), (1, note))
    cubinshim("splice", packed(tmp_path / "original"), edit, "-o", tmp_path / "out.cubin", status=status)


def test_note_1_with_a_launch_shape_and_note_6(tmp_path):
    note = b'{functions: ["work"], code: any, grid: "x1/2,3", block: "16,4", shared: "512"}'
    edit = with_notes(tmp_path, packed(tmp_path / "edit", CODE[::-1]), (1, note), (6, b""))
    (tmp_path / "patches").mkdir()
    edit.rename(tmp_path / "patches/edit.cubin")
    done = cubinshim("check", packed(tmp_path / "original"), "--dir", tmp_path / "patches")
    assert "with grid x1/2,3, block 16,4, shared 512" in done.stdout


@pytest.mark.plain
def test_note_2(bench, tmp_path):
    """Its PTX is what runs, with its options, and not its cubin."""
    stored = bytes(16) + b"-maxrregcount=40\0" + ptx(kernel("more registers")).read_bytes()
    bench.patch(with_notes(tmp_path, cubin(kernel("shorter")), (1, b'{functions: ["work"]}'), (2, stored)))
    loaded = bench.load(fatbin(module(), ["compute_75"]), **WITH_PTX_COMPILER)
    assert "work replaced" in loaded.log and "-> 40 registers" in loaded.log


@pytest.mark.plain
def test_notes_3_to_5(splice, tmp_path):
    """They are spelt from the symbols of a plain relocatable cubin."""

    def part(name, body, head='extern "C" __global__ void'):
        tile = f"__shared__ int {name}_tile[40]; {name}_tile[threadIdx.x] = *out; __syncthreads();"
        return f"__device__ void step(int *);\n{head} {name}(int *out) {{ {tile} *out = {name}_tile[out[1]]; {body} }}"

    before, after = (part("work", f"step(out); *out *= {factor};") for factor in (3, 5))
    callee = relocatable(part("step", "", "__device__ void"), "sm_120", name="step.cu")
    target, relinked = (link("sm_120", relocatable(source, "sm_120"), callee) for source in (before, after))

    def noted(name, source, *kinds):
        plain = Elf(relocatable(source, "sm_120"))
        names = [symbol.name for symbol in plain.symbols()]
        work, tile = names.index("work"), next(i for i, name in enumerate(names) if "work_tile" in name)
        uses = [
            at
            for at, _, symbol, _ in struct.iter_unpack("<QIIq", plain.data(".nv.merc.rela.text.work"))
            if symbol == tile
        ]
        pin = re.search(r"pin (\S+)", cubinshim("inspect", target, "-f", "work").stdout)[1]
        notes = {
            1: b'{functions: ["work"], code: "%s"}' % pin.encode(),
            3: b"".join(struct.pack("<III", work, at, 0) for at in uses),
            4: struct.pack("<III", tile, work, 0),
            5: struct.pack("<I", work),
        }
        (tmp_path / name).mkdir()
        return with_notes(tmp_path / name, relocatable(source, "sm_120"), *((kind, notes[kind]) for kind in kinds))

    def refusal(replacement):
        return cubinshim("splice", target, replacement, "-o", tmp_path / "out.cubin", status=1).stderr

    assert instructions(splice(target, noted("placed", after, 1, 3, 4))) == instructions(relinked)
    assert "shared memory" in refusal(noted("bare", after, 1, 3))
    assert "no difference" in refusal(noted("unedited", before, 1, 5))
