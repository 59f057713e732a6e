"""Whose files and variables the shim trusts."""

import os
import shutil
import subprocess
import tempfile

import pytest

from support.bench import code_of, let_files_settle, next_load
from support.elf import code_id
from support.kernels import kernel, module
from support.programs import PROGRAMS, SHIM
from support.toolkit import ROOT, cubin, run, tool

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
NOBODY = 65534


@as_root
@pytest.mark.parametrize(
    "owner, mode, directory_owner, directory_mode, trusted",
    [
        (0, 0o644, NOBODY, 0o1777, True),
        (0, 0o666, 0, 0o755, False),
        (NOBODY, 0o644, NOBODY, 0o755, True),
        (NOBODY, 0o644, 0, 0o755, False),
        (NOBODY, 0o644, NOBODY, 0o1777, False),
        (NOBODY, 0o646, NOBODY, 0o755, False),
    ],
)
@pytest.mark.parametrize("subject", ["edit.cubin", "cubinshim.yaml"])
def test_owners_and_modes_decide(bench, subject, owner, mode, directory_owner, directory_mode, trusted):
    bench.patch(cubin(kernel("longer")))
    bench.configure("log: info")
    for path, user, bits in [(bench.patches / subject, owner, mode), (bench.patches, directory_owner, directory_mode)]:
        os.chown(path, user, -1)
        path.chmod(bits)
    loaded = bench.load(cubin(module()))
    assert code_id(loaded.image) == code_of("longer" if trusted else "original")
    assert ("not trusted" in loaded.log) != trusted


@as_root
@pytest.mark.parametrize("subject", ["edit.cubin", "cubinshim.yaml"])
def test_trust_follows_the_directory(bench, tmp_path, subject):
    """The configuration lies apart, so that no change in the replacements' directory gives its own away."""
    (tmp_path / "apart").mkdir()
    files = {"edit.cubin": bench.patch(cubin(kernel("longer"))), "cubinshim.yaml": tmp_path / "apart/cubinshim.yaml"}
    files["cubinshim.yaml"].write_text("log: info")
    directory = files[subject].parent
    for path in (files[subject], directory):
        os.chown(path, NOBODY, -1)
    let_files_settle()
    client = bench.start(config=files["cubinshim.yaml"])
    for owner, mode, trusted in [(NOBODY, 0o755, 1), (NOBODY, 0o777, 0), (NOBODY, 0o755, 1), (0, 0o755, 0)]:
        os.chown(directory, owner, -1)
        directory.chmod(mode)
        assert next_load(client) == code_of("longer" if trusted else "original")
    assert "not trusted" in client.log()


@as_root
@pytest.mark.plain
def test_a_setuid_program_ignores_our_variables():
    """It is linked with the shim, since the loader would ignore LD_PRELOAD by itself."""
    with tempfile.TemporaryDirectory() as scratch:
        os.chmod(scratch, 0o755)
        for source in (SHIM, PROGRAMS / "driver/libcuda.so.1", cubin(module())):
            shutil.copy(source, scratch)
        os.mkdir(f"{scratch}/patches")
        shutil.copy(cubin(kernel("longer")), f"{scratch}/patches")
        run(
            "cc",
            "-D_GNU_SOURCE",
            f"-I{tool('nvcc').parents[1]}/include",
            ROOT / "tests/clients/hosts.c",
            ROOT / "tests/clients/routes.c",
            "-Wl,--no-as-needed",
            f"{scratch}/libcubinshim.so",
            f"-Wl,-rpath,{scratch}",
            "-o",
            f"{scratch}/host",
        )
        os.chown(f"{scratch}/host", NOBODY, -1)
        said = []
        for mode in (0o755, 0o4755):
            os.chmod(f"{scratch}/host", mode)
            done = subprocess.run(
                [f"{scratch}/host", "once", f"{scratch}/module.cubin"],
                env={"CUBINSHIM_DIR": f"{scratch}/patches"},
                capture_output=True,
                text=True,
                check=True,
            )
            said.append(done.stderr)
    assert "work replaced" in said[0] and said[1] == ""
