"""The shim and the driver agree on what runs and on why a call fails, and the shim stays out of the host's way."""

import re

import pytest
from applications import application
from loading import ALLOCATES_TENSOR_MEMORY, relabelled
from snippets import snippet

from support.elf import entries, join_entries
from support.errors import INVALID_CONTEXT, NOT_FOUND
from support.kernels import CALLER, STATE, kernel, module, stateful
from support.programs import cubinshim
from support.toolkit import cubin, fatbin, libraries, nvcc, ptx, relocatable

# ---- the dynamic loader's lock ----

HOLDS_THE_LOADER = r"""
#include <unistd.h>
/* It tells the host that it has the lock, and keeps it until the host has launched. */
extern "C" volatile int stage;
__attribute__((constructor)) static void hold() { for (stage = 1; stage != 2;) usleep(1000); }
"""
LAUNCHES_MEANWHILE = r"""
#include <cstdio>
#include <dlfcn.h>
#include <thread>
#include <unistd.h>
volatile int stage;
int main(int, char **argv) {
    float *out, value;
    cudaMalloc(&out, 512);
    std::thread loader([&] { argv[1] ? (void)dlopen(argv[1], RTLD_NOW) : (void)(stage = 1); });
    while (stage != 1) usleep(1000);
    for (int i = 0; i < 4; i++) work<<<1, 128>>>(out, out, 3);
    cudaMemcpy(&value, out, 4, cudaMemcpyDeviceToHost);
    stage = 2;
    loader.join();
    printf("%g\n", value);
}
"""


@pytest.mark.chips(121)
@pytest.mark.parametrize("native", [True, False], ids=["cubin", "PTX"])
@pytest.mark.parametrize(
    "settings", [{}, {"profile": 1, "dump": "dump", "report": "events"}, {"ab": 1}, {"fix_smem": "always"}], ids=str
)
def test_a_first_load_and_launch_while_another_thread_is_inside_dlopen(gpu, native, settings):
    flags = [f"-arch={gpu.arch}"] * native
    app = nvcc(kernel("out[i] = 7;") + LAUNCHES_MEANWHILE, *flags, "-Xlinker", "--export-dynamic", output="app")
    holder = nvcc(HOLDS_THE_LOADER, "-shared", "-Xcompiler", "-fPIC", "-cudart=none", output="hold.so", name="hold.cpp")
    # Until its cache has the program, the driver itself needs the loader, for its compiler.
    assert gpu.run(app, shim=False) == 7
    gpu.patch(nvcc(kernel("shorter"), "-fatbin", *flags, output="edit.fatbin"))
    assert gpu.run(app, holder, patience=120, **settings) in ([1, 7] if "ab" in settings else [1])
    assert "work replaced" in gpu.log and "not swapped" not in gpu.log


# ---- which entry runs ----


def family_and_plain(gpu, order):
    if gpu.sm < 100:
        pytest.skip("families begin with sm_100")
    first = f"sm_{gpu.sm // 10 * 10}"
    images = [fatbin(kernel(f"out[i] = {value};"), [arch]) for value, arch in [(2, first), (3, first + "f")]]
    records = [next(entries(image.read_bytes())).record for image in images]
    (gpu.directory / "both").write_bytes(join_entries(records[::order]))
    return images


@pytest.mark.chips(100, 121)
@pytest.mark.parametrize("order", [1, -1])
def test_a_family_entry_runs_before_a_plain_one(gpu, order):
    plain, family = family_and_plain(gpu, order)
    assert gpu.scenario("once", "both", profile=1, report="events")[0] == 3
    assert gpu.report()["profile"][0]["code"] in cubinshim("inspect", family).stdout

    (gpu.directory / "edit.cu").write_text(kernel("shorter"))
    for target, value in [(family, 1), (plain, 3)]:
        cubinshim("build", "edit.cu", "--against", target, "-o", "patches/edit.cubin", cwd=gpu.directory)
        assert gpu.scenario("once", "both")[0] == value
        assert gpu.log.count("work replaced") == (value == 1) and ("never applied" in gpu.log) == (value == 3)


# ---- handles from no hooked call ----

FFT = """
    fft = ctypes.CDLL(sys.argv[1])
    assert not fft.cufftPlan1d(byref(plan := c_int()), int(sys.argv[2]), 0x29, 8)
    for _ in range(60):
        assert not fft.cufftExecC2C(plan, memory, memory, -1)
"""


@pytest.mark.parametrize("length", [512, 16384])
def test_cufft_is_profiled_and_compared(gpu, length):
    command = snippet(FFT, libraries()["libcufft"], length)
    gpu.run(*command, execute=False, profile=1, dump="dump", report="events")
    profile = gpu.report()["profile"]
    assert not gpu.simulated or sum(row["launches"] for row in profile) == len(gpu.launches)
    row = next(row for row in profile if "_fft" in row["function"])
    assert row["launches"] % 60 == 0 and row["total_us"] > 0

    (gpu.directory / "stub.cu").write_text(cubinshim("inspect", row["dump"], "-f", row["function"], "--stub").stdout)
    cubinshim("build", "stub.cu", "--against", row["dump"], "-o", "patches/edit.cubin", cwd=gpu.directory)
    originals = set(gpu.launches) if gpu.simulated else None
    gpu.run(*command, execute=False, ab=1, report="events")
    assert gpu.report()["ab"][0]["launches"] == row["launches"] and "not swapped" not in gpu.log
    assert not gpu.simulated or sum(launch not in originals for launch in gpu.launches) == row["launches"] // 2


PAST_THE_HOOKS = """
    libc = ctypes.CDLL("libc.so.6")
    libc.dlvsym.restype = c_void_p
    found = libc.dlvsym(c_void_p(libc._handle), b"dlsym", b"GLIBC_2.34")
    plain_dlsym = ctypes.CFUNCTYPE(c_void_p, c_void_p, ctypes.c_char_p)(found)
    def unhooked(name, *arguments):
        function = ctypes.CFUNCTYPE(c_int, *[c_void_p] * (1 + len(arguments)))(plain_dlsym(cuda._handle, name.encode()))
        assert function(byref(result := c_void_p()), *arguments) == 0
        return result
    image = read(sys.argv[1])
    library, module = load_library(image), get("cuModuleLoadData", image)
    function = eval(sys.argv[2])
    answer = max(launch(function) for _ in range(10))
"""
STRAY_HANDLES = {
    "a module's function": 'unhooked("cuModuleGetFunction", module, b"work")',
    "a library's kernel": 'unhooked("cuLibraryGetKernel", library, b"work")',
    "a library's function": 'unhooked("cuKernelGetFunction", unhooked("cuLibraryGetKernel", library, b"work"))',
}


@pytest.mark.chips(90)
@pytest.mark.parametrize("kind", STRAY_HANDLES)
def test_any_stray_handle_is_profiled_and_swapped(gpu, kind):
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    assert (
        gpu.run(
            *snippet(PAST_THE_HOOKS, cubin(module(), gpu.arch), STRAY_HANDLES[kind]), ab=1, profile=1, report="events"
        )
        == 0
    )
    assert [row["launches"] for row in gpu.report()["profile"] + gpu.report()["ab"]] == [10, 10]
    assert "code unknown" not in gpu.log and (not gpu.simulated or len(set(gpu.launches)) == 2)


@pytest.mark.chips(90)
def test_a_kernel_of_a_module_that_was_loaded_unseen_is_counted(gpu):
    handle = 'get("cuModuleGetFunction", unhooked("cuModuleLoadData", image), b"work")'
    assert gpu.run(*snippet(PAST_THE_HOOKS, cubin(module(), gpu.arch), handle), profile=1) == 0
    assert re.search(r"% +10 .*s  - +work\n", gpu.log)


# ---- who is to blame ----

HEAVY = "__shared__ float tile[10000]; tile[i * n] = in[i]; __syncthreads(); out[i] = tile[i];"
FUNCTION = 'work = get("cuModuleGetFunction", get("cuModuleLoadData", read(sys.argv[1])), b"work")\nanswer = '
COOPERATIVE = (
    'launch(work, grid={} * get("cuDeviceGetAttribute", 16, 0, kind=c_int).value, name="cuLaunchCooperativeKernel")'
)


@pytest.mark.parametrize(
    "edit, failing, cause",
    [
        (HEAVY, "cuda.cuFuncSetAttribute(work, 1000, 1)", None),
        (HEAVY, "cuda.cuFuncSetAttribute(work, 8, 1 << 20)", None),
        (HEAVY, "launch(work, grid=0)", None),
        (HEAVY, "launch(work, shared=1 << 20)", None),
        (HEAVY, COOPERATIVE.format(1000), None),
        ("more registers", "launch(work, block=2048)", None),
        (
            HEAVY,
            'cuda.cuFuncSetAttribute(work, 8, get("cuDeviceGetAttribute", 97, 0, kind=c_int))',
            "shared memory grew",
        ),
        (HEAVY, "launch(work, shared=20000)", "shared memory grew"),
        (HEAVY, COOPERATIVE.format(8), "fewer blocks fit"),
        ("more registers", "launch(work, block=1024)", "threads fit in a block"),
    ],
    ids=lambda value: str(value)[-40:],
)
def test_a_replacement_is_blamed_only_where_the_original_would_pass(gpu, edit, failing, cause):
    command = snippet(FUNCTION + failing, cubin(kernel("out[0] = 1;"), gpu.arch))
    assert (gpu.run(*command, shim=False, execute=False) == 0) == bool(cause)
    gpu.patch(cubin(kernel(edit), gpu.arch))
    assert gpu.run(*command, execute=False) != 0
    if cause:
        assert cause in gpu.log
    else:
        assert " failed" not in gpu.log


@pytest.mark.parametrize("strict", [0, 1])
def test_a_load_without_a_context_is_no_refusal(gpu, strict):
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    text = 'call("cuCtxSetCurrent", None)\nanswer = cuda.cuModuleLoadData(byref(c_void_p()), read(sys.argv[1]))'
    assert (
        gpu.run(*snippet(text, cubin(module(), gpu.arch)), strict=strict, CUDA_LOG_FILE="driver.log") == INVALID_CONTEXT
    )
    assert "spliced image" not in gpu.log and "as it does without the replacement" in gpu.log
    assert (gpu.directory / "driver.log").read_text().count("Returning") == 1


MODES = [{}, {"live": 1}, {"ab": 1, "profile": 1, "dump": "dump", "report": "events"}]
WITHOUT_A_CONTEXT = """
    call("cuCtxSetCurrent", None)
    kernel = get("cuLibraryGetKernel", library := load_library(read(sys.argv[1])), b"work")
    call("cuCtxSetCurrent", context)
    answer = max(launch(kernel) for _ in range(50))
    call("cuCtxSynchronize")
    call("cuLibraryUnload", library)
    call("cuDevicePrimaryCtxReset_v2", 0)
    context = get("cuDevicePrimaryCtxRetain", 0)
"""


@pytest.mark.parametrize("settings", MODES, ids=str)
def test_our_own_calls_leave_no_error_in_the_drivers_log(gpu, settings):
    edit = STATE + kernel("out[i] = counter - bias;")
    gpu.patch(nvcc(edit, "-fatbin", f"-arch={gpu.arch}", output="edit.fatbin"))
    for command in [
        snippet(WITHOUT_A_CONTEXT, cubin(stateful(), gpu.arch)),
        snippet(WITHOUT_A_CONTEXT, ptx(stateful())),
        [application(stateful(), f"-arch={gpu.arch}")],
    ]:
        gpu.run(*command, CUDA_LOG_FILE="stderr", **settings)
        assert "work replaced" in gpu.log and "[CUDA][E]" not in gpu.log


def test_a_launch_without_a_context_leaves_only_its_own_error(gpu):
    text = FUNCTION + "cuda.cuCtxSetCurrent(None) or launch(work)"
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    command = snippet(text, cubin(module(), gpu.arch))
    answer = gpu.run(*command, shim=False, CUDA_LOG_FILE="stderr")
    own = re.findall(r"Returning .*", gpu.log)
    assert gpu.run(*command, ab=1, profile=1, CUDA_LOG_FILE="stderr") == answer == INVALID_CONTEXT
    assert re.findall(r"Returning .*", gpu.log) == own


# ---- the causes of a 500 ----


@pytest.mark.chips(121)
def test_a_500_on_unlinked_code_is_not_put_down_to_the_reserved_symbols(gpu):
    assert NOT_FOUND in gpu.scenario("stages", relocatable(CALLER, gpu.arch), dir=None).values()
    assert "reserved" not in gpu.log and ("link it" in gpu.log or gpu.sm // 10 != 12)


KERNEL = 'get("cuLibraryGetKernel", load_library(image), b"work")'


@pytest.mark.chips(121)
@pytest.mark.parametrize("settings", [{"dir": None}, {"fix_smem": "never"}, {"fix_smem": "always"}], ids=str)
@pytest.mark.parametrize(
    "failing",
    [
        "cuda.cuModuleLoadData(byref(c_void_p()), image)",
        f"cuda.cuKernelGetFunction(byref(c_void_p()), {KERNEL})",
        "cuda.cuLibraryGetModule(byref(c_void_p()), load_library(image))",
        f"launch({KERNEL})",
    ],
    ids=["load", "function", "module", "launch"],
)
def test_a_500_on_tcgen05_is_explained_as_that(gpu, failing, settings):
    gpu.needs_simulator()
    image = relabelled(gpu, ALLOCATES_TENSOR_MEMORY)
    assert gpu.run(*snippet(f"image = read(sys.argv[1])\nanswer = {failing}", image), **settings) == NOT_FOUND
    assert "because work uses tcgen05 instructions, which sm_121 lacks" in gpu.log
    assert "retried" not in gpu.log and "late refusal" not in gpu.log
