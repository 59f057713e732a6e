"""What every command does as a Unix tool, and `run`."""

import os
import pty
import re
import signal
import subprocess

import pytest

from support.kernels import kernel, module
from support.programs import BUILD, PROGRAMS, SHIM, cubinshim
from support.toolkit import cubin, libraries

COMMANDS = [
    "try",
    "run",
    "build",
    "replay",
    "splice",
    "inspect",
    "diff",
    "extract",
    "check",
    "report",
    "doctor",
    "unpack",
    "pack",
    "fix-symbols",
]


@pytest.mark.parametrize("command", COMMANDS)
def test_each_command_has_help_with_examples(command):
    assert f"\n  {command} " in cubinshim("--help").stdout
    assert "Examples:\n  cubinshim " in cubinshim(command, "--help").stdout
    done = cubinshim(command, "--no-such-option", status=2)
    assert not done.stdout and "--no-such-option" in done.stderr


def test_the_list_above_has_every_command():
    assert re.findall(r"^  (\S+)  +[A-Z]", cubinshim("--help").stdout, re.MULTILINE) == COMMANDS


def test_version():
    assert re.fullmatch(r"cubinshim \d+\.\d+\.\d+\n", cubinshim("--version").stdout)


def test_mistakes_get_a_suggestion():
    assert "did you mean inspect?" in cubinshim("insepct", status=2).stderr
    assert "did you mean before?" in cubinshim("inspect", cubin(module()), "-f", "befor", status=None).stderr


@pytest.mark.plain
def test_a_closed_pipe_is_a_quiet_end():
    with subprocess.Popen(
        [BUILD / "cubinshim", "inspect", libraries()["libcurand"]], stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as process:
        process.stdout.readline()
        process.stdout.close()
        assert process.stderr.read() == b""


@pytest.mark.plain
@pytest.mark.parametrize("environment, coloured", [({}, True), ({"NO_COLOR": "1"}, False)])
def test_colour_is_for_terminals(environment, coloured):
    arguments = ["diff", cubin(module()), cubin(module("shorter"))]
    assert "\x1b" not in cubinshim(*arguments, status=1).stdout
    reader, terminal = pty.openpty()
    subprocess.run(
        [BUILD / "cubinshim", *arguments],
        stdout=terminal,
        env={"TERM": "xterm", "PATH": os.environ["PATH"], **environment},
    )
    assert (b"\x1b[" in os.read(reader, 4096)) == coloured


@pytest.mark.plain
def test_tools_run_under_a_parent_that_ignores_its_children(tmp_path):
    (tmp_path / "edit.cu").write_text(kernel("longer"))
    build = ["build", tmp_path / "edit.cu", "--against", cubin(module()), "-o", tmp_path / "out"]
    cubinshim(*build, preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN))
    assert (tmp_path / "out").exists()


@pytest.mark.plain
def test_run_keeps_the_preload_and_adds_itself_once():
    other, show = PROGRAMS / "wraps_libc.so", ["sh", "-c", "echo $LD_PRELOAD $CUBINSHIM_AB"]
    preload, ab = cubinshim(
        "run", "--ab", "--", BUILD / "cubinshim", "run", "--", *show, env={"LD_PRELOAD": other}
    ).stdout.split()
    assert sorted(preload.split(":")) == sorted([str(SHIM), str(other)]) and ab in ("1", "true")


@pytest.mark.plain
def test_run_gives_the_programs_own_end():
    cubinshim("run", "--", "sh", "-c", "exit 42", status=42)
    cubinshim("run", "--", "sh", "-c", "kill -TERM $$", status=-signal.SIGTERM)
    assert "no-such-program" in cubinshim("run", "--", "no-such-program", status=127).stderr
    assert "absent" in cubinshim("run", "--patch", "absent", "--", "true", status=2).stderr
    assert "absent: No such" in cubinshim("run", "--strict", "--dir", "absent", "--", "true", status=2).stderr
    cubinshim("run", "--dir", "absent", "--", "true")


@pytest.mark.plain
def test_run_with_one_patch(bench):
    script = f"new_context\nload path={cubin(module())}\n"
    patch = bench.patch(cubin(kernel("longer")))
    bench.patch(cubin(kernel("shorter")), "ignored.cubin")
    done = cubinshim(
        "run",
        "--patch",
        patch,
        "--",
        PROGRAMS / "client",
        "dlsym",
        input=script,
        env={"LD_LIBRARY_PATH": PROGRAMS / "driver"},
    )
    assert "edit.cubin: work replaced" in done.stderr and "ignored" not in done.stderr
