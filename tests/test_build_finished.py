"""build takes compiled code too. For Triton's, build, splice and check read its launch from the files beside it."""

import json
import shutil
import sys

import pytest

from support.kernels import kernel, module
from support.oracle import assert_same
from support.programs import cubinshim
from support.toolkit import cached, cubin, fatbin, run

pytestmark = pytest.mark.plain


def pin(directory, source, target, *flags, status=0):
    """No compiler is needed."""
    words = ["--nvcc", "/absent", "-o", "patches/built.cubin"]
    return cubinshim("build", source, "--against", target, *words, *flags, cwd=directory, status=status)


def test_a_cubin_is_checked_and_pinned(bench):
    pin(bench.directory, cubin(kernel("longer")), cubin(module()))
    assert_same(bench.load(cubin(module())).image, cubin(module("longer")))
    assert "work replaced" not in bench.load(cubin(module("barriers"))).log

    pin(bench.directory, "patches/built.cubin", cubin(module("barriers")))
    assert_same(bench.load(cubin(module("barriers"))).image, cubin(module("longer")))


def test_a_fatbin_serves_the_architectures_that_it_has(tmp_path):
    done = pin(tmp_path, cubin(kernel("longer"), "sm_90"), fatbin(module(), ["sm_90", "sm_120"]))
    assert "work replaced (sm_90)" in done.stdout and "sm_120: left out" in done.stderr
    assert (
        pin(
            tmp_path, fatbin(kernel("longer"), ["sm_90", "sm_120"]), fatbin(module(), ["sm_90", "sm_120"])
        ).stdout.count("replaced")
        == 2
    )


def test_what_does_not_fit_is_refused_in_a_line(tmp_path):
    target = cubin(module())
    (tmp_path / "cut.cubin").write_bytes(target.read_bytes()[:300])
    (tmp_path / "wide.cu").write_bytes(kernel("longer").encode("utf-16"))
    for source, flags, status, cause in [
        (cubin(kernel("shorter", "work", "float *out")), [], 1, "parameter"),
        (cubin(kernel("longer")), ["--original", cubin(module("barriers"))], 1, "is not the code"),
        (cubin(kernel("longer", "mine")), ["--as", "work"], 1, "cannot rename"),
        ("cut.cubin", [], 2, "cut.cubin"),
        ("wide.cu", [], 2, "NUL"),
    ]:
        (line,) = pin(tmp_path, source, target, *flags, status=status).stderr.splitlines()
        assert cause in line


TRITON = """
import os, shutil, sys, triton, triton.language as tl
from triton.backends.compiler import GPUTarget

@triton.jit
def sums(rows, out, TILE: tl.constexpr, GAIN: tl.constexpr, BOTH: tl.constexpr):
    values = tl.load(rows + tl.program_id(0) * TILE + tl.arange(0, TILE))
    total = tl.sum(tl.sort(values) if BOTH else values)
    tl.store(out + tl.program_id(0), total * GAIN)

def store(name, rows="*fp32", hints=None, warps=4, **changes):
    constants = dict(TILE=256, GAIN=2.0, BOTH=0) | changes
    signature = {"rows": rows, "out": "*fp32"} | dict.fromkeys(constants, "constexpr")
    made = triton.compile(triton.compiler.ASTSource(sums, signature, constants, hints), target=GPUTarget("cuda", 90, 32), options={"num_warps": warps})
    shutil.copytree(os.path.dirname(made.metadata_group["sums.cubin"]), f"{sys.argv[1]}/{name}")

store("old")
store("same", GAIN=3.0)
store("tiled", TILE=128)
store("hungry", BOTH=1)
store("wide", warps=8)
store("integers", rows="*i32")
store("aligned", hints={(0,): [["tt.divisibility", 16]]})
"""


@pytest.fixture(scope="module")
def cache():
    def make(path):
        (path.parent / "sums.py").write_text(TRITON)
        run("env", f"TRITON_HOME={path.parent}", sys.executable, path.parent / "sums.py", path)

    return cached("triton", TRITON, make)


@pytest.mark.parametrize("route", ["build", "build against a copy", "splice", "check"])
def test_every_route_reads_tritons_files(cache, tmp_path, route):
    def take(edit, status):
        old, new = cache / "old/sums.cubin", cache / edit / "sums.cubin"
        if route == "splice":
            return cubinshim("splice", old, new, "-o", tmp_path / "out.cubin", status=status).stderr
        if route != "check":
            return pin(tmp_path, new, old if route == "build" else shutil.copy(old, tmp_path), status=status).stderr
        shutil.copytree(new.parent, tmp_path / edit, ignore=shutil.ignore_patterns("*.ptx"))
        (tmp_path / edit / "cubinshim.yaml").write_text("templates: [{replacement: sums.cubin, code: any}]")
        done = cubinshim("check", old, "--dir", tmp_path / edit, status=status)
        return done.stdout + done.stderr

    assert "warning" not in take("same", 0)
    assert "block sizes and offsets are 128, and the program's are 256" in take("tiled", 0)
    if not route.startswith("build"):
        assert "bytes of dynamic shared memory" in take("hungry", 1)


def test_build_takes_the_shape_from_tritons_files(cache, tmp_path):
    def take(edit, *flags, status=0):
        done = pin(tmp_path, cache / edit / "sums.cubin", cache / "old/sums.cubin", *flags, status=status)
        return done.stdout + done.stderr

    def shared(edit):
        return json.loads((cache / edit / "sums.json").read_text())["shared"]

    assert "redirected" not in take("same")
    assert f"with shared {shared('hungry')}\n" in take("hungry")
    assert f"with block 256, shared {shared('wide')}\n" in take("wide")
    assert "with block 256, shared 9000" in take("wide", "--shared", "9000")
    assert "its `shared` is 1" in take("wide", "--shared", "1", status=1)
    assert "requires a block of 256,1,1" in take("wide", "--block", "128", status=1)
    assert "--grid" in take("tiled") and "warning" not in take("tiled", "--grid", "x2")


def test_a_shared_size_that_cannot_be_checked_is_refused(cache, tmp_path):
    shutil.copytree(cache / "same", tmp_path / "apart/cache/same")
    shutil.copy(cache / "old/sums.cubin", tmp_path / "dumped.cubin")
    assert "--original" in pin(tmp_path, "apart/cache/same/sums.cubin", "dumped.cubin", status=1).stderr
    pin(tmp_path, "apart/cache/same/sums.cubin", "dumped.cubin", "--original", cache / "old/sums.cubin")


def test_another_specialisation_is_refused_unless_it_assumes_less(cache, tmp_path):
    def take(edit, target, status):
        return pin(tmp_path, cache / edit / "sums.cubin", cache / target / "sums.cubin", status=status).stderr

    assert "takes rows as !tt.ptr<i32>, but the program passes !tt.ptr<f32>" in take("integers", "old", 1)
    assert "rows being a multiple of 16" in take("aligned", "old", 1)
    assert "warning" not in take("same", "aligned", 0)

    renamed = shutil.copytree(cache / "same", tmp_path / "renamed") / "sums.ttir"
    renamed.write_text(renamed.read_text().replace("%rows", "%columns"))
    assert "takes columns where the program passes rows" in take(renamed.parent, "old", 0)


def test_a_dumped_kernel_is_found_in_inductors_cache(cache, tmp_path):
    for edit in ("old", "hungry"):
        shutil.copytree(cache / edit, tmp_path / edit / "triton/0/KEY")
    shutil.copy(cache / "old/sums.cubin", tmp_path / "dumped.cubin")
    assert "with shared" in pin(tmp_path, "hungry/triton/0/KEY/sums.cubin", "dumped.cubin").stdout
