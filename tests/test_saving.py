"""Files that are being saved, or that cannot be read for a moment: what was read before stays in force."""

import contextlib
import errno
import os
import threading
import time

import pytest

from support.bench import let_files_settle, next_load
from support.elf import code_id
from support.errors import INVALID_IMAGE
from support.kernels import kernel, module
from support.programs import SHIM, cubinshim, preload, wait_until
from support.toolkit import ROOT, cubin, run

EXCLUDING = "templates:\n  - replacement: edit.cubin\n    code: 0123456789abcdef\n"


def scaled(factor):
    """All have one size and layout, so any mixture of two is a sound cubin."""
    return cubin(kernel(f"out[i] = in[i] * {factor}.5f + {factor}.25f;"))


def halves(old, new):
    old, new = old.read_bytes(), new.read_bytes()
    cut = max(at for at in range(len(new)) if new[at] != old[at])
    assert new[:cut] + old[cut:] not in (old, new)
    return new[:cut], new[cut:]


@pytest.fixture
def original():
    return code_id(cubin(module()))


@pytest.fixture(scope="session")
def faults_library(tmp_path_factory):
    library = tmp_path_factory.mktemp("faults") / "file_faults.so"
    run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", ROOT / "tests/clients/file_faults.c", "-o", library)
    return library


@pytest.fixture
def faults(bench, faults_library):
    """`faults.variables` are for the program, and `with faults(call, error, ending)` makes that call fail."""

    @contextlib.contextmanager
    def failing(call, error, ending):
        (bench.directory / "fault").symlink_to(f"{call} {error} {ending}")
        yield
        (bench.directory / "fault").unlink()

    failing.variables = {"LD_PRELOAD": preload(SHIM, faults_library), "FILE_FAULT": bench.directory / "fault"}
    return failing


@pytest.mark.parametrize("mode", ["r+b", "wb"])
def test_a_load_gives_up_on_a_writer_that_pauses(bench, mode):
    path, (first, second) = bench.patch(scaled(3)), halves(scaled(3), scaled(5))
    client = bench.start(strict=1)
    assert next_load(client) == code_id(scaled(3))
    with path.open(mode, buffering=0) as file:
        file.write(first)
        assert next_load(client) == next_load(client) == code_id(scaled(3))
        file.write(second)
    assert next_load(client) == code_id(scaled(5))
    assert client.log().count("edit.cubin: it is still being written; until it can be read, it stays as it was") == 1


def test_a_load_waits_for_a_writer(bench):
    client = bench.start()
    with (bench.patches / "edit.cubin").open("wb") as file:
        file.write(scaled(3).read_bytes())
        closer = threading.Timer(0.05, file.close)
        closer.start()
        assert next_load(client) == code_id(scaled(3))
        closer.join()


def test_a_new_file_that_stays_open_fails_a_strict_load_and_a_check(bench):
    with bench.patch(scaled(3)).open("ab"):
        assert bench.load(cubin(module()), strict=1).result == INVALID_IMAGE
        assert "still being written" in cubinshim("check", cubin(module()), "--dir", bench.patches, status=1).stdout


def test_no_mixture_is_swapped_in(bench):
    path, (first, second) = bench.patch(scaled(3)), halves(scaled(3), scaled(5))
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    with path.open("r+b", buffering=0) as file:
        file.write(first)
        client.wait_for("still being written")
        assert client.launch(function).launch == code_id(scaled(3))
        file.write(second)
    wait_until(lambda: client.launch(function).launch == code_id(scaled(5)), client.log)
    assert {call.launch for call in bench.calls("launch")} == {code_id(scaled(3)), code_id(scaled(5))}


@pytest.mark.parametrize("moved_away", [False, True])
def test_pins_hold_while_the_configuration_is_saved(bench, original, moved_away):
    bench.patch(scaled(3))
    path = bench.configure(EXCLUDING)
    client = bench.start()
    assert next_load(client) == original
    if moved_away:
        path.rename(bench.patches / "cubinshim.yaml~")

    def save():
        time.sleep(0.05 * moved_away)
        with path.open("w") as file:
            time.sleep(0.2)
            file.write(EXCLUDING)

    writer = threading.Thread(target=save)
    writer.start()
    while writer.is_alive():
        assert next_load(client) == original
    path.unlink()
    assert next_load(client) == code_id(scaled(3))


@pytest.mark.plain
@pytest.mark.parametrize("in_place", [False, True])
def test_without_leases_a_file_must_rest(bench, faults, in_place):
    """Its time stamp shows how long it had rested when the load was done."""
    client = bench.start(**faults.variables)
    if in_place:
        bench.patch(scaled(3))
    with faults("lease", errno.EACCES, ""):
        next_load(client)
        path = bench.patches / "edit.cubin"
        path.write_bytes(scaled(5).read_bytes()[: None if in_place else 2000])
        assert next_load(client) == code_id(scaled(5) if in_place else cubin(module()))
        assert time.time() - path.stat().st_ctime >= 0.1 and ("cut short" in client.log()) != in_place


@pytest.mark.plain
def test_a_writer_that_meets_our_lease_raises_no_signal(bench, faults):
    bench.patch(scaled(3))
    with faults("break", 0, "edit.cubin"):
        loaded = bench.load(cubin(module()), **faults.variables)
    assert "broke a lease" in loaded.log and code_id(loaded.image) == code_id(scaled(3))


PASSING = [
    ("opendir", errno.EMFILE, "patches"),
    ("stat", errno.ESTALE, "patches"),
    ("open", errno.ENFILE, "edit.cubin"),
    ("read", errno.EIO, "edit.cubin"),
    ("open", errno.EINTR, "cubinshim.yaml"),
    ("read", errno.ENOMEM, "cubinshim.yaml"),
    ("open", errno.EMFILE, "reference"),
    ("read", errno.EIO, "reference"),
]


def pin_to_a_reference(bench):
    bench.patch(cubin(module()), "reference")
    bench.configure("templates: [{replacement: edit.cubin, cubin: reference}]")
    bench.patch(scaled(3))


@pytest.mark.plain
@pytest.mark.parametrize("call, error, ending", PASSING)
def test_a_passing_error_changes_nothing(bench, faults, call, error, ending):
    pin_to_a_reference(bench)
    client = bench.start(strict=1, **faults.variables)
    assert next_load(client) == code_id(scaled(3))
    with faults(call, error, ending):
        pin_to_a_reference(bench)
        assert next_load(client) == next_load(client) == code_id(scaled(3))
    assert client.log().count(f"{os.strerror(error)}; until it can be read, it stays as it was") == 1
    bench.patch(scaled(5))
    assert next_load(client) == code_id(scaled(5))


@pytest.mark.plain
@pytest.mark.parametrize("strict", [0, 1])
@pytest.mark.parametrize("call, error, ending", [*PASSING, ("dlopen", 0, "libelf.so.1")])
def test_a_passing_error_at_the_first_load(bench, faults, call, error, ending, strict):
    pin_to_a_reference(bench)
    let_files_settle()
    with faults(call, error, ending):
        client = bench.start(strict=strict, **faults.variables)
        assert client.ask("load", path=cubin(module())).result == INVALID_IMAGE * strict
    assert client.log().count(os.strerror(error) if error else "libelf is needed") == 1
    assert next_load(client) == code_id(scaled(3))
