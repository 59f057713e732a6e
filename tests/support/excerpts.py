"""Runs tests/native/excerpts.c."""

import json
from types import SimpleNamespace

from support.elf import Elf
from support.programs import PROGRAMS, execute


def excerpts(directory, sm, image, kernels, *replacements, **environment):
    """One excerpt for each of the comma-separated `kernels`, with the replacements spliced in. See lib/rules/excerpt.h."""
    done = execute(PROGRAMS / "excerpts", sm, image, directory, kernels, *replacements, env=environment)
    assert done.returncode == 0, done.stderr
    plan, *made = (SimpleNamespace(**json.loads(line)) for line in done.stdout.splitlines())
    assert plan.image == 0
    for position, one in enumerate(made):
        one.path, one.outcomes = directory / f"{position}.cubin", plan.outcomes
        one.names = [variable["name"] for variable in one.variables]
    return made


def excerpt(directory, sm, image, *replacements, **environment):
    return excerpts(directory, sm, image, "work", *replacements, **environment)[0]


def code_sections(path):
    return {section.name.removeprefix(".text.") for section in Elf(path).sections if section.name.startswith(".text.")}
