"""doctor against the driver, over every module of PyTorch, llama.cpp and vLLM. `pytest -s` shows the counts."""

import json
import os
import subprocess
import sysconfig
import zipfile
from pathlib import Path

import pytest
from loader_verdicts import compare, doctor_verdicts

from support.programs import BUILD, clean_environment
from support.simulator import CHIPS
from support.toolkit import TOOLS

PACKAGES = Path(sysconfig.get_path("purelib"))
# All of their PTX would take hours to compile.
PTX_MIB = os.environ.get("CUBINSHIM_TEST_PTX", "4")

pytestmark = pytest.mark.chips(*CHIPS)


def examine(gpu, *paths):
    """With --driver, doctor does not ask the driver. Triton's ptxas is new enough for all of this PTX."""
    gpu.needs_simulator()
    (gpu.directory / "ptxas").symlink_to(PACKAGES / "triton/backends/nvidia/bin/ptxas-blackwell")
    flags = ["--arch", gpu.arch, "--driver", "13.2", "--ptx", PTX_MIB, "--json"]
    variables = clean_environment() | {
        "PATH": str(gpu.directory),
        "LD_LIBRARY_PATH": str(PACKAGES / "nvidia/cu13/lib"),
    }
    done = subprocess.run([BUILD / "cubinshim", "doctor", *paths, *flags], env=variables, capture_output=True)
    report = json.loads(done.stdout)
    assert not [finding["text"] for finding in report["findings"] if finding["severity"] == "problem"]
    assert done.returncode == 0
    return doctor_verdicts(report)


def judge(gpu, name, files):
    counts = compare(gpu, files)
    print(f"\n{name} as {gpu.arch}: {counts.total()} modules agree: {dict(sorted(counts.items()))}")
    assert counts.total() > 100


def libraries_in(verdicts, *directories):
    found = {Path(path).resolve(): offsets for path, offsets in verdicts.items()}
    paths = {path.resolve() for directory in directories for path in directory.rglob("*.so*") if path.is_file()}
    return {path: found.get(path, {}) for path in sorted(paths)}


def test_pytorch(gpu):
    directories = PACKAGES / "torch", PACKAGES / "nvidia", PACKAGES / "triton"
    judge(gpu, "PyTorch", libraries_in(examine(gpu, *directories), *directories))


def test_llama_cpp(gpu):
    judge(gpu, "llama.cpp", libraries_in(examine(gpu, TOOLS / "llama.cpp/bin/llama-cli"), TOOLS / "llama.cpp/lib"))


def test_the_wheel_of_vllm(gpu):
    gpu.needs_simulator()
    wheel = max((TOOLS / "vllm").glob("vllm-*.whl"))
    verdicts = examine(gpu, wheel)
    with zipfile.ZipFile(wheel) as archive:
        names = [name for name in archive.namelist() if name.endswith(".so")]
        files = {Path(archive.extract(name, gpu.directory)): verdicts.get(name, {}) for name in names}
    try:
        judge(gpu, "vLLM", files)
    finally:
        for path in files:
            path.unlink()
