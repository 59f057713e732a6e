"""Runs the product and the test programs, from the build that CUBINSHIM_TEST_BUILD names."""

import contextlib
import fcntl
import json
import os
import select
import shutil
import struct
import subprocess
import termios
import time
from types import SimpleNamespace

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


def preload(*libraries):
    return ":".join(map(str, filter(None, [SANITIZER, *libraries])))


def wait_until(condition, explain=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (result := condition()):
        assert time.monotonic() < deadline, f"it never happened\n{explain()}"
        time.sleep(0.005)
    return result


class Bench:
    """A directory of replacements, the test driver's record, and programs that run under the shim between them."""

    def __init__(self, directory):
        self.directory = directory
        self.patches = directory / "patches"
        self.record = directory / "driver"
        self.patches.mkdir()
        self.record.mkdir()
        self.clients = []

    def patch(self, source, name="edit.cubin"):
        draft = self.directory / "draft"
        draft.write_bytes(source if isinstance(source, bytes | bytearray) else source.read_bytes())
        return draft.rename(self.patches / name)

    def configure(self, text):
        return self.patch(text.encode(), "cubinshim.yaml")

    def variables(self, settings):
        """Lower-case settings are the shim's, upper-case ones the driver's or anyone's. None unsets."""
        variables = {
            "LD_PRELOAD": preload(SHIM),
            "LD_LIBRARY_PATH": PROGRAMS / "driver",
            "CUBINSHIM_DIR": self.patches,
            "TEST_DRIVER_LOG": self.record,
        }
        variables |= {f"CUBINSHIM_{key.upper()}" if key.islower() else key: value for key, value in settings.items()}
        return {key: value for key, value in variables.items() if value is not None}

    def start(self, route="look-up-v2", **settings):
        self.clients.append(Client(self, route, settings))
        return self.clients[-1]

    def run(self, program, *arguments, **settings):
        done = execute(PROGRAMS / program, *arguments, env=self.variables(settings), cwd=self.directory)
        assert done.returncode == 0 and "violation" not in done.stderr, f"exit status {done.returncode}\n{done.stderr}"
        return done

    def load(self, image, call="cuModuleLoadData", **settings):
        """One load in a process of its own. Gives the answer, the image that the driver kept, and the messages."""
        shutil.rmtree(self.record)
        self.record.mkdir()
        client = self.start(**settings)
        answer = client.ask("load", call=call, path=image)
        log = client.finish()
        return SimpleNamespace(**vars(answer) | {"image": self.image() if answer.result == 0 else None, "log": log})

    def calls(self, having="call"):
        path = self.record / "calls.jsonl"
        text = path.read_text() if path.exists() else ""
        records = [json.loads(line) for line in text.split("\n")[:-1]]
        return [SimpleNamespace(**record) for record in records if having in record or record["call"] == having]

    def image(self, position=-1):
        return self.record / self.calls("image")[position].image

    def close(self):
        for client in self.clients:
            if client.process.returncode is None:
                client.finish()


class Client:
    """tests/clients/client.c, with a context on the first device."""

    def __init__(self, bench, route, settings):
        self.bench = bench
        self.errors = bench.directory / f"stderr-{len(bench.clients)}"
        words, environment = command_line(
            [PROGRAMS / ("client-linked" if route == "linked" else "client"), route], bench.variables(settings)
        )
        with self.errors.open("w") as errors:
            self.process = subprocess.Popen(
                words,
                env=environment,
                cwd=bench.directory,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                text=True,
            )
        self.context = self.ask("new_context").handle

    def ask(self, command, **words):
        print(command, *(f"{key}={value}" for key, value in words.items()), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"the program hangs:\n{self.log()}"
        line = self.process.stdout.readline()
        assert line, f"the program died:\n{self.log()}"
        answer = SimpleNamespace(**json.loads(line))
        assert answer.errno_kept
        return answer

    def do(self, command, **words):
        answer = self.ask(command, **words)
        assert answer.result == 0, f"{command} returned {answer.result}\n{self.log()}"
        return answer.handle

    def function(self, image, name="work"):
        self.module = self.do("load", path=image)
        return self.do("get_function", module=self.module, name=name)

    def kernel(self, image, name="work"):
        self.library = self.do(
            "load", call="cuLibraryLoadData", path=image, preserve=1, wrapper=int(image.suffix == ".fatbin")
        )
        return self.do("get_kernel", library=self.library, name=name)

    def launch(self, function, **words):
        """Gives the driver's record of it."""
        self.do("launch", function=function, **words)
        return self.bench.calls("launch")[-1]

    def log(self):
        return self.errors.read_text(errors="replace")

    def wait_for(self, text, times=1):
        wait_until(lambda: self.log().count(text) >= times or self.process.poll() is not None, self.log)
        assert self.log().count(text) >= times, self.log()

    def finish(self):
        self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0 and "violation" not in self.log() and "Sanitizer" not in self.log(), (
            self.log()
        )
        return self.log()
