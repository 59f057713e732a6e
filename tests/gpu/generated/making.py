"""Compiles programs, and makes an edit's replacements as a user would."""

import json
import re
import shlex
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from support.elf import Elf
from support.programs import BUILD, PATIENCE, clean_environment
from support.toolkit import tool

OBJECT_TYPES = (1, 13)


class Failed(Exception):
    def __init__(self, command, done):
        super().__init__(f"{Path(command[0]).name} ended with status {done.returncode}: {done.stderr}")
        self.status, self.said = done.returncode, done.stderr


def run(directory, *command):
    """The directory keeps a record of its commands."""
    command = list(map(str, command))
    done = subprocess.run(
        command, cwd=directory, env=clean_environment(), capture_output=True, text=True, timeout=PATIENCE * 5
    )
    with (directory / "commands.sh").open("a") as record:
        print(
            shlex.join(command),
            *(f"# {line}" for line in (done.stdout + done.stderr).splitlines()),
            sep="\n",
            file=record,
        )
    if done.returncode:
        raise Failed(command, done)


def compile_file(directory, program, file, suffix="cubin"):
    target = program.target
    code = [f"-code={target.arch}"] * (suffix == "cubin")
    flags = [f"-{suffix}", f"-arch={target.virtual_arch}", *code, *["-rdc=true"] * target.linked, *target.users_flags]
    run(directory, tool("nvcc"), *flags, f"{file}.cu", "-o", f"{file}.{suffix}")
    return directory / f"{file}.{suffix}"


def write_source(directory, program, file):
    directory.mkdir(parents=True, exist_ok=True)
    (directory / f"{file}.cu").write_text(program.source(file))
    return directory / f"{file}.cu"


@dataclass(frozen=True)
class Module:
    cubin: Path
    image: Path  # what the program loads

    def description(self, file):
        """For the host. Labels are the same in every build, which the symbols of statics are not."""
        kernels, variables = {}, {}
        for symbol in Elf(self.cubin).symbols():
            home = re.search(r"_\d_([abc])_cu_", symbol.name)
            name = re.findall(r"(?:kernel|twin)[abc]?_\d+_(?:ILi\dE)?|var[abc]?_\d+_(?=E?$)", symbol.name)
            label = f"{home[1] if home else file}:{name[-1] if name else ''}"
            if symbol.is_kernel:
                kernels[label] = symbol.name
            elif symbol.info & 0xF in OBJECT_TYPES and symbol.section and ":var" in label:
                variables[label] = symbol.name
        return {"image": str(self.image), "kernels": kernels, "variables": variables}


class Built:
    """A program's modules, by file, or under "" if they are linked. Files that are as in `base` are not compiled again."""

    def __init__(self, directory, program, base=None):
        self.directory, self.program, self.objects = directory, program, {}
        for file in program.files:
            same = base and base.program.source(file) == program.source(file)
            write_source(directory, program, file)
            self.objects[file] = base.objects[file] if same else compile_file(directory, program, file)
        cubins = self.objects
        if program.target.linked:
            run(directory, tool("nvlink"), f"-arch={program.target.arch}", *self.objects.values(), "-o", "linked.cubin")
            cubins = {"": directory / "linked.cubin"}
        self.modules = {file: Module(cubin, self.wrap(cubin)) for file, cubin in cubins.items()}

    def wrap(self, cubin):
        if not self.program.target.fatbin:
            return cubin
        fatbin = self.directory / cubin.with_suffix(".fatbin").name
        image = f"--image3=kind=elf,sm={self.program.target.arch.removeprefix('sm_')},file={cubin}"
        run(self.directory, tool("fatbinary"), "-64", f"--create={fatbin}", image)
        return fatbin

    def module_of(self, file):
        return self.modules["" if self.program.target.linked else file]


def make_replacements(directory, case, original, rebuilt, functions=()):
    """Gives the directory for the shim. Raises Failed if `build` does not succeed."""
    patches, templates = directory / "patches", []
    patches.mkdir(exist_ok=True)
    for number, edit in enumerate(case.edits):
        edited, module = case.program.changed(edit.changes), original.module_of(edit.file)
        place, output = directory / f"edit{number}", patches / f"edit{number}.cubin"
        source = write_source(place, edited, edit.file)
        promises = ["separate"] * edit.separate + ["independent"] * case.live
        if case.route == "plain compile":
            shutil.copy(
                compile_file(place, edited, edit.file) if case.edits[1:] else rebuilt.objects[edit.file], output
            )
            if not edit.one_plain_kernel:
                templates.append(
                    {"replacement": output.name, "cubin": str(module.cubin)} | dict.fromkeys(promises, True)
                )
            continue
        if case.route == "build from PTX":
            source = compile_file(place, edited, edit.file, "ptx")
        options = ["--against", module.image, "-o", output, *(f"--{promise}" for promise in promises)]
        options += ["--original", original.directory / source.name] * (case.route == "build --original")
        options += [word for name in functions for word in ("-f", f"*{name}*")]
        run(place, BUILD / "cubinshim", "build", source, *options, "--", *edited.target.users_flags)
    (patches / "cubinshim.yaml").write_text(json.dumps({"templates": templates}))
    return patches
