"""Seeded properties of splicing, and compilers and sizes that the tables elsewhere lack."""

import ctypes
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.elf import Elf, code_id
from support.kernels import BODIES, kernel, module
from support.oracle import assert_same, disassembly
from support.programs import cubinshim
from support.toolkit import TOOLS, assemble, cubin, libraries, run

bodies = st.sampled_from(sorted(BODIES))
architectures = st.sampled_from(["sm_90", "sm_121"])


def spliced(scratch, target, arch, *edits):
    """`target` is module(). A body must go in unless it is there already."""
    bodies_now = {"work": "original", "after": "shared memory"}
    for name, body in edits:
        output = Path(tempfile.mkdtemp(dir=scratch)) / "out.cubin"
        done = cubinshim("splice", target, cubin(kernel(body, name), arch), "-o", output, status=None)
        is_edit = bodies_now[name] != body
        assert done.returncode == (not is_edit) and (is_edit or "no difference" in done.stderr), done.stderr
        target, bodies_now[name] = output if is_edit else target, body
        assert code_id(target, name) == code_id(cubin(kernel(body, name), arch), name)
    return target


@given(architectures, st.lists(bodies, min_size=1, max_size=4))
def test_splice_and_restore_is_the_identity(tmp_path, arch, edits):
    original = cubin(module(), arch)
    assert_same(spliced(tmp_path, original, arch, *(("work", body) for body in [*edits, "original"])), original)


@given(architectures, bodies, st.sampled_from(["shorter", "jump table", "float division"]))
def test_independent_splices_commute(tmp_path, arch, first, second):
    original, edits = cubin(module(), arch), [("work", first), ("after", second)]
    assert_same(spliced(tmp_path, original, arch, *edits), spliced(tmp_path, original, arch, *edits[::-1]))


@given(architectures, st.lists(bodies, max_size=3))
def test_read_and_write_is_the_identity(tmp_path, arch, edits):
    path, scratch = (
        spliced(tmp_path, cubin(module(), arch), arch, *(("work", body) for body in edits)),
        Path(tempfile.mkdtemp(dir=tmp_path)),
    )
    cubinshim("unpack", path, "-o", scratch / "files")
    cubinshim("pack", scratch / "files", "-o", scratch / "again")
    assert (scratch / "again").read_bytes() == path.read_bytes()


@given(architectures, st.lists(bodies, max_size=3), st.sampled_from(["before", "work", "after"]))
def test_the_name_scan_agrees_with_the_symbol_table(tmp_path, arch, edits, name):
    """With -f, only the scan decides whether a cubin is read."""
    path = spliced(tmp_path, cubin(module(), arch), arch, *(("work", body) for body in edits))
    assert f", {Elf(path).symbol(name).size} bytes," in cubinshim("inspect", path, "-f", name).stdout


def many_kernels(count, value):
    entry = ".visible .entry k{}(.param .u64 out) {{ .reg .u64 at; ld.param.u64 at, [out]; st.global.u32 [at], {}; ret; }}\n"
    return ".version 9.0\n.target sm_75\n.address_size 64\n" + "".join(entry.format(i, value) for i in count)


@pytest.mark.plain
def test_extended_section_numbering(splice):
    target, edit = assemble(many_kernels(range(13200), 1), "sm_121"), assemble(many_kernels([7], 2), "sm_121")
    result = splice(target, edit)
    assert len(Elf(result).sections) > 0xFF00 and code_id(result, "k7") == code_id(edit, "k7")
    for name, expected in [("k7", edit), ("k13199", target), ("k0", target)]:
        assert run("cuobjdump", "-sass", "-fun", name, result) == run("cuobjdump", "-sass", "-fun", name, expected)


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
        run(TOOLS / "venv/bin/python", tmp_path / f"{name}.py", tmp_path / name)
    assert (
        disassembly(splice(tmp_path / "a", tmp_path / "b"))
        == disassembly(tmp_path / "b")
        != disassembly(tmp_path / "a")
    )
