"""Takes the commands out of the manual's pages, and runs them as a reader would."""

import os
import re
import shlex
import sys
from typing import NamedTuple

from support.programs import BUILD, execute, json_lines
from support.toolkit import ROOT, SEARCH_PATH

READERS_PATH = os.pathsep.join([str(BUILD), SEARCH_PATH])


def blocks(page, heading=None):
    """The fenced blocks of a page, or of one of its sections, as (language, text)."""
    text = (ROOT / "docs" / page).read_text()
    if heading:
        text = text.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```", text, re.S | re.M)


def assert_said(sample, log):
    """Each line of a page's sample is a line of the log, but for numbers, hashes, architectures, spacing and `...`."""

    def outline(line):
        return re.sub(r"\s+", " ", re.sub(r"sm_\w+|\b[0-9a-f]{8,}\b|[0-9][0-9.]*( [mun]?s\b)?", "N", line)).strip()

    lines = [outline(line) for line in log.splitlines()]
    for line in sample.splitlines():
        pattern = ".*".join(re.escape(outline(part)) for part in line.split("..."))
        assert any(re.fullmatch(pattern, each) for each in lines), f"{line}\nis not in\n{log}"


class Step(NamedTuple):
    commands: str
    shown: str = ""  # what the page says that they print

    def unchecked(self):
        """For another input than the page's."""
        return Step(self.commands)


def steps(page, heading=None):
    found = []
    for language, text in blocks(page, heading):
        found.append(Step(text) if language == "sh" else Step(found.pop().commands, text))
    return found


def recipe(heading):
    return steps("recipes.md", heading)


def shell(commands, variables):
    assignments = "".join(f"{name}={shlex.quote(str(value))}\n" for name, value in variables.items())
    return "bash", "-euc", assignments + commands


def follow(gpu, step, path=READERS_PATH, status=0, **variables):
    """On the machine that has the GPU, where `python` is the one that runs the tests. Gives the output."""
    python = gpu.directory / "bin/python"
    python.parent.mkdir(exist_ok=True)
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    ended = gpu.attempt(*shell(step.commands, variables), shim=False, PATH=f"{python.parent}:{path}")
    assert ended == status, f"{step.commands}exit status {ended}\n{gpu.output[-2000:]}{gpu.log}"
    assert_said(step.shown, gpu.output + gpu.log)
    return gpu.output


def follow_at_home(directory, step, status=0, **variables):
    """Without the simulated GPU."""
    done = execute(*shell(step.commands, variables), cwd=directory, env={"PATH": READERS_PATH})
    assert done.returncode == status, f"{step.commands}exit status {done.returncode}\n{done.stdout}{done.stderr}"
    assert_said(step.shown, done.stdout + done.stderr)
    return done.stdout + done.stderr


def profile_line(gpu, part):
    """What the printed profile, and the dump if there is one, say of the one kernel with `part` in its short name."""
    ((handle, name, details),) = re.findall(rf"% .*s  (\w{{8}})  (.*{part}.*)\n((?:cubinshim: {{9}}.*\n)*)", gpu.log)
    found = {"handle": handle, "name": name} | dict(re.findall(r"(\w+) +(\S+)\n", details))
    for index in gpu.directory.glob("dump/index.jsonl"):
        for module in json_lines(index):
            for function in module["functions"]:
                if function["code"].startswith(handle):
                    found |= {"name": function["name"], "dump": gpu.directory / "dump" / module["file"]}
    return found
