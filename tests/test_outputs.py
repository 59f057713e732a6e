"""Which of its inputs a command may write over."""

import os
import shutil

from support.kernels import kernel, module
from support.programs import cubinshim
from support.toolkit import cubin


def assert_spared(path, scratch, *command):
    """Under its own name, another spelling, a symbolic link and a hard link."""
    before, soft, hard = path.read_bytes(), scratch / f"soft-{path.name}", scratch / f"hard-{path.name}"
    soft.symlink_to(path)
    os.link(path, hard)
    for output in [path, f"{path.parent}/../{path.parent.name}/{path.name}", soft, hard]:
        assert "would overwrite the input" in cubinshim(*command, "-o", output, status=2).stderr
        assert path.read_bytes() == before


def test_splice_spares_the_replacement(tmp_path):
    edit, link = shutil.copyfile(cubin(kernel("longer")), tmp_path / "edit.cubin"), tmp_path / "link.cubin"
    assert_spared(edit, tmp_path, "splice", cubin(module()), edit)
    link.symlink_to(edit)
    assert "would overwrite" in cubinshim("splice", cubin(module()), link, "-o", edit, status=2).stderr


def test_splice_and_fix_symbols_work_in_place(tmp_path):
    for command, *operands in [["splice", cubin(kernel("longer"))], ["fix-symbols"]]:
        target = shutil.copyfile(cubin(module()), tmp_path / "target.cubin")
        cubinshim(command, target, *operands, "-o", tmp_path / "apart.cubin")
        cubinshim(command, target, *operands, "-o", target)
        assert target.read_bytes() == (tmp_path / "apart.cubin").read_bytes() != cubin(module()).read_bytes()


def test_pack_spares_the_manifest_and_the_sections(tmp_path):
    parts = tmp_path / "parts"
    cubinshim("unpack", cubin(module()), "-o", parts)
    for path in [parts / "manifest.yaml", min(parts.glob("*.bin")), max(parts.glob("*.bin"))]:
        assert_spared(path, tmp_path, "pack", parts)

    (parts / "packed.cubin").write_text("an earlier result is no input")
    cubinshim("pack", parts, "-o", parts / "packed.cubin")
    assert (parts / "packed.cubin").read_bytes() == cubin(module()).read_bytes()


def test_build_spares_headers_and_the_files_of_its_target(tmp_path):
    (target := tmp_path / "target").mkdir()
    (header := tmp_path / "empty.h").write_text("// only a comment")
    (source := tmp_path / "edit.cu").write_text('#include "empty.h"\n' + kernel("longer"))
    original = shutil.copyfile(cubin(module()), target / "original.cubin")
    command, result = ("build", source, "--against", target), target / "result.cubin"
    for path in header, original:
        before = path.read_bytes()
        for flags in ("-o", path), ("-o", tmp_path / "apart.cubin", "--list-headers", path):
            assert "would overwrite the input" in cubinshim(*command, *flags, status=2).stderr
            assert path.read_bytes() == before
    for _ in range(2):
        cubinshim(*command, "-o", result)
