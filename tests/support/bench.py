"""Runs programs under the shim on the test driver, the stand-in for libcuda in tests/driver."""

import json
import select
import shutil
import subprocess
import time
from types import SimpleNamespace

from support.elf import code_id
from support.kernels import kernel, module
from support.programs import PATIENCE, PROGRAMS, SHIM, command_line, execute, preload, wait_until
from support.toolkit import cubin, real_driver

# Settings for the test driver with the PTX compiler of the real one.
WITH_PTX_COMPILER = {"LD_LIBRARY_PATH": f"{PROGRAMS / 'driver'}:{real_driver()}"}

# The settings for each way in which a replacement reaches a program.
MODES = {"at load": {}, "live": {"live": 1}, "ab": {"ab": 1}}


class Bench:
    """A directory of replacements, the test driver's record, and programs that run under the shim between them."""

    def __init__(self, directory):
        self.directory = directory
        self.patches = directory / "patches"
        self.driver_log = directory / "driver"
        self.patches.mkdir()
        self.driver_log.mkdir()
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
            "TEST_DRIVER_LOG": self.driver_log,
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
        shutil.rmtree(self.driver_log)
        self.driver_log.mkdir()
        client = self.start(**settings)
        answer = client.ask("load", call=call, path=image)
        log = client.finish()
        return SimpleNamespace(**vars(answer) | {"image": self.image() if answer.result == 0 else None, "log": log})

    def calls(self, having="call"):
        """What the driver was asked so far: the calls with that name, or those with such a field ("image", "launch")."""
        path = self.driver_log / "calls.jsonl"
        text = path.read_text() if path.exists() else ""
        records = [json.loads(line) for line in text.split("\n")[:-1]]
        return [SimpleNamespace(**record) for record in records if having in record or record["call"] == having]

    def image(self, position=-1):
        """The driver's copy of an image that it was given."""
        return self.driver_log / self.calls("image")[position].image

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
        """Gives the whole answer, whatever its result."""
        print(command, *(f"{key}={value}" for key, value in words.items()), file=self.process.stdin, flush=True)
        assert select.select([self.process.stdout], [], [], PATIENCE)[0], f"the program hangs:\n{self.log()}"
        line = self.process.stdout.readline()
        assert line, f"the program died:\n{self.log()}"
        answer = SimpleNamespace(**json.loads(line))
        assert answer.errno_kept
        return answer

    def do(self, command, **words):
        """The command must succeed. Gives the handle that it made."""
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
        """The program must end well, and must have broken none of the driver's rules. Gives its messages."""
        self.process.communicate(timeout=PATIENCE)
        assert self.process.returncode == 0 and "violation" not in self.log() and "Sanitizer" not in self.log(), (
            self.log()
        )
        return self.log()


def code_of(body):
    """The test driver's name for `work` with that body."""
    return code_id(cubin(kernel(body)))


def next_load(client):
    """Loads the usual module once more. Gives the name of the code that the driver received for `work`."""
    client.do("load", path=cubin(module()))
    return code_id(client.bench.image())


def running(client, function):
    """The names of the code that two launches run. Under A/B one of them is the original's."""
    client.launch(function, count=2)
    return {call.launch for call in client.bench.calls("launch")[-2:]}


def let_files_settle():
    """The shim reads a file again at each load for as long as it is too new for its time stamp to show a change."""
    time.sleep(0.03)
