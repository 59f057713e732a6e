"""Runs the product and the test programs, from the build that CUBINSHIM_TEST_BUILD names."""

import contextlib
import fcntl
import json
import os
import struct
import subprocess
import termios
import time

from support import toolkit

BUILD = toolkit.ROOT / os.environ.get("CUBINSHIM_TEST_BUILD", "build")
EMULATOR = os.environ.get("CUBINSHIM_TEST_EMULATOR")
SANITIZER = os.environ.get("CUBINSHIM_TEST_SANITIZER")  # its runtime, which must be preloaded first
SHIM = BUILD / "libcubinshim.so"
PROGRAMS = BUILD / "tests"
PATIENCE = int(os.environ.get("CUBINSHIM_TEST_PATIENCE", "120"))  # seconds until a hang counts as one


def clean_environment():
    environment = {
        key: value for key, value in os.environ.items() if not key.startswith(("CUBINSHIM_", "LD_", "CUDA_MODULE"))
    }
    if "CUBINSHIM_TEST_LIBRARY_PATH" in os.environ:  # the GPU kit's libelf
        environment["LD_LIBRARY_PATH"] = os.environ["CUBINSHIM_TEST_LIBRARY_PATH"]
    return environment | {
        "PATH": toolkit.SEARCH_PATH,
        "XDG_CONFIG_HOME": "/nonexistent",
        "XDG_CACHE_HOME": str(BUILD / "cache"),
    }


def command_line(words, variables):
    """The loader's variables are for the emulated program, and not for the emulator."""
    words, variables = list(map(str, words)), {key: str(value) for key, value in variables.items()}
    if EMULATOR:
        guest = [f"-E={key}={variables.pop(key)}" for key in ("LD_PRELOAD", "LD_LIBRARY_PATH") if key in variables]
        words = [EMULATOR, *(part for option in guest for part in option.split("=", 1)), *words]
    return words, clean_environment() | variables


def execute(*words, env=None, **options):
    words, environment = command_line(words, env or {})
    done = subprocess.run(
        words, env=environment, capture_output=True, text=True, errors="replace", timeout=PATIENCE * 5, **options
    )
    assert "Sanitizer" not in done.stderr and "runtime error" not in done.stderr, done.stderr
    return done


def cubinshim_on_a_terminal(columns, *arguments):
    """The lines of its stdout."""
    reader, terminal = os.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, columns, 0, 0))
    words, environment = command_line([BUILD / "cubinshim", *arguments], {"NO_COLOR": 1})
    shown = b""
    with subprocess.Popen(words, env=environment, stdout=terminal) as process, open(reader, "rb", 0) as screen:
        os.close(terminal)
        with contextlib.suppress(OSError):  # how a terminal says that its other end is closed
            while more := screen.read(4096):
                shown += more
    assert process.returncode == 0
    return shown.decode().splitlines()


def cubinshim(*arguments, status=0, **options):
    done = execute(BUILD / "cubinshim", *arguments, **options)
    assert status is None or done.returncode == status, f"exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def report(*event_files):
    return json.loads(cubinshim("report", "--json", *event_files).stdout)


def inspect(*arguments):
    return json.loads(cubinshim("inspect", "--json", *arguments).stdout)


def functions_in(path):
    """What `inspect` says of each function of a file with one cubin."""
    (cubin,) = inspect(path)["cubins"]
    return cubin["functions"]


def json_lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def write_files(directory, texts):
    for name, text in texts.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def preload(*libraries):
    return ":".join(map(str, filter(None, [SANITIZER, *libraries])))


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"it never happened\n{explain()}"
        time.sleep(0.005)
    return result
