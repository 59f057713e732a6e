"""Every route reaches our hooks, and nothing else about look-ups changes."""

import re
import sys

import pytest

from support.elf import code_id
from support.errors import LAUNCH_OUT_OF_RESOURCES
from support.kernels import kernel, module
from support.programs import BUILD, PROGRAMS, SHIM, execute, preload
from support.simulator import simulated
from support.toolkit import ROOT, cubin, libraries, nvcc, run

LOADS = [
    "cuModuleLoad",
    "cuModuleLoadData",
    "cuModuleLoadDataEx",
    "cuModuleLoadFatBinary",
    "cuLibraryLoadData",
    "cuLibraryLoadFromFile",
]
# Each row of the table of hooks: the exported symbol, the name that a look-up gives, and its first CUDA version.
HOOKED = re.findall(r'X\((cu\w+),\s*\\?\s*"(\w+)",\s*(\d+)', (ROOT / "shim/hooks/hooks.h").read_text())


@pytest.mark.portable
@pytest.mark.parametrize("route", ["linked", "dlsym", "look-up-v1", "look-up-v2"])
def test_every_call_by_every_route(bench, route):
    edit = bench.patch(cubin(kernel("more registers")))
    client = bench.start(route)
    for call in LOADS:
        handle = client.do("load", call=call, path=cubin(module()))
        assert code_id(bench.image()) == code_id(edit)
    function = client.do("get_kernel", library=handle, name="work")
    blocks = iter(range(1024, 0, -32))
    for launch in ["cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel"]:
        for suffix in ["", "_ptsz"]:
            assert client.launch(function, call=launch + suffix).call == launch + suffix
            too_wide = client.ask("launch", call=launch + suffix, function=function, block=next(blocks))
            assert too_wide.result == LAUNCH_OUT_OF_RESOURCES
    assert client.finish().count("its launch failed") == 6


def owners(bench, kind, driver, *names, **settings):
    lines = bench.run("look_ups", kind, driver, *names, **settings).stdout.splitlines()
    return [tuple(line.split()[1:]) for line in lines]


@pytest.mark.portable
def test_only_hooked_names_of_the_driver_are_answered(bench):
    assert owners(bench, "handle", "libcuda.so.1", "cuModuleLoadData", "cuDeviceGet", "cuNothing") == [
        ("libcubinshim.so", "no-error"),
        ("libcuda.so.1", "no-error"),
        ("nobody", "error"),
    ]
    neighbour = PROGRAMS / "exports_driver_calls.so"
    assert owners(bench, "handle", neighbour, "cuModuleLoadData", "cuLaunchKernel") == [
        (neighbour.name, "no-error"),
        ("nobody", "error"),
    ]


@pytest.mark.portable
@pytest.mark.parametrize("kind", ["default", "next", "global"])
def test_our_exports_do_not_pass_for_a_driver(bench, kind):
    assert owners(bench, kind, "-", "cuModuleLoadData", "getpid") == [("nobody", "error"), ("libc.so.6", "no-error")]


@pytest.mark.portable
@pytest.mark.parametrize("kind", ["handle", "default"])
def test_a_call_that_the_driver_lacks_is_not_offered(bench, kind):
    old = {"LD_LIBRARY_PATH": PROGRAMS / "old-driver"}
    assert owners(bench, kind, "libcuda.so.1", "cuLibraryLoadData", "cuModuleLoadData", **old) == [
        ("nobody", "error"),
        ("libcubinshim.so", "no-error"),
    ]
    swept = bench.run("look_ups", "sweep", "libcuda.so.1", "cuLibraryLoadData", **old).stdout.splitlines()
    assert swept and all(line.endswith(" 1 - nobody") for line in swept)


@pytest.mark.portable
@pytest.mark.threaded
def test_a_repeated_look_up_gives_the_same_answer(bench):
    bench.run("look_ups", "repeated", "libcuda.so.1")


@pytest.mark.portable
def test_dlsym_still_knows_its_caller(bench):
    """The plugin is built at -O0, and finds itself by RTLD_DEFAULT, and libc by RTLD_NEXT."""
    wrapper = PROGRAMS / "wraps_libc.so"
    assert bench.run("look_ups", "plugin", wrapper).stdout == "1 1\n"
    for order in ([SHIM, wrapper], [wrapper, SHIM]):
        assert bench.run("look_ups", "plugin", wrapper, LD_PRELOAD=preload(*order)).stdout == "1 1\n"


@pytest.mark.plain
@pytest.mark.parametrize("shim_first", [True, False])
@pytest.mark.parametrize("neighbour, route", [("hooks_dlsym", "dlsym"), ("exports_driver_calls", "linked")])
def test_another_interposer_and_we_each_see_a_load_once(bench, neighbour, route, shim_first):
    edit = bench.patch(cubin(kernel("longer")))
    order = [SHIM, PROGRAMS / f"{neighbour}.so"][:: 1 if shim_first else -1]
    loaded = bench.load(cubin(module()), route=route, LD_PRELOAD=preload(*order))
    assert code_id(loaded.image) == code_id(edit)
    assert loaded.log.count("neighbour: load") == loaded.log.count("work replaced") == 1


@pytest.mark.portable
def test_a_pointer_that_is_no_export_is_hooked_by_its_version(bench):
    edit = bench.patch(cubin(kernel("longer")))
    loaded = bench.load(cubin(module()), TEST_DRIVER_UNEXPORTED=1, log="debug")
    assert code_id(loaded.image) == code_id(edit) and bench.calls("unexported")
    assert "hooked by its version" in loaded.log


@pytest.mark.portable
def test_the_exports_are_the_table_dlsym_and_exit():
    symbols = [line.split() for line in run("readelf", "--dyn-syms", "-W", SHIM).splitlines()]
    exported = {row[7] for row in symbols if len(row) >= 8 and row[3] == "FUNC" and row[6] != "UND"}
    oldest = "2.17" if "AArch64" in run("readelf", "-h", SHIM) else "2.2.5"
    assert exported == {symbol for symbol, _, _ in HOOKED} | {
        f"dlsym@GLIBC_{oldest}",
        "dlsym@@GLIBC_2.34",
        "_exit",
        "_Exit",
    }


@pytest.mark.plain
def test_it_needs_only_a_public_libc_of_ubuntu_22_04():
    assert {name.split(".")[0][:8] for name in re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "-d", SHIM))} <= {
        "libc",
        "ld-linux",
    }
    for program in (SHIM, BUILD / "cubinshim"):
        versions = set(re.findall(r"@GLIBC_(\S+)", run("readelf", "--dyn-syms", "-W", program)))
        assert "PRIVATE" not in versions and max(int(version.split(".")[1]) for version in versions) <= 35


@pytest.mark.plain
def test_a_program_without_cuda_gets_no_library_thread_or_message(bench):
    bench.patch(cubin(kernel("longer")))
    done = execute(
        "cat",
        "/proc/self/maps",
        "/proc/self/status",
        env=bench.variables({"live": 1, "report": bench.directory / "events"}),
    )
    assert set(re.findall(r"/(lib\w+)\.so", done.stdout)) == {"libc", "libcubinshim"}
    assert "Threads:\t1\n" in done.stdout and not done.stderr and not (bench.directory / "events").exists()


def with_and_without(*words):
    plain = {"LD_LIBRARY_PATH": libraries()["libcublas"].parent}
    words = simulated(121, *words)
    return execute(*words, env=plain), execute(*words, env=plain | {"LD_PRELOAD": SHIM, "CUBINSHIM_LOG": "debug"})


def hooks_given(done):
    return set(re.findall(r"(\w+) is hooked", done.stderr))


@pytest.mark.plain
def test_each_version_of_each_call_keeps_its_symbol():
    names = sorted({name for _, name, _ in HOOKED} | {"cuDeviceGet", "cuGraphAddNode"})
    without, under = (
        done.stdout.splitlines() for done in with_and_without(PROGRAMS / "look_ups", "sweep", "libcuda.so.1", *names)
    )
    assert [line.split()[:6] for line in without] == [line.split()[:6] for line in under]
    assert {line.split()[5] for line in under if line.endswith("libcubinshim.so")} == {
        symbol for symbol, _, _ in HOOKED
    }


@pytest.mark.plain
def test_the_tables_versions_are_the_drivers():
    without, _ = with_and_without(PROGRAMS / "look_ups", "sweep", "libcuda.so.1", *{name for _, name, _ in HOOKED})
    lines = [line.split() for line in without.stdout.splitlines()]
    assert {symbol: min(int(line[1]) for line in lines if line[5] == symbol) for symbol, _, _ in HOOKED} == {
        symbol: int(first) for symbol, _, first in HOOKED
    }


def library_call(library, function):
    return [
        sys.executable,
        "-c",
        f"import ctypes; print(ctypes.CDLL('{libraries()[library]}').{function}(ctypes.byref(ctypes.c_void_p())))",
    ]


def static_runtime_program():
    source = (
        "#include <cstdio>\n"
        + kernel("original")
        + 'int main() { float *x; cudaMalloc(&x, 512); work<<<1, 1>>>(x, x, 0); printf("%d\\n", cudaDeviceSynchronize()); }'
    )
    return [nvcc(source, "-cudart=static", "-arch=sm_121", output="app")]


CLIENTS = {
    "nvcc": static_runtime_program,
    "cuBLAS": lambda: library_call("libcublas", "cublasCreate_v2"),
    "cuDNN": lambda: library_call("libcudnn", "cudnnCreate"),
    "cuda-bindings": lambda: [
        sys.executable,
        "-c",
        "from cuda.bindings import driver as d; print(d.cuInit(0), d.cuModuleLoadData(b'junk')[0])",
    ],
}


@pytest.mark.plain
@pytest.mark.parametrize("client", CLIENTS)
def test_real_clients_get_our_hooks_and_behave_as_before(client):
    without, under = with_and_without(*CLIENTS[client]())
    assert (under.returncode, under.stdout) == (without.returncode, without.stdout) and without.stdout
    assert [
        line for line in under.stderr.splitlines() if not line.startswith("cubinshim: ")
    ] == without.stderr.splitlines()
    assert {"cuLibraryLoadData", "cuModuleLoadData", "cuModuleLoad", "cuLaunchKernel"} <= hooks_given(under)
