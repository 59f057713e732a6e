"""Only this suite runs kernels. A rehearsal compiles all of it, and runs what it can on the test driver."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from support.programs import PROGRAMS, SHIM
from support.toolkit import SEARCH_PATH, libraries

REHEARSAL = "CUBINSHIM_GPU_REHEARSAL" in os.environ
SCENARIOS = Path(__file__).with_name("scenarios.py")


class Gpu:
    def __init__(self, directory, device):
        self.directory, self.patches, self.sm, self.arch = (
            directory,
            directory / "patches",
            device["sm"],
            f"sm_{device['sm']}",
        )
        self.patches.mkdir()

    def patch(self, path):
        (self.patches / "edit.cubin").write_bytes(path.read_bytes())

    def run(self, *command, shim=True, **settings):
        """Gives the JSON on the program's last line. Lower-case settings are the shim's."""
        variables = {
            f"CUBINSHIM_{key.upper()}" if key.islower() else key: str(value) for key, value in settings.items()
        }
        variables |= {"LD_PRELOAD": str(SHIM), "CUBINSHIM_DIR": str(self.patches)} if shim else {}
        done = subprocess.run(
            list(map(str, command)),
            env=environment() | variables,
            cwd=self.directory,
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0 and "violation" not in done.stderr, done.stderr
        self.log, self.output = done.stderr, done.stdout
        return json.loads(done.stdout.splitlines()[-1])

    def scenario(self, *arguments, **settings):
        return self.run(sys.executable, SCENARIOS, *arguments, **settings)

    def needs_real_results(self):
        if REHEARSAL:
            pytest.skip("rehearsed up to where a kernel must really run")


def environment():
    simulated = (
        {"LD_LIBRARY_PATH": str(PROGRAMS / "driver"), "TEST_DRIVER_NVJITLINK": str(libraries()["libnvJitLink"])}
        if REHEARSAL
        else {}
    )
    return os.environ | {"PATH": SEARCH_PATH} | simulated


@pytest.fixture(scope="session")
def device():
    done = subprocess.run([sys.executable, SCENARIOS, "device"], env=environment(), capture_output=True, text=True)
    if done.returncode and not REHEARSAL:
        pytest.skip(f"NO KERNEL RAN: there is no usable GPU ({done.stderr.splitlines()[-1]})")
    print(f"\nrunning on {done.stdout}")
    return json.loads(done.stdout)


@pytest.fixture
def gpu(tmp_path, device):
    return Gpu(tmp_path, device)
