"""A run that fails for want of code, or that passes the shim by, leaves evidence."""

import json
import re
import shutil
import sys

import pytest
from applications import application
from snippets import snippet

from support.errors import INVALID_IMAGE, NO_BINARY_FOR_GPU
from support.kernels import kernel, module
from support.toolkit import cubin, fatbin, nvcc, ptx

pytestmark = pytest.mark.chips(121)


def events(gpu, kind):
    return [e for e in map(json.loads, (gpu.directory / "events").read_text().splitlines()) if e["event"] == kind]


def foreign(gpu):
    """The nearest architecture whose `a` code this GPU cannot run."""
    return "120a" if gpu.sm != 120 else "121a"


@pytest.mark.chips(90, 121)
def test_a_program_without_code_is_told_how_to_get_some(gpu):
    app = application(module(), f"-gencode=arch=compute_{foreign(gpu)},code=sm_{foreign(gpu)}")
    assert gpu.attempt(app, dir=None) == 1 and "which holds sm_" in gpu.log
    assert gpu.attempt(app, dir=None, report="events") == 1
    event = events(gpu, "no_code")[0]
    assert (event["library"], event["holds"], event["needs"]) == (str(app), [f"sm_{foreign(gpu)}"], gpu.arch)
    assert sorted(event["kernels"]) == ["after", "before", "work"] and not event["probe"]
    assert gpu.log.count("cubinshim: ") == 1
    advice = re.search(r"build it with (-gencode \S+a),", gpu.log)[1]
    assert len(gpu.run(application(module(), *advice.split()))) == 128


LOADS = """
image, handle = read(sys.argv[1]), c_void_p()
answer = [cuda.cuModuleLoadData(byref(handle), image), cuda.cuModuleLoad(byref(handle), sys.argv[1].encode())]
"""


@pytest.mark.parametrize("cause", ["a bare cubin", "new PTX", "bad PTX", "forced PTX", "disabled PTX"])
def test_each_cause_is_named(gpu, cause):
    text, image = ptx(kernel("shorter")).read_text(), gpu.directory / "image"
    contents, variable, said = {
        "a bare cubin": (cubin(module(), f"sm_{foreign(gpu)}").read_bytes(), None, f"has no code for {gpu.arch}"),
        "new PTX": (re.sub(r"\.version \S+", ".version 99.0", text).encode(), None, "newer than the driver"),
        "bad PTX": (text.replace("ret;", "nonsense;").encode(), None, "does not compile"),
        "forced PTX": (fatbin(module(), [gpu.arch]).read_bytes(), "CUDA_FORCE_PTX_JIT", "hides its cubins"),
        "disabled PTX": (text.encode(), "CUDA_DISABLE_PTX_JIT", "unset CUDA_DISABLE_PTX_JIT"),
    }[cause]
    image.write_bytes(contents)
    settings = {"dir": None} | ({variable: 1} if variable else {})
    answer = gpu.run(*snippet(LOADS, image), report="events", **settings)
    found = events(gpu, "no_code")
    assert [event.get("library") for event in found] == [None, str(image)]
    assert all(said in event["reason"] and "work" in event["kernels"] for event in found)
    assert answer == gpu.run(*snippet(LOADS, image), shim=False, **settings)


LINKS = """
from ctypes import c_size_t
link, path, CUBIN = c_void_p(), sys.argv[1], 0
call("cuLinkCreate_v2", 0, None, None, byref(link))
image = open(path, "rb").read()
answer = [
    cuda.cuLinkAddData_v2(link, CUBIN, image, c_size_t(len(image)), b"part", 0, None, None),
    cuda.cuLinkAddFile_v2(link, CUBIN, path.encode(), 0, None, None),
]
"""


def test_input_that_the_linker_refuses(gpu):
    bad = cubin(module(), f"sm_{foreign(gpu)}", "-rdc=true")
    assert gpu.run(*snippet(LINKS, bad), dir=None, report="events") == [NO_BINARY_FOR_GPU] * 2
    assert [(event["call"], event.get("library"), event["holds"]) for event in events(gpu, "no_code")] == [
        ("cuLinkAddData", None, [f"sm_{foreign(gpu)}"]),
        ("cuLinkAddFile", str(bad), [f"sm_{foreign(gpu)}"]),
    ]


@pytest.mark.parametrize("space", ["__constant__", "__managed__"])
def test_a_program_that_first_sets_a_variable(gpu, space):
    source = f"{space} int v; __global__ void k(int *p) {{ *p = v; }} int main() {{ int x = 1; return !!cudaMemcpyToSymbol(v, &x, 4); }}"
    app = nvcc(source, f"-gencode=arch=compute_{foreign(gpu)},code=sm_{foreign(gpu)}", output="app")
    assert gpu.attempt(app, dir=None, report="events") == 1
    assert events(gpu, "no_code")[0]["holds"] == [f"sm_{foreign(gpu)}"]


MANY_FILES = """
libraries = [c_void_p() for _ in range(600)]
for i, library in enumerate(libraries):
    call("cuLibraryLoadFromFile", byref(library), sys.argv[1 + i % 2].encode(), None, None, 0, None, None, 0)
answer = [cuda.cuLibraryGetKernel(byref(c_void_p()), library, b"work") for library in libraries].count(209)
"""


def test_each_failure_is_counted_and_no_good_file_is_blamed(gpu):
    good, bad = fatbin(kernel("shorter"), [gpu.arch]), fatbin(kernel("shorter"), [f"sm_{foreign(gpu)}"])
    assert gpu.run(*snippet(MANY_FILES, good, bad), dir=None, report="events") == 300
    found = events(gpu, "no_code")
    assert {event.get("library") for event in found} == {str(bad), None}  # not all are remembered
    assert sum(event.get("times", 1) for event in found) == 300 > 4 * len(found)


REUSES_ITS_BUFFER = """
from ctypes import create_string_buffer, memmove
buffer, library = create_string_buffer(1 << 16), c_void_p()
bad, good = (open(path, "rb").read() for path in sys.argv[1:])
memmove(buffer, bad, len(bad))
call("cuLibraryLoadData", byref(library), buffer, None, None, 0, None, None, 0)
memmove(buffer, good, len(good))
answer = cuda.cuLibraryGetKernel(byref(c_void_p()), library, b"work")
"""


def test_what_a_buffer_holds_later_is_not_blamed(gpu):
    good, bad = fatbin(kernel("shorter"), [gpu.arch]), fatbin(kernel("shorter"), [f"sm_{foreign(gpu)}"])
    assert gpu.run(*snippet(REUSES_ITS_BUFFER, bad, good), dir=None, report="events") == NO_BINARY_FOR_GPU
    assert events(gpu, "no_code")[0]["holds"] == []


UNMAPS_ITS_IMAGE = """
import ctypes, mmap, threading
libc, image, library = ctypes.CDLL(None), open(sys.argv[1], "rb").read(), c_void_p()
memory = mmap.mmap(-1, len(image))
memory.write(image)
address = c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(memory)))
call("cuLibraryLoadData", byref(library), address, None, None, 0, None, None, 0)

def flicker():
    while True:
        for protection in 0, mmap.PROT_READ:
            libc.mprotect(address, ctypes.c_size_t(len(image)), protection)

threading.Thread(target=flicker, daemon=True).start()
answer = sorted({cuda.cuLibraryGetKernel(byref(c_void_p()), library, b"work") for _ in range(3000)})
"""


def test_an_image_that_goes_while_a_failure_is_explained(gpu):
    bad = fatbin(module(), [f"sm_{foreign(gpu)}"])
    assert gpu.run(*snippet(UNMAPS_ITS_IMAGE, bad), dir=None) == [NO_BINARY_FOR_GPU]


PLUG_IN = """
#include <cuda.h>
extern "C" int run() {{ {} }}
"""
OPENS = "import ctypes, os, sys; print(ctypes.CDLL(sys.argv[1], int(sys.argv[2])).run())"


def plug_in(gpu, name, source):
    return shutil.copy(
        nvcc(source, "-shared", "-Xcompiler=-fPIC", f"-arch={gpu.arch}", output="plug-in.so"), gpu.directory / name
    )


def test_a_library_that_probes_by_design_is_set_apart(gpu):
    image = ",".join(map(str, cubin(kernel("shorter"), f"sm_{foreign(gpu)}").read_bytes()))
    body = f"""alignas(8) static const unsigned char image[] = {{{image}}};
        void *load; CUmodule module; cudaFree(0);
        cudaGetDriverEntryPointByVersion("cuModuleLoadData", &load, 12000, 0, nullptr);
        return ((decltype(&cuModuleLoadData))load)(&module, image);"""
    for name, probes in ("libcusparseLt.so.0", True), ("libmine.so", False):
        assert (
            gpu.run(sys.executable, "-c", OPENS, plug_in(gpu, name, PLUG_IN.format(body)), 0, dir=None, report="events")
            == NO_BINARY_FOR_GPU
        )
        assert events(gpu, "no_code")[-1]["probe"] == probes == ("cubinshim" not in gpu.log)


@pytest.mark.parametrize("beside_others", [False, True])
def test_a_plug_in_with_deep_binding_is_named(gpu, beside_others):
    library = plug_in(
        gpu,
        "deep.so",
        module()
        + PLUG_IN.format("float *p; cudaMalloc(&p, 512); work<<<1, 128>>>(p, p, 1); return cudaDeviceSynchronize();"),
    )
    other = shutil.copy(
        nvcc(
            kernel("shorter", "other")
            + PLUG_IN.format("cudaFuncAttributes a; return cudaFuncGetAttributes(&a, other);"),
            "-shared",
            "-Xcompiler=-fPIC",
            f"-arch={gpu.arch}",
            output="plug-in.so",
        ),
        gpu.directory / "other.so",
    )
    program = f"import ctypes; ctypes.CDLL({str(other)!r}).run(); " * beside_others + OPENS
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    assert gpu.run(sys.executable, "-c", program, library, 0, profile=1) == 0
    assert "work replaced" in gpu.log and "bypass" not in gpu.log
    assert gpu.run(sys.executable, "-c", program, library, 8, dir=None, report="events") == 0
    assert (
        "bypassed the shim" in gpu.log
        and f"{library} has the driver's own load calls" in events(gpu, "bypass")[0]["reason"]
    )


def test_a_cuda_11_runtime_is_named(gpu):
    """It is known by the old form of the look-up, with which it asks for the driver's private tables."""
    text = 'call("cuGetProcAddress", b"cuGetExportTable", byref(c_void_p()), 3000, c_uint64(0))'
    gpu.run(*snippet(text), dir=None, dump="dump")
    assert "since the loads bypassed the shim: the program has a CUDA 11 runtime" in gpu.log
    gpu.run(*snippet(text), dir=None)
    assert gpu.log == ""


def test_a_directory_with_nothing_usable(gpu):
    image = cubin(module(), gpu.arch)
    (gpu.patches / "fast.cu").touch()
    gpu.scenario("once", image, strict=1)
    assert "nothing was replaced: " in gpu.log and "makes one from a source. It has fast.cu" in gpu.log
    gpu.scenario("once", image, dir="absent")
    assert "nothing was replaced: " in gpu.log and "absent: No such file" in gpu.log
    assert gpu.run(*snippet(LOADS, image), dir="absent", strict=1) == [INVALID_IMAGE] * 2
    assert "absent does not exist" in gpu.log
