"""NVIDIA's driver is the judge of doctor's verdicts, and of its advice."""

import json
import random
import re
import sys

import pytest
from loader_verdicts import ask_driver, compare, doctor_verdicts

from support.doctor import FILL, NARROW, advised_flags, causes, host_file, place
from support.kernels import CALLER, helper
from support.programs import BUILD, PROGRAMS, cubinshim
from support.simulator import CHIPS
from support.toolkit import cubin, fatbin, libraries, link, nvcc, ptx, relocatable, run

GB10 = pytest.mark.chips(121)
GRAPH = "__global__ void decide(cudaGraphConditionalHandle handle) { cudaGraphSetConditional(handle, 1); }"
SAMPLED_MODULES = 40


@pytest.fixture
def chip(gpu):
    """A simulated GPU, for the tests that count on one kind of chip."""
    gpu.needs_simulator()


def unaided(gpu, *arguments, driver="13.2"):
    """With --driver, doctor does not ask the driver."""
    return json.loads(
        cubinshim("doctor", *arguments, "--arch", gpu.arch, "--driver", driver, "--json", status=None).stdout
    )


def problems(report):
    return [finding for finding in report["findings"] if finding["severity"] == "problem"]


def loads(gpu, path):
    return ask_driver(gpu, [(str(path), 0, path.stat().st_size)]) == [0]


def labelled(path, sm, image, kind="elf"):
    run("fatbinary", "-64", f"--create={path}", f"--image3=kind={kind},sm={sm},file={image}")
    return path


@pytest.mark.chips(*CHIPS)
@pytest.mark.usefixtures("chip")
def test_they_agree_on_each_kind_of_module(gpu):
    plain = place(ptx(NARROW, "compute_121a").read_bytes().replace(b"sm_121a", b"sm_121"), gpu.directory / "plain.ptx")
    tied = place(
        cubin(FILL, "sm_120").read_bytes().replace(b"\2\2\1\0\2\5", b"\2\2\4\0\2\5"), gpu.directory / "tied.cubin"
    )
    assert tied.read_bytes() != cubin(FILL, "sm_120").read_bytes()
    library = host_file(
        gpu.directory / "ops.so",
        *(fatbin(FILL, [arch]) for arch in ("sm_90", "sm_100f", "sm_120", "compute_75", "compute_120a")),
        cubin(NARROW, "sm_120a"),
        tied,
        labelled(gpu.directory / "tied.fatbin", 120, tied),
        cubin(GRAPH, "sm_120"),
        relocatable(CALLER, "sm_120"),
        labelled(gpu.directory / "a.fatbin", 120, cubin(NARROW, "sm_120a")),
        labelled(gpu.directory / "b.fatbin", 120, ptx(NARROW, "compute_120a"), "ptx"),
        labelled(gpu.directory / "c.fatbin", 121, plain, "ptx"),
    )
    counts = compare(gpu, doctor_verdicts(unaided(gpu, library)))
    assert counts.total() == 13 and counts["cubin"] and counts["ptx"] and counts["refused"]


@pytest.mark.plain
@pytest.mark.usefixtures("chip")
def test_they_agree_on_a_sample_of_cublas(gpu):
    report = unaided(gpu, libraries()["libcublas"], "--ptx", 0)
    assert not problems(report)
    counts = compare(gpu, doctor_verdicts(report), lambda jobs: random.Random(gpu.sm).sample(jobs, SAMPLED_MODULES))
    assert counts["cubin"] and counts["refused"]


@GB10
@pytest.mark.parametrize(
    "source, built, driver, advised",
    [
        (NARROW, "sm_120a", "13.2", "sm_121a"),
        (NARROW, "sm_100f", "13.2", "sm_121f"),
        (NARROW, "compute_120f", "12.9", "sm_121f"),
        (FILL, "sm_90", "13.2", "sm_121"),
    ],
    ids=["a", "f", "new PTX", "plain"],
)
@pytest.mark.usefixtures("chip")
def test_building_as_advised_gives_code_that_loads(gpu, source, built, driver, advised):
    (found,) = problems(unaided(gpu, fatbin(source, [built]), driver=driver))
    assert advised_flags(found)[-1].endswith(f"code={advised}")
    rebuilt = nvcc(source, "-fatbin", *advised_flags(found), output="module.fatbin")
    assert loads(gpu, rebuilt) and not problems(unaided(gpu, rebuilt, driver=driver))


@GB10
@pytest.mark.usefixtures("chip")
def test_a_code_under_a_plain_label_is_a_problem_though_it_loads(gpu):
    image = labelled(gpu.directory / "a.fatbin", 120, cubin(NARROW, "sm_120a"))
    (found,) = problems(unaided(gpu, image))
    assert loads(gpu, image) and found["cause"] == "mislabelled" and advised_flags(found)[-1].endswith("sm_121a")


@GB10
@pytest.mark.parametrize("version, target", [("9.0", "sm_121"), ("8.7", "sm_121a")])
@pytest.mark.usefixtures("chip")
def test_ptx_loads_with_the_header_that_is_advised(gpu, version, target):
    def headed(version, target):
        header = f".version {version}\n.target {target}"
        text = re.sub(r"\.version .*\n\.target .*", header, ptx(NARROW, "compute_121a").read_text())
        return place(text.encode(), gpu.directory / "kernel.ptx")

    (found,) = problems(unaided(gpu, headed(version, target)))
    assert not loads(gpu, headed(version, target))
    assert loads(gpu, headed(*re.search(r"`.version (.*?)` and `.target (.*?)`", found["advice"]).groups()))


@GB10
@pytest.mark.usefixtures("chip")
def test_only_the_kernels_that_need_a_missing_symbol_are_named_and_linking_mends_them(gpu):
    unlinked = relocatable(CALLER + FILL + GRAPH)
    (found,) = problems(unaided(gpu, unlinked))
    names = {kernel["short"] for kernel in found["kernels"]}
    assert names and not names & {"fill", "decide"} and "nvlink" in found["advice"] and not loads(gpu, unlinked)
    linked = link("sm_121", unlinked, relocatable(helper()))
    assert loads(gpu, linked) and not problems(unaided(gpu, linked))


@GB10
@pytest.mark.parametrize("codes, runs", [("sm_90,compute_90", True), ("sm_90", False)])
@pytest.mark.usefixtures("chip")
def test_a_program_built_with_rdc_is_judged_by_what_the_driver_would_link(gpu, codes, runs):
    main = "int main() { float *p; cudaMalloc(&p, 4); fill<<<1, 1>>>(p); return cudaGetLastError() != cudaSuccess; }"
    program = nvcc(FILL + main, "-rdc=true", f"-gencode=arch=compute_90,code=[{codes}]", output="app")
    assert (gpu.attempt(program, shim=False, execute=False) == 0) == runs
    assert causes(problems(unaided(gpu, program))) == ({} if runs else {"no-code": ["fill"]})


@GB10
@pytest.mark.plain
@pytest.mark.parametrize(
    "call, lost", [("*p = triple(*p);", {"calls", "apart"}), ("", {"apart"})], ids=["needed", "not"]
)
@pytest.mark.usefixtures("chip")
def test_a_part_without_ptx_breaks_the_link_if_another_needs_it(gpu, call, lost):
    caller = f"""__device__ float triple(float); __global__ void calls(float *p) {{ {call} }}
    int main() {{ calls<<<1, 1>>>(0); return cudaGetLastError() != cudaSuccess; }}"""
    callee = "__device__ float triple(float x) { return 3 * x; } __global__ void apart() {}"
    callee += "void start() { apart<<<1, 1>>>(); }"
    part = nvcc(callee, "-dc", "-gencode=arch=compute_90,code=sm_90", output="part.o", name="part.cu")
    program = nvcc(caller, "-rdc=true", "-arch=sm_90", str(part), output="app")
    assert (gpu.attempt(program, shim=False, execute=False) == 0) == ("calls" not in lost)
    assert set(causes(problems(unaided(gpu, program)))["no-code"]) == lost


@GB10
@pytest.mark.plain
@pytest.mark.usefixtures("chip")
def test_the_variables_of_a_part_without_ptx_are_lost(gpu):
    data = "__device__ int limit; int set() { int value = 1; return cudaMemcpyToSymbol(limit, &value, 4); }"
    part = nvcc(data, "-dc", "-gencode=arch=compute_90,code=sm_90", output="part.o", name="part.cu")
    main = "int set(); int main() { fill<<<1, 1>>>(0); return cudaGetLastError() ? 1 : set() ? 3 : 0; }"
    program = nvcc(FILL + main, "-rdc=true", "-arch=sm_90", str(part), output="app")
    assert gpu.attempt(program, shim=False, execute=False) == 3
    assert list(causes(problems(unaided(gpu, program)))) == ["no-code-for-variables"]


@GB10
@pytest.mark.usefixtures("chip")
def test_a_kernel_with_a_path_without_wgmma_loads_when_built_as_advised(gpu):
    source = """__global__ void product(float *p, unsigned long long a) {
    #ifdef __CUDA_ARCH_FEAT_SM90_ALL
        asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %4, 1,1,1,0,0;"
                     : "+f"(p[0]), "+f"(p[1]), "+f"(p[2]), "+f"(p[3]) : "l"(a));
    #endif
    }"""
    (found,) = problems(unaided(gpu, fatbin(source, ["sm_90a"])))
    assert found["cause"] == "no-code-wgmma"
    assert loads(gpu, nvcc(source, "-fatbin", *advised_flags(found), output="module.fatbin"))


@GB10
@pytest.mark.usefixtures("chip")
def test_ptx_loads_only_without_a_byte_order_mark(gpu):
    marked = place(b"\xef\xbb\xbf" + ptx(FILL).read_bytes(), gpu.directory / "marked.ptx")
    assert causes(problems(unaided(gpu, marked, "--ptx", 0))) == {"ptx-byte-order-mark": ["fill"]}
    assert not loads(gpu, marked) and loads(gpu, ptx(FILL))


def small_ptx(gpu, name, body="", declarations="", header=".version 8.8\n.target sm_120", padding=0):
    text = f"{header}\n.address_size 64\n{declarations}\n.visible .entry {name}() {{ {body} ret; }}\n"
    return place(text.encode() + b"//\n" * padding, gpu.directory / "code" / f"{name}.ptx")


@GB10
@pytest.mark.parametrize(
    "body, declarations",
    [
        ("wgmma.fence.sync.aligned;", ""),
        ("call missing;", ".extern .func missing();"),
        (".shared .v4 .b32 tile[64][128]; st.volatile.shared.u32 [tile + 131000], 1;", ""),
        ("st.volatile.shared.u32 [tile + 131000], 1;", ".shared .b8 tile[131072];"),
        ("", ".const .b8 first[40000]; .const .b8 second[40000];"),
        ("call missing;", ".func missing();"),
        ("", ".const .b8 table[] = {" + "1," * 70000 + "1};"),
        (
            ".shared .b8 own[48000]; st.volatile.shared.u32 [own], 1; call callee;",
            ".func callee() { .shared .b8 tile[60000]; st.volatile.shared.u32 [tile], 1; ret; }",
        ),
    ],
    ids=["instruction", "function", "shared", "module's shared", "constant", "declared", "unsized", "callee's shared"],
)
@pytest.mark.usefixtures("chip")
def test_ptx_past_the_budget_is_still_found_not_to_compile(gpu, body, declarations):
    bad = small_ptx(gpu, "bad", body, declarations, padding=1 << 19)
    assert causes(problems(unaided(gpu, bad.parent, "--ptx", 1))) == {"ptx-rejected": ["bad"]}
    assert not loads(gpu, bad)


@GB10
@pytest.mark.usefixtures("chip")
def test_ptx_with_32_bit_addresses_is_found_past_the_budget(gpu):
    narrow = small_ptx(gpu, "narrow", padding=1 << 19)
    narrow.write_text(narrow.read_text().replace(".address_size 64", ".address_size 32"))
    assert causes(problems(unaided(gpu, narrow.parent, "--ptx", 1))) == {"ptx-rejected": ["narrow"]}
    assert not loads(gpu, narrow)


@GB10
@pytest.mark.usefixtures("chip")
def test_sound_ptx_past_the_budget_is_only_parsed(gpu):
    declarations = ".extern .func (.param .b64 block) malloc(.param .b64 size); .extern .shared .b8 dynamic[];"
    good = small_ptx(gpu, "good", ".shared .b8 tile[40000];", declarations, padding=1 << 19)
    report = unaided(gpu, good.parent, "--ptx", 1)
    assert not problems(report) and loads(gpu, good)
    assert any("ptxas parsed 1 of those without error" in finding["text"] for finding in report["findings"])


@GB10
@pytest.mark.usefixtures("chip")
def test_ptx_for_the_first_gpus_still_loads(gpu):
    old = small_ptx(gpu, "old", header=".version 3.0\n.target sm_20")
    assert doctor_verdicts(unaided(gpu, old)) == {str(old): {0: "ptx"}} and loads(gpu, old)


@GB10
@pytest.mark.usefixtures("chip")
def test_taking_a_compat_driver_off_the_path_as_advised_reaches_the_real_one(gpu):
    def examine(first_directories):
        script = 'LD_LIBRARY_PATH=$0:$LD_LIBRARY_PATH exec "$@"'
        command = BUILD / "cubinshim", "doctor", cubin(FILL, gpu.arch), "--json"
        failing = {"TEST_DRIVER_FAIL_CALL": "cuInit", "TEST_DRIVER_FAIL_CODE": 803}
        gpu.attempt("sh", "-c", script, ":".join(first_directories), *command, shim=False, execute=False, **failing)
        return json.loads(gpu.output)

    compat = place(PROGRAMS / "driver/libcuda.so.1", gpu.directory / "compat/libcuda.so.1").parent
    directories = [str(gpu.patches), str(compat)]
    (found,) = problems(examine(directories))
    assert found["cause"] == "shadowed-driver"
    directories.remove(re.match(r"take (.*?) out of LD_LIBRARY_PATH", found["advice"])[1])
    mended = examine(directories)
    assert not problems(mended) and any("the driver was asked about 1" in one["text"] for one in mended["findings"])


def test_with_a_device_it_asks_the_driver(gpu):
    library = host_file(gpu.directory / "ops.so", fatbin(FILL, [gpu.arch]), ptx_only := fatbin(GRAPH, ["compute_75"]))
    assert gpu.attempt(BUILD / "cubinshim", "doctor", library, ptx_only, shim=False, execute=False) == 0, gpu.output
    assert "for 2 kernels; the driver was asked about 2 modules" in gpu.output


TRITON = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def square(matrix, n):
    rows, total = tl.arange(0, 128)[:, None] * n + tl.arange(0, 128)[None, :], tl.zeros((128, 128), tl.float32)
    for step in range(0, n, 128):
        total += tl.dot(tl.load(matrix + rows + step), tl.load(matrix + rows + step * n))
    tl.store(matrix + rows, total.to(tl.float16))

aligned = {(i,): [["tt.divisibility", 16]] for i in range(2)}
source = triton.compiler.ASTSource(square, {"matrix": "*fp16", "n": "i32"}, {}, aligned)
triton.compile(source, target=GPUTarget("cuda", 121, 32), options={"num_stages": int(sys.argv[1]), "num_warps": 8})
"""


@GB10
@pytest.mark.plain
@pytest.mark.usefixtures("chip")
def test_fewer_stages_bring_a_triton_kernel_under_the_limit(gpu):
    pytest.importorskip("triton")
    script = place(TRITON.encode(), gpu.directory / "square.py")
    for stages, expected in [(3, {"triton-shared-memory": ["square"]}), (2, {})]:
        cache = gpu.directory / f"cache-{stages}"
        run("env", f"TRITON_HOME={gpu.directory}", f"TRITON_CACHE_DIR={cache}", sys.executable, script, stages)
        found = problems(unaided(gpu, cache))
        assert causes(found) == expected and all("lower num_stages" in one["advice"] for one in found)
