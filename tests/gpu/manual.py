"""Takes the commands out of the manual's pages, and runs them as a reader would."""

import os
import re
import shlex
import sys

from support.programs import BUILD, execute
from support.toolkit import ROOT, SEARCH_PATH

READERS_PATH = os.pathsep.join([str(BUILD), SEARCH_PATH])


def blocks(page, heading=None):
    """The fenced blocks of a page, or of one of its sections, as (language, text)."""
    text = (ROOT / "docs" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)


def assert_said(sample, log):
    """Each line of a page's sample starts a line of the log, but for its numbers, hashes and spacing."""

    def outline(line):
        return re.sub(r"\s+", " ", re.sub(r"\b[0-9a-f]{8,}\b|[0-9.]*[0-9]", "N", line)).strip()

    lines = [outline(line) for line in log.splitlines()]
    for line in sample.splitlines():
        assert any(each.startswith(outline(line)) for each in lines), f"{line}\nis not in\n{log}"


def recipe(heading):
    return [commands for _, commands in blocks("recipes.md", heading)]


def shell(commands, variables):
    assignments = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())
    return "bash", "-euc", assignments + commands


def follow(gpu, commands, path=READERS_PATH, status=0, **variables):
    """On the machine that has the GPU, where `python` is the one that runs the tests. Gives the output."""
    python = gpu.directory / "bin/python"
    python.parent.mkdir(exist_ok=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    ended = gpu.attempt(*shell(commands, variables), shim=False, PATH=f"{python.parent}:{path}")
    assert ended == status, f"{commands}exit status {ended}\n{gpu.output[-2000:]}{gpu.log}"
    return gpu.output


def follow_at_home(directory, commands, status=0, **variables):
    """Without the simulated GPU."""
    done = execute(*shell(commands, variables), cwd=directory, env={"PATH": READERS_PATH})
    assert done.returncode == status, f"{commands}exit status {done.returncode}\n{done.stdout}{done.stderr}"
    return done.stdout + done.stderr


def profile_line(log, part):
    """What the printed profile says of the one kernel that has `part` in its name."""
    (line,) = re.findall(rf"profile: .* launches +(\S*{part}\S* \(.*)\)", log)
    return {"name": line.split()[0]} | dict(re.findall(r"; (code|from|dump) ([^;]+)", line))
