"""Splices of what NVRTC and Triton compile."""

import ctypes
import sys

import pytest

from support.kernels import kernel, module
from support.oracle import assert_same, disassembly
from support.toolkit import libraries, run


def nvrtc(source, path):
    library, program, size = ctypes.CDLL(libraries()["libnvrtc"]), ctypes.c_void_p(), ctypes.c_size_t()
    ctypes.CDLL(libraries()["libnvrtc-builtins"])
    assert library.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"jit.cu", 0, None, None) == 0
    assert library.nvrtcCompileProgram(program, 1, (ctypes.c_char_p * 1)(b"-arch=sm_121")) == 0
    library.nvrtcGetCUBINSize(program, ctypes.byref(size))
    image = ctypes.create_string_buffer(size.value)
    library.nvrtcGetCUBIN(program, image)
    path.write_bytes(image.raw)
    return path


@pytest.mark.plain
def test_nvrtc(splice, tmp_path):
    result = splice(nvrtc(module(), tmp_path / "a"), nvrtc(kernel("jump table"), tmp_path / "b"))
    assert_same(result, nvrtc(module("jump table"), tmp_path / "c"))


TRITON = """
import sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def work(out, n):
    at = tl.arange(0, 256)
    value = tl.load(out + at)
    tl.store(out + at, BODY)

source = triton.compiler.ASTSource(work, {"out": "*fp32", "n": "i32"})
open(sys.argv[1], "wb").write(triton.compile(source, target=GPUTarget("cuda", SM, 32)).asm["cubin"])
"""


@pytest.mark.plain
@pytest.mark.parametrize("sm", ["90", "120"])
def test_triton(splice, tmp_path, monkeypatch, sm):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    for name, body in [("a", "value * 2"), ("b", "tl.exp(value) / n")]:
        (tmp_path / f"{name}.py").write_text(TRITON.replace("BODY", body).replace("SM", sm))
        run(sys.executable, tmp_path / f"{name}.py", tmp_path / name)
    assert (
        disassembly(splice(tmp_path / "a", tmp_path / "b"))
        == disassembly(tmp_path / "b")
        != disassembly(tmp_path / "a")
    )
