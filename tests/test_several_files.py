"""Files that were each compiled for the same free places of a module's constant banks."""

import re

import pytest

from support.elf import Elf
from support.kernels import CALLER, STATE, helper, kernel
from support.oracle import Description, refinalized
from support.programs import cubinshim
from support.toolkit import OLDER_NVCC, cubin, link, relocatable, run, tool

HEADERS = "#include <cassert>\n#include <cstdio>\n"
KEPT = kernel("out[i] = counter + bias;", "kept")
OWN = "__device__ int NAME_count = 1; __constant__ double NAME_gain = 3; __constant__ char NAME_flags[2] = {1, 2};"
USES_ALL = """
    out[i] = in[i] * NAME_gain + scale[0] + NAME_flags[1] + NAME_count + counter;
    if (n) printf("NAME %d", n);
    assert(i);"""
TABLE = "__constant__ float NAME_table[8] = {1, 2, 3};"


def program(arch, state=STATE + KEPT, **options):
    return cubin(state + "".join(kernel("", name) for name in ("first", "second", "idle")), arch, **options)


def edit(name, arch, declarations=STATE + OWN, body=USES_ALL, **options):
    return cubin((HEADERS + declarations + kernel(body, name)).replace("NAME", name), arch, **options)


def meaning(path, function):
    """nvdisasm's instructions, with each read of banks 3 and 4 given as the data that it reaches."""
    module, registers, lines = Description(path), {}, []
    rows = module.parts.get(".rela.nv.constant4", []) + module.parts.get(".rel.nv.constant4", [])
    slots = {int(row[0], 16): row[1] for row in rows}
    constants = [s for s in module.symbols if s.size and module.elf.sections[s.section].name == ".nv.constant3"]

    def datum(match):
        at = int(match["offset"] or "0", 16)
        if match["bank"] == "4":
            at += registers[match["index"]] if match["index"] else 0
            return f"{slots[at - at % 8]}+{at % 8}"
        (symbol,) = [s for s in constants if s.value <= at < s.value + s.size]
        return f"{symbol.name}={module.elf.contents(symbol)}[{match['index']}+{at - symbol.value}]"

    text = run(tool("nvdisasm"), "-c", "-fun", module.elf.symbol(function).index, path)
    for line in re.findall(r"/\*\w{4}\*/\s+(.*);", text):
        if move := re.search(r"MOV\S* (U?R\d+), (?:RZ, RZ, )?(0x\w+|RZ) $", line):
            registers[move[1]] = int(move[2].replace("RZ", "0"), 16)
        line = re.sub(r"c\[0x(?P<bank>[34])\] ?\[(?:U?RZ|(?P<index>U?R\d+))?\+?(?P<offset>0x\w+)?\]", datum, line)
        lines.append(re.sub(r"\.L_x_\d+", "", line))
    assert lines
    return lines


def assert_runs(result, arch, **edits):
    for name, path in edits.items():
        assert meaning(result, name) == meaning(path, name)
    if int(arch[3:]) >= 100:
        assert all(Elf(result).data(name) == code for name, code in refinalized(result, arch).items())


@pytest.mark.parametrize(
    "arch, compiler", [("sm_75", None), ("sm_86", OLDER_NVCC), ("sm_90", None), ("sm_100", None), ("sm_121", None)]
)
def test_each_adds_strings_variables_and_constants(splice, arch, compiler):
    target = program(arch, compiler=compiler)
    first, second = (edit(name, arch, compiler=compiler) for name in ("first", "second"))
    for order in (first, second), (second, first):
        assert_runs(splice(splice(target, order[0]), order[1]), arch, first=first, second=second, kept=target)


@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_each_adds_a_table(splice, arch):
    first, second = (edit(name, arch, TABLE, "out[i] = NAME_table[n];") for name in ("first", "second"))
    assert_runs(splice(splice(program(arch, ""), first), second), arch, first=first, second=second)


def test_a_file_that_declares_only_what_it_uses(splice):
    alone = edit(
        "first", "sm_121", "__constant__ int bias = 7; __device__ float table[4];", "out[i] = table[n] * bias;"
    )
    assert_runs(splice(program("sm_121"), alone), "sm_121", first=alone, kept=program("sm_121"))


IMMOVABLE = {
    "an index that may reach either": "out[i] = (n & 1 ? NAME_table : scale)[i];",
    "one load of an old and a new one": "out[i] = bias * NAME_table[0];",
    "a pointer": "*(const float **)out = NAME_table;",
}


@pytest.mark.parametrize("arch", ["sm_90", "sm_121"])
@pytest.mark.parametrize("case", IMMOVABLE)
def test_what_cannot_be_moved_exactly_is_refused(splice, refusal, arch, case):
    patched = splice(program(arch), edit("first", arch))
    assert "cannot be given another offset" in refusal(patched, edit("second", arch, STATE + TABLE, IMMOVABLE[case]))


def test_a_file_that_can_move_makes_way_at_load(bench):
    first, second = edit("first", "sm_121"), edit("second", "sm_121", STATE + TABLE, "out[i] = second_table[n];")
    bench.patch(first, "a.cubin")
    bench.patch(second, "b.cubin")
    result = bench.load(program("sm_121")).image
    assert_runs(result, "sm_121", first=first)
    assert Elf(result).data(".text.second") == Elf(second).data(".text.second")
    assert Elf(result).symbol("second_table").value == Elf(second).symbol("second_table").value


def test_a_capsule_that_disagrees_with_the_code_is_left_alone(splice, refusal, tmp_path):
    second = Elf(edit("second", "sm_121"))
    capsule = second.by_name[".nv.capmerc.text.second"]
    record = re.search(rb"\x02\x22.\x06.{8}\x47\x00", second.data(capsule.name), re.S)
    damaged = second.put(capsule.offset + record.start() + 28, "<I", 0x800).save(tmp_path / "damaged.cubin")
    message = refusal(splice(program("sm_121"), edit("first", "sm_121")), damaged)
    assert "cannot be given others" in message and "`cubinshim build`" in message


def build(tmp_path, source, target, name, *flags):
    (tmp_path / f"{name}.cu").write_text(source)
    cubinshim("build", f"{name}.cu", "--against", target, "-o", f"{name}.cubin", *flags, cwd=tmp_path)
    return tmp_path / f"{name}.cubin"


@pytest.mark.plain
def test_a_built_file_is_not_told_to_use_build(splice, refusal, tmp_path):
    built = build(tmp_path, STATE + kernel("*(const float **)out = scale;", "second"), program("sm_121"), "second")
    other_version = program("sm_121", "__constant__ int in_front;" + STATE + KEPT)
    message = refusal(other_version, built)
    assert "another version of the program" in message and "cubinshim build" not in message


POINTING = """
__constant__ float near[4];
__device__ const float *to_near = near;
__constant__ const float **to_pointer = &to_near;
__device__ const char *text = "text";
__constant__ int last;
"""


@pytest.mark.plain
def test_padding_keeps_declarations_after_what_they_point_to(splice, tmp_path):
    """The constant in front is what needs the padding."""
    target = program("sm_90", POINTING + kernel("out[i] = (*to_pointer)[n] + last + text[n];", "kept"))
    source = "__constant__ int fresh[4] = {5};" + POINTING + kernel("out[i] = near[n] + fresh[i];", "first")
    built = build(tmp_path, source, target, "first")
    result = Elf(splice(target, built))
    assert result.data(".text.first") == Elf(built).data(".text.first")
    for name in "near", "to_pointer", "last":
        assert result.symbol(name).value == Elf(built).symbol(name).value == Elf(target).symbol(name).value
    assert result.symbol("fresh").value == Elf(built).symbol("fresh").value


@pytest.mark.plain
def test_padded_files_keep_their_constants_apart(splice, tmp_path):
    target, names = program("sm_121"), ("first", "second")
    source = TABLE + STATE + kernel("out[i] = NAME_table[n] + scale[i];", "NAME")
    files = [build(tmp_path, source.replace("NAME", name), target, name) for name in names]
    for order in files, files[::-1]:
        result = Elf(splice(splice(target, order[0]), order[1]))
        for name, built in zip(names, map(Elf, files), strict=True):
            table = result.symbol(f"{name}_table")
            assert result.data(f".text.{name}") == built.data(f".text.{name}")
            assert table.value == built.symbol(table.name).value and result.contents(table)[:4] == b"\0\0\x80\x3f"


@pytest.mark.plain
def test_a_new_constant_in_a_device_function_for_debugging(splice, tmp_path):
    target = link("sm_121", *(relocatable(source, "sm_121", "-G") for source in (STATE + CALLER, helper())))
    source = helper("return x * gain[1];", "__constant__ float gain[2] = {3, 4};")
    relinked = Elf(link("sm_121", *(relocatable(text, "sm_121", "-G") for text in (STATE + CALLER, source))))
    result = Elf(splice(target, build(tmp_path, source, target, "helper", "--separate", "--", "-G")))
    assert result.data(".text._Z6helperf") == relinked.data(".text._Z6helperf")
    assert result.symbol("gain").value == relinked.symbol("gain").value > result.symbol("bias").value


@pytest.mark.plain
@pytest.mark.parametrize("flags", [(), ("-G",)], ids=["optimised", "-G"])
def test_built_files_with_constants_that_could_not_move(splice, tmp_path, flags):
    """One load takes `bias` and the new constant next to it; under -G the code takes their addresses."""
    names = ("first", "second")
    target = cubin(STATE + KEPT + "".join(kernel("", name) for name in names), "sm_121", *flags)
    source = STATE + "__constant__ int NAME_gain = 3;" + kernel("out[i] = bias * NAME_gain;", "NAME")
    files = [build(tmp_path, source.replace("NAME", name), target, name, "--", *flags) for name in names]
    for order in files, files[::-1]:
        result = Elf(splice(splice(target, order[0]), order[1]))
        for name, built in zip(names, map(Elf, files), strict=True):
            assert result.data(f".text.{name}") == built.data(f".text.{name}")
            assert result.symbol(f"{name}_gain").value == built.symbol(f"{name}_gain").value
