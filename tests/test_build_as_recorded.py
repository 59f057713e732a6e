"""build compiles an edit as the program's own source was compiled, and names any part of it that it leaves out."""

import json
import re
import shlex

import pytest

from support.elf import Elf
from support.oracle import disassembly, instructions
from support.programs import cubinshim
from support.toolkit import OLDER_NVCC, cached, cubin, nvcc, relocatable, run, tool

pytestmark = pytest.mark.plain

GUARDED = """
extern "C" __global__ void work(int *out) {
#ifdef __CUDA_ARCH__
    out[0] = __CUDA_ARCH__ * GAIN;
#endif
#ifdef __CUDA_ARCH_SPECIFIC__
    out[1] = 1;
#endif
#ifdef __CUDA_ARCH_FAMILY_SPECIFIC__
    out[2] = 2;
#endif
#ifdef __CUDACC_RDC__
    out[3] = 3;
#endif
    ((float *)out)[4] = ((float *)out)[5] * ((float *)out)[6] + ((float *)out)[7];
}
"""
BEFORE, AFTER = (GUARDED.replace("GAIN", gain) for gain in "23")


def gencode(virtual, real):
    return f"-gencode=arch=compute_{virtual},code=sm_{real}"


@pytest.mark.parametrize(
    "flags",
    [
        [gencode("90a", "90a")],
        [gencode("120f", "120f")],
        [gencode("120f", "121")],
        [gencode("80", "90")],
        ["-arch=sm_90", "-G"],
        ["-arch=sm_121", "-rdc=true"],
        ["-arch=sm_90", "-Ofc=max"],
        ["-arch=sm_86", "-fmad=false", "-Xptxas=-dlcm=cg,-O1"],
    ],
    ids=" ".join,
)
def test_a_bare_cubin_tells_how_to_compile(build, splice, flags):
    target, rebuilt = (nvcc(source, "-cubin", *flags) for source in (BEFORE, AFTER))
    assert instructions(splice(target, build(AFTER, target).output)) == instructions(rebuilt)


def test_a_cubin_of_cuda_12_tells_its_virtual_architecture(build, splice):
    target, rebuilt = (nvcc(source, "-cubin", gencode("61", "86"), compiler=OLDER_NVCC) for source in (BEFORE, AFTER))
    assert instructions(splice(target, build(AFTER, target, "--nvcc", OLDER_NVCC).output)) == instructions(rebuilt)


@pytest.mark.parametrize("told", ["original", "flags"])
def test_a_suffix_that_only_the_machine_code_has(build, splice, told):
    flag = gencode("120", "120a")
    target, rebuilt = (nvcc(source, "-cubin", flag) for source in (BEFORE, AFTER))
    done = build(AFTER, target, original=BEFORE) if told == "original" else build(AFTER, target, "--", flag)
    assert instructions(splice(target, done.output)) == instructions(rebuilt)


def test_other_flags_name_the_targets_toolkit(build):
    target = nvcc(BEFORE.replace("* 2", "* 5"), "-cubin", "-arch=sm_120", compiler=OLDER_NVCC)
    said = build(AFTER, target, original=BEFORE, status=None).stderr
    assert re.search(r"reproduce 0 of 1 .* toolkit is CUDA 12\.9\.\d+, and this nvcc is 13\.", said)


def test_arch_and_a_code_hash_pick_the_module(build, tmp_path):
    (tmp_path / "dump").mkdir()
    for name, source in [("a", BEFORE), ("b", BEFORE.replace("* 2", "* 5"))]:
        (tmp_path / f"dump/{name}.cubin").write_bytes(cubin(source, "sm_120").read_bytes())
    assert "code hash" in build(AFTER, "dump", "--arch", "sm_121", status=1).stderr
    code = re.search(r"\b[0-9a-f]{16}\b", cubinshim("inspect", tmp_path / "dump/b.cubin", "--template").stdout)[0]
    done = build(AFTER, "dump", "--arch", "sm_121", "-f", code)
    (tmp_path / "patches").mkdir()
    done.output.rename(tmp_path / "patches/p.cubin")
    assert re.findall(
        r"(\w+)\.cubin: p.cubin: work replaced", cubinshim("check", "dump", "--dir", "patches", cwd=tmp_path).stdout
    ) == ["b"]


def test_twins_are_told_apart_by_their_variables(build, tmp_path):
    source = "static __device__ int tag = 1;\nstatic __global__ void work(int *out) { out[0] = tag++; }\nvoid *used = (void *)work;"
    (tmp_path / "dump").mkdir()
    for value in "123":
        (tmp_path / f"dump/{value}.cubin").write_bytes(cubin(source.replace("= 1", f"= {value}")).read_bytes())
    assert "replaced" in build(source.replace("= 1", "= 2").replace("[0]", "[1]"), "dump").stdout


USES_LIMIT = 'extern __device__ int limit;\nextern "C" __global__ void work(int *out) { out[0] = out[1] + limit; }\n'
LIMIT = "__device__ int limit = 42;\n"
SETS_LIMIT = LIMIT + 'extern "C" __global__ void set(int to) { limit = to; }\n'


@pytest.mark.parametrize("arch, compiler", [("sm_121", None), ("sm_90", OLDER_NVCC)])
def test_an_extern_variable_is_the_other_files(build, splice, arch, compiler):
    def linked(source):
        parts = (relocatable(text, arch, compiler=compiler) for text in (source, LIMIT))
        return cached(
            "linked.cubin",
            (source, arch),
            lambda path: run(compiler or tool("nvcc"), "-dlink", "-cubin", f"-arch={arch}", *parts, "-o", path),
        )

    edited = USES_LIMIT.replace("+ limit", "* limit")
    done = build(edited, linked(USES_LIMIT), *["--nvcc", compiler] * bool(compiler), original=USES_LIMIT)
    assert instructions(splice(linked(USES_LIMIT), done.output)) == instructions(linked(edited))


def optimised_together(*sources):
    """nvlink wants libnvvm in a `lib64`, which not every packaging of the toolkit has."""
    toolkit = tool("nvcc").parents[1]
    objects = [nvcc(source, "-dc", "-dlto", "-arch=sm_90", output="part.o") for source in sources]

    def make(path):
        (path.parent / "lib64").symlink_to(next(toolkit.rglob("libnvvm.so*")).parent)
        (path.parent / "libdevice").symlink_to(toolkit / "nvvm/libdevice")
        runtime = next(toolkit.rglob("libcudadevrt.a"))
        run(tool("nvlink"), "-arch=sm_90", "-dlto", f"-nvvmpath={path.parent}", *objects, runtime, "-o", path)

    return cached("linked.cubin", sources, make)


LAUNCH = "void go(int *out) { work<<<1, 1>>>(out); }\n"


def test_an_extern_that_link_time_optimisation_folded_away_is_refused(build):
    target = optimised_together(USES_LIMIT + LAUNCH, LIMIT)
    assert "limit" in build(USES_LIMIT.replace("+ limit", "* limit") + LAUNCH, target, status=1).stderr


def test_an_extern_that_link_time_optimisation_kept_is_shared(build, splice):
    target = optimised_together(USES_LIMIT + LAUNCH, SETS_LIMIT + "void start() { set<<<1, 1>>>(3); }")
    result = splice(target, build(USES_LIMIT.replace("+ limit", "* limit") + LAUNCH, target).output)
    assert len(re.findall(r" limit\b", run(tool("cuobjdump"), "-symbols", result))) == 1


def test_a_function_that_link_time_optimisation_inlined_elsewhere_is_refused(build):
    source = (
        '__device__ int gain() { return 2; }\nextern "C" __global__ void work(int *out) { out[0] = gain(); }\n' + LAUNCH
    )
    other = "__device__ int gain();\n__global__ void other(int *out) { out[1] = gain(); }\nvoid more() { other<<<1, 1>>>(0); }"
    target, edited = optimised_together(source, other), source.replace("return 2", "return 3")
    assert "inlined into other files' kernels" in build(edited, target, "--", "-dlto", original=source, status=1).stderr
    assert "work replaced" in build(edited, target, "-f", "work", "--", "-dlto", original=source).stdout


def test_a_kernel_that_launches_another(build, splice):
    source = '__global__ void child(int *out) { out[threadIdx.x] = 1; }\nextern "C" __global__ void work(int *out) { child<<<1, 8>>>(out); }'
    target, relinked = (
        nvcc(text, "-dlink", "-cubin", "-rdc=true", "-arch=sm_90") for text in (source, source.replace("8", "9"))
    )
    assert instructions(splice(target, build(source.replace("8", "9"), target).output)) == instructions(relinked)


TWO = "__device__ char odd[3];\n__device__ char bytes[256];\n__global__ void a(char **out, int n) { out[n] = bytes; out[1] = odd; }\n__global__ void b(int *out) { out[0] = 1; }\n"


@pytest.mark.parametrize("original", [None, TWO], ids=["alone", "original"])
def test_another_signature_refuses_the_whole_edit(build, original):
    edited = TWO.replace("int n", "unsigned n").replace("= 1", "= 2")
    assert "a(char**, " in build(edited, cubin(TWO, "sm_90"), original=original, status=1).stderr


def test_a_raised_alignment_that_changes_no_code_is_applied(build, splice):
    target, edited = cubin(TWO, "sm_90"), TWO.replace("char bytes", "__align__(256) char bytes").replace("= 1", "= 2")
    result = splice(target, build(edited, target, original=TWO).output)
    assert Elf(target).symbol("bytes").value % 256 and Elf(result).symbol("bytes").value % 256 == 0


def test_a_new_kernel_is_named_and_one_template_is_one_edit(build):
    source = "template <int N> __global__ void fill(int *out) { out[0] = N; }\nvoid *used[] = {(void *)fill<1>, (void *)fill<2>};\n"
    said = build(source.replace("= N", "= -N") + "__global__ void extra() {}", cubin(source)).stderr
    assert "has no such kernel: extra()" in said and "kernels differ" not in said


CONFIGURED = '#include "gain.h"\nextern "C" __global__ void work(float *out) { out[0] = out[1] / out[2] * GAIN + sizeof NAME + sizeof __FILE__ + OFFSET; out[3] = 0 + (__CUDA_ARCH_LIST__); }\n'


@pytest.mark.parametrize("form", ["command", "arguments"])
def test_flags_come_from_compile_commands(tmp_path, splice, form):
    root, place = tmp_path / "my project", tmp_path / "my project/build"
    for directory in ("src", "in clude", "build"):
        (root / directory).mkdir(parents=True)
    (root / "in clude/gain.h").write_text("#define GAIN 3\n")
    (place / "includes.rsp").write_bytes(b'\xef\xbb\xbf-I"../in clude"\r\n')
    (place / "more.rsp").write_text("-DOFFSET=5")
    flags = [
        "--use_fast_math",
        '-DNAME="a b"',
        gencode("90", "90"),
        "--generate-code=arch=compute_80,code=[compute_80]",
    ]

    def compile_with(source):
        (root / "src/k.cu").write_text(source)
        run(tool("nvcc"), "-fatbin", *flags, "-I../in clude", "-DOFFSET=5", "../src/k.cu", "-o", "k.fatbin", cwd=place)
        return (place / "k.fatbin").rename(tmp_path / f"{len(source)}.fatbin")

    edited = CONFIGURED.replace("* GAIN", "* GAIN * 7")
    rebuilt, target = compile_with(edited), compile_with(CONFIGURED)
    before_flags = "-forward-unknown-to-host-compiler --options-file includes.rsp @more.rsp"
    after_flags = "-O3 -g -fPIC -Werror all-warnings -Xcompiler=-Wall -MD -MT k.o -MF k.o.d -x cu -c ../src/k.cu -o k.o"
    words = ["ccache", str(tool("nvcc")), *before_flags.split(), *flags, *after_flags.split()]
    entry = {"directory": str(place), "file": "../src/k.cu", form: words if form == "arguments" else shlex.join(words)}
    (place / "compile_commands.json").write_text(
        json.dumps([{"directory": "/", "file": "k.c", "command": "cc k.c"}, entry])
    )
    (tmp_path / "edit.cu").write_text(edited)
    before = sorted(place.iterdir())
    done = cubinshim(
        "build", "edit.cu", "--original", root / "src/k.cu", "--against", target, "-o", "p.cubin", cwd=tmp_path
    )
    assert "reproduce 1 of 1" in done.stderr and sorted(place.iterdir()) == before
    assert disassembly(splice(target, tmp_path / "p.cubin")) == disassembly(rebuilt)


@pytest.mark.parametrize("text, cause", [("{", "not a JSON array"), ("[]", "no nvcc command for edit.cu")])
def test_compile_commands_that_cannot_serve(build, tmp_path, text, cause):
    (tmp_path / "commands.json").write_text(text)
    said = build(AFTER, cubin(BEFORE), "--compile-commands", "commands.json", status=2).stderr
    assert "commands.json" in said and cause in said
