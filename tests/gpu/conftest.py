"""This suite runs kernels through NVIDIA's driver: on the machine's GPU, or without one on the simulated GPU."""

import json
import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest

from support.programs import PATIENCE, SHIM, clean_environment, report
from support.simulator import read_launches, simulated

SCENARIOS = Path(__file__).with_name("scenarios.py")
USUAL_CHIPS = (90, 121)


def has_kernel_module():
    """The device node alone does not tell: it can exist with no module behind it."""
    try:
        os.close(os.open("/dev/nvidiactl", os.O_RDONLY))
    except OSError:
        return False
    return True


HARDWARE = "CUBINSHIM_TEST_HARDWARE" in os.environ or has_kernel_module()


class Gpu:
    def __init__(self, directory, sm):
        self.directory, self.patches, self.sm, self.arch = directory, directory / "patches", sm, f"sm_{sm}"
        self.simulated = not HARDWARE
        self.patches.mkdir()

    def patch(self, path):
        (self.patches / "edit.cubin").write_bytes(path.read_bytes())

    def attempt(self, *command, shim=True, execute=True, patience=PATIENCE * 3, **settings):
        """Gives the exit status. Lower-case settings are the shim's. Without `execute`, the simulated GPU runs nothing."""
        variables = environment() | {"CUDA_CACHE_PATH": self.directory / "compute-cache"}
        variables |= {"LD_PRELOAD": SHIM, "CUBINSHIM_DIR": self.patches} if shim else {}
        variables |= {f"CUBINSHIM_{key.upper()}" if key.islower() else key: value for key, value in settings.items()}
        if self.simulated:
            self.submitted = Path(tempfile.mkdtemp(prefix="submitted-", dir=self.directory))
            command = simulated(self.sm, *command, log=self.submitted, execute=execute)
        done = subprocess.run(
            list(map(str, command)),
            env={key: str(value) for key, value in variables.items() if value is not None},
            cwd=self.directory,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=patience,
        )
        self.log, self.output = done.stderr, done.stdout
        return done.returncode

    def start(self, *command, variables, **options):
        """Without the shim, for a test that talks to it."""
        words = simulated(self.sm, *command, log=self.directory / "submitted") if self.simulated else command
        return subprocess.Popen(list(map(str, words)), env=environment() | variables, cwd=self.directory, **options)

    def run(self, *command, **settings):
        """The program must succeed. Gives the JSON on its last line."""
        status = self.attempt(*command, **settings)
        assert status == 0, f"exit status {status}\n{self.output[-2000:]}{self.log}"
        return json.loads(self.output.splitlines()[-1])

    def scenario(self, *arguments, **settings):
        return self.run(sys.executable, SCENARIOS, *arguments, **settings)

    def report(self, events="events"):
        return report(self.directory / events)

    @property
    def launches(self):
        """What the last program submitted."""
        self.needs_simulator()
        return read_launches(self.submitted)

    def needs_hardware(self, reason):
        if self.simulated:
            pytest.skip(f"only a GPU can check {reason}")

    def needs_simulator(self):
        if not self.simulated:
            pytest.skip("only the simulated GPU shows what is submitted")


def environment():
    """A real GPU's driver may be found through LD_LIBRARY_PATH."""
    return clean_environment() | {key: value for key, value in os.environ.items() if key == "LD_LIBRARY_PATH"}


@cache
def real_device():
    done = subprocess.run([sys.executable, SCENARIOS, "device"], env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, f"the GPU cannot be used: exit status {done.returncode}\n{done.stderr}"
    print(f"\nrunning on {done.stdout}")
    return json.loads(done.stdout)


def pytest_configure(config):
    config.addinivalue_line("markers", "chips(*numbers): the simulated GPUs to run on, instead of sm_90 and sm_121")


def pytest_generate_tests(metafunc):
    if "gpu" in metafunc.fixturenames and not HARDWARE:
        marker = metafunc.definition.get_closest_marker("chips")
        metafunc.parametrize("gpu", marker.args if marker else USUAL_CHIPS, indirect=True, ids="sm_{}".format)


@pytest.fixture
def gpu(tmp_path, request):
    return Gpu(tmp_path, real_device()["sm"] if HARDWARE else request.param)
