"""The profile's table: its width, its short names, and handles that -f takes."""

import ctypes
import itertools
import json
import random
import re
import struct

import pytest

from support.elf import Elf
from support.kernels import kernel, module
from support.programs import cubinshim, cubinshim_on_a_terminal
from support.toolkit import cubin

# Of PyTorch, CUB, llama.cpp and cuBLASLt, with what each short name must say.
REAL_NAMES = {
    "_ZN2at6native29vectorized_elementwise_kernelILi4ENS0_15CUDAFunctor_addIfEESt5arrayIPcLm3EELb0EEEviT0_T1_": [
        "vectorized_elem",
        "CUDAFunctor_add",
        "float",
    ],
    "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_18GeluCUDAKernelImplERNS_18TensorIteratorBaseENS0_8GeluTypeEENKUlvE_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EELb0EEEviT0_T1_": [
        "vectorized_elem",
        "GeluCUDAKernelImpl",
        "float",
    ],
    "_ZN2at6native29vectorized_elementwise_kernelILi4EZZZNS0_18GeluCUDAKernelImplERNS_18TensorIteratorBaseENS0_8GeluTypeEENKUlvE0_clEvENKUlvE0_clEvEUlfE_St5arrayIPcLm2EELb0EEEviT0_T1_": [
        "GeluCUDAKernelImpl",
        "#2",
    ],
    "_ZN2at6native18elementwise_kernelILi128ELi2EZNS0_22gpu_kernel_impl_nocastINS0_13BinaryFunctorIfffNS0_15binary_internal10MulFunctorIfEEEEEEvRNS_18TensorIteratorBaseERKT_EUliE_EEviT1_": [
        "elementwise_kernel",
        "MulFunctor",
    ],
    "_ZN2at6native13reduce_kernelILi512ELi1ENS0_8ReduceOpIfNS0_7MeanOpsIffffEEjfLi4ELi4EEEEEvT1_": [
        "reduce_kernel",
        "MeanOps",
    ],
    "_ZN14at_cuda_detail3cub6detail4scan16DeviceScanKernelINS2_10policy_hubIfffjSt4plusIfEE10Policy1000EPKfPfNS0_13ScanTileStateIfLb1EEES6_NS0_8NullTypeEjfLb0ESE_EEvT0_T1_T2_iT3_T4_T5_": [
        "DeviceScanKernel",
        "plus",
    ],
    "_ZN14at_cuda_detail3cub6detail4scan16DeviceScanKernelINS2_10policy_hubIfffjSt4plusIfEE10Policy1000EPKfPfNS0_13ScanTileStateIfLb1EEES6_NS1_10InputValueIfSB_EEjfLb0EfEEvT0_T1_T2_iT3_T4_T5_": [
        "DeviceScanKernel",
        "InputValue",
    ],
    "_Z13mul_mat_vec_qIL9ggml_type12ELi1ELb0EEvPKvS2_PKi31ggml_cuda_mm_fusion_args_devicePfj5uint3jjjS7_jjjS7_jjj": [
        "mul_mat_vec_q<12, 1, false>"
    ],
    "_ZN7cutlass7Kernel2I60cutlass_80_tensorop_f16_s16816gemm_f16_256x64_64x3_tn_align2EEvNT_6ParamsE": [
        "cutlass_80",
        "align2",
    ],
    "_ZN7cutlass7Kernel2I60cutlass_80_tensorop_f16_s16816gemm_f16_256x64_64x3_tn_align8EEvNT_6ParamsE": [
        "cutlass_80",
        "align8",
    ],
}


def profile_of(tmp_path, kernels):
    """An event file. The first kernel has most time."""
    with (tmp_path / "events").open("w") as events:
        for number, keys in enumerate(kernels):
            shape = {"grid": [1, 1, 1], "block": [32, 1, 1], "launches": 10, "timed": 10, "total_us": 1e6 - number}
            keys = {"function": keys, "code": f"{number + 1:08x}{0:08x}"} if isinstance(keys, str) else keys
            print(json.dumps({"v": 1, "event": "profile", "pid": 1, "shapes": [shape]} | keys), file=events)
    return tmp_path / "events"


def rows(text):
    """Each as share, launches, mean, unit, handle and name."""
    lines = [line.removeprefix("cubinshim:") for line in text.splitlines()]
    return [line.split(None, 5) for line in lines if line.strip().partition(" ")[0].endswith("%")]


def short_names(tmp_path, names):
    return [row[5] for row in rows(cubinshim("report", profile_of(tmp_path, names)).stdout)]


def test_real_names_say_their_operation_and_differ(tmp_path):
    text = cubinshim("report", profile_of(tmp_path, REAL_NAMES)).stdout
    names = [row[5] for row in rows(text)]
    assert max(map(len, text.splitlines())) <= 100 and len(set(names)) == len(REAL_NAMES)
    for name, wanted in zip(names, REAL_NAMES.values(), strict=True):
        assert all(word in name for word in wanted), name
    assert rows(text)[0][:5] == ["10.0%", "10", "100", "ms", "00000001"]


def test_names_that_fit_are_whole(tmp_path):
    expected = {
        "plain": "plain",
        "_Z5saxpyifPf": "saxpy",
        "_Z5scaleILi256ELin1ELb1EEvPf": "scale<256, -1, true>",
        "_ZN2ns12_GLOBAL__N_14fillIPKfJidEEEvT_": "ns::fill<const float*, int, double>",
        "_Z4pairIN2ns1AENS0_1BIS1_EES3_EvT_": "pair<A, B<A>, B<A>>",
        "_Z5applyIZ4mainEUlfE_EvT_": "apply<main::lambda(float)>",
        "_Z5applyIXadL_Z5twicefEEEvv": "apply<twice>",
        "_Z6futureIiQ3newEvv": "future<int, ..>",
        "_Z": "_Z",
    }
    assert short_names(tmp_path, expected) == list(expected.values())


def test_damaged_and_hostile_names_stay_short(tmp_path):
    generator = random.Random(14)
    names = {
        "_Z1fI" + unit * 20000 for unit in ["P", "1aI", "Z", "J", "Xad", "N1aI", "LZ", "S_", "99999999999999999999"]
    }
    names.add("_Z1fI1aIiE" + "".join(f"S0_IS{n}_S{n}_E" for n in "123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ") + "Evv")
    for name in list(REAL_NAMES) * 100:
        at = generator.randrange(2, len(name))
        names.add(name[:at] + generator.choice("EINSZLTXU_019") + name[at + generator.randrange(len(name)) :])
    short = short_names(tmp_path, sorted(names))
    assert len(short) == len(names) and max(map(len, short)) < 70


def test_names_that_differ_in_a_namespace_or_a_parameter_show_it(tmp_path):
    expected = {
        "norm": "norm",
        "_Z4normv": "norm()",
        "_Z4normPff": "norm(float*, float)",
        "_Z4normPKdf": "norm(const double*, float)",
        "_Z4normP6__halfS0_": "norm(__half*, __half*)",
        "_Z1kIN1a2OpEEvPf": "k<a::Op>",
        "_Z1kIN1b2OpEEvPf": "k<b::Op>(float*)",
        "_Z1kIN1b2OpEEvPS1_": "k<b::Op>(b::Op*)",
        "_Z5alonePf": "alone",
    }
    assert short_names(tmp_path, expected) == list(expected.values())
    long = short_names(tmp_path, [f"_Z4wide{'Pf' * 20}{last}" for last in "id"])
    assert [(name[:4], name.split()[-1], len(name) <= 63) for name in long] == [
        ("wide", "int)", True),
        ("wide", "double)", True),
    ]


def test_names_are_escaped_and_then_cut_between_characters(tmp_path):
    names = ["x" * pad + unit * 80 for unit in "核\x01" for pad in range(4)]
    names += ["x" * pad + "核" * 40 + last for last in "ab" for pad in range(3)]
    short = short_names(tmp_path, names)
    assert len(set(short)) == len(names) and max(len(name.encode()) for name in short) <= 63
    assert all(re.fullmatch(r"x*(核|\\x01|\.\.)+[ab]?", name) for name in short), short


@pytest.mark.plain
@pytest.mark.parametrize("columns", [60, 80])
def test_the_table_takes_the_width_of_a_terminal(tmp_path, columns):
    lines = cubinshim_on_a_terminal(columns, "report", profile_of(tmp_path, REAL_NAMES))
    assert columns - 5 < max(map(len, lines)) <= columns


def profile(bench, image, names, **settings):
    client = bench.start(profile=1, dump="dump", report="events", dir=None, **settings)
    handle = client.do("load", call="cuModuleLoad", path=image)
    for name in names:
        client.do("launch", function=client.do("get_function", module=handle, name=name), count=4, shared=512)
    return client.finish()


def renamed(tmp_path, name):
    stand_in = "k" * len(name)
    (tmp_path / "renamed.cubin").write_bytes(
        cubin(module(name=stand_in)).read_bytes().replace(stand_in.encode(), name.encode())
    )
    return tmp_path / "renamed.cubin"


def test_the_shim_and_report_agree_and_keep_the_rest_behind_a_flag(bench, tmp_path):
    name = next(iter(REAL_NAMES))
    image = renamed(tmp_path, name)
    log = profile(bench, image, [name])
    (row,) = rows(log)
    assert "CUDAFunctor_add" in row[5] and name not in log and max(map(len, log.splitlines())) <= 100
    assert rows(cubinshim("report", tmp_path / "events").stdout)[0][:5] == row[:5]

    (dumped,) = tmp_path.glob("dump/*.cubin")
    reported = cubinshim("report", "--full-names", tmp_path / "events").stdout
    for text in [profile(bench, image, [name], full_names=1), reported]:
        assert all(detail in text for detail in [name, "dynamic shared 512", str(image), dumped.name])
    assert "at::native::CUDAFunctor_add<float>" in reported


def picked(*arguments):
    cubins = json.loads(cubinshim("inspect", "--json", *arguments).stdout)["cubins"]
    return [function["name"] for entry in cubins for function in entry["functions"]]


def test_a_handle_and_the_dump_are_enough_for_each_command(bench, tmp_path):
    ((*_, handle, _),) = rows(profile(bench, cubin(module()), ["work"]))
    dump, edited = tmp_path / "dump", cubin(module("longer", after="shorter"))
    assert len(handle) == 8 and picked(dump, "-f", handle) == ["work"]
    assert cubinshim("diff", dump, edited, "-q", "-f", handle, status=1).stdout.count("differs") == 1
    assert cubinshim("extract", dump, "-f", handle, "-o", tmp_path / "out").stdout.count(".cubin") == 1
    cubinshim("splice", cubin(module()), edited, "-f", handle, "-o", tmp_path / "spliced")
    assert Elf(tmp_path / "spliced").data(".text.after") == Elf(cubin(module())).data(".text.after")

    (tmp_path / "mine.cu").write_text(kernel("shorter", "mine"))
    cubinshim("build", tmp_path / "mine.cu", "--against", dump, "--as", handle, "-o", tmp_path / "mine.cubin")
    assert picked(tmp_path / "mine.cubin") == ["work"]


def test_kernels_with_equal_code_have_handles_of_their_own(bench, tmp_path):
    ((*_, handle, _),) = rows(profile(bench, cubin(kernel("shorter", "one") + kernel("shorter", "two")), ["two"]))
    assert picked(tmp_path / "dump", "-f", handle) == ["two"]
    assert sorted(picked(tmp_path / "dump", "-f", handle.partition(".")[0])) == ["one", "two"]


def equal_kernels(body, *names):
    return "".join(kernel(body, name) for name in names)


@pytest.mark.parametrize("modules", [[["one"], ["two"]], [["two"], ["one"]], [["one", "two"]]])
def test_a_handle_of_equal_kernels_replaces_neither(tmp_path, modules):
    dump, edited, out = tmp_path / "dump", cubin(equal_kernels("longer", "one", "two")), tmp_path / "out/a.cubin"
    dump.mkdir()
    for number, names in enumerate(modules):
        (dump / f"{number}.cubin").write_bytes(cubin(equal_kernels("shorter", *names)).read_bytes())
    whole = json.loads(cubinshim("inspect", dump, "--json").stdout)["cubins"][0]["functions"][0]["code"]
    build = ["build", edited, "--against", dump, "-o", out, "-f"]

    def replaced_by(pattern):
        cubinshim(*build, pattern)
        return sorted(re.findall(r"(\w+) replaced \(", cubinshim("check", dump, "--dir", out.parent).stdout))

    choices = re.findall(r"(\S+) for (\w+)", cubinshim(*build, whole[:8], status=1).stderr)
    assert sorted(name for _, name in choices) == ["one", "two"] and not out.exists()
    for handle, name in choices:
        assert replaced_by(handle) == [name]
    if len(modules) > 1:
        assert "several names" in cubinshim(*build, whole, status=1).stderr
        return
    assert replaced_by(whole) == ["one", "two"]
    splice = ["splice", dump / "0.cubin", edited, "-o", out, "-f"]
    assert choices[0][0] in cubinshim(*splice, whole[:8], status=1).stderr
    cubinshim(*splice, whole)
    assert all(Elf(out).data(f".text.{name}") == Elf(edited).data(f".text.{name}") for name in ["one", "two"])


def test_handles_grow_until_they_differ(tmp_path):
    kernels = [
        {"function": "a", "code": "0123456789000000"},
        {"function": "b", "code": "0123456789a00000"},
        {"function": "c", "code": "ffffffff00000000", "reach": "1111111100000000"},
        {"function": "c", "code": "ffffffff00000000", "reach": "2222222200000000"},
        {"function": "d"},
    ]
    handles = [row[4] for row in rows(cubinshim("report", profile_of(tmp_path, kernels)).stdout)]
    assert handles == ["01234567890", "0123456789a", "ffffffff-11111111", "ffffffff-22222222", "-"]


def test_an_ambiguous_handle_is_refused_with_the_choices(tmp_path):
    xxh3 = ctypes.CDLL("libxxhash.so.0").XXH3_64bits
    xxh3.restype, xxh3.argtypes = ctypes.c_uint64, [ctypes.c_char_p, ctypes.c_size_t]
    original = cubin(kernel("shorter"))
    code, seen = Elf(original).data(".text.work"), {}
    for number in itertools.count():
        text = bytes(code[:-12]) + struct.pack("<I", number) + bytes(code[-8:])
        digits = f"{xxh3(text, len(text)):016x}"
        if digits[:6] in seen:
            break
        seen[digits[:6]] = digits, text
    pair = dict([seen[digits[:6]], (digits, text)])
    for whole, text in pair.items():
        (tmp_path / f"{whole}.cubin").write_bytes(original.read_bytes().replace(code, text))

    for command in [["inspect"], ["extract", "-o", tmp_path / "out"]]:
        done = cubinshim(*command, tmp_path, "-f", digits[:6], status=1)
        assert all(f"{whole} for work" in done.stderr for whole in pair)
        assert not done.stdout and not (tmp_path / "out").exists()
    assert picked(tmp_path, "-f", digits[:12]) == ["work"]


def test_a_name_that_looks_like_a_handle(tmp_path, splice):
    target, edited = cubin(module(name="decade")), cubin(module("longer", name="decade"))
    assert picked(target, "-f", "decade") == ["decade"]
    assert Elf(splice(target, edited, "-f", "decade")).data(".text.decade") == Elf(edited).data(".text.decade")

    (after,) = json.loads(cubinshim("inspect", target, "--json", "-f", "after").stdout)["cubins"][0]["functions"]
    name = after["code"][:6]
    (tmp_path / "both.cubin").write_bytes(target.read_bytes().replace(b"decade", name.encode()))
    glob = f"[{name[0]}]{name[1:]}"
    refusal = cubinshim("inspect", tmp_path / "both.cubin", "-f", name, status=1).stderr
    assert glob in refusal and after["code"] in refusal and picked(tmp_path / "both.cubin", "-f", glob) == [name]
