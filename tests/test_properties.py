"""Seeded properties of splicing."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from support.elf import Elf, code_id
from support.kernels import BODIES, kernel, module
from support.oracle import assert_same
from support.programs import cubinshim
from support.toolkit import cubin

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
    path = spliced(tmp_path, cubin(module(), arch), arch, *(("work", body) for body in edits))
    scratch = Path(tempfile.mkdtemp(dir=tmp_path))
    cubinshim("unpack", path, "-o", scratch / "files")
    cubinshim("pack", scratch / "files", "-o", scratch / "again")
    assert (scratch / "again").read_bytes() == path.read_bytes()


@given(architectures, st.lists(bodies, max_size=3), st.sampled_from(["before", "work", "after"]))
def test_the_name_scan_agrees_with_the_symbol_table(tmp_path, arch, edits, name):
    """With -f, only the scan decides whether a cubin is read."""
    path = spliced(tmp_path, cubin(module(), arch), arch, *(("work", body) for body in edits))
    assert f", {Elf(path).symbol(name).size} bytes," in cubinshim("inspect", path, "-f", name).stdout
