"""Builds the command and the shim for a wheel. CC and BUILD in the environment mean what they mean to make.

The wheel installs bin/cubinshim and libexec/cubinshim/ under the environment's prefix. So the command is the real
executable, with no interpreter between it and the user's signals or environment, and it finds the rest from its own path.
"""

import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMAND = "bin/cubinshim"
LIBRARIES = "libexec/cubinshim"
PARTS_OF_GLIBC = ("libc.so.", "libm.so.", "libdl.so.", "libpthread.so.", "librt.so.", "ld-linux")


def output_of(*words: str | Path) -> str:
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.strip()


def ask_compiler(question: str) -> str:
    return output_of(*shlex.split(os.environ.get("CC", "cc")), question)


def make(root: Path, targets: list[Path]) -> None:
    headers = [header for entry in sys.path for header in Path(entry).glob("nvidia/cu13/include/cuda.h")]
    defaults = {"CUDA_INCLUDE": str(headers[0].parent)} if headers else {}
    jobs = f"-j{len(os.sched_getaffinity(0))}"
    subprocess.run(["make", "-s", jobs, *targets], cwd=root, env={**defaults, **os.environ}, check=True)


def private_name(soname: str) -> str:
    """The loader holds one library of each name, so a copy under the usual one would stand in for the host's own."""
    return soname.replace(".so", "-cubinshim.so", 1)


def bundle_needs(binary: Path, directory: Path) -> set[Path]:
    """Makes `binary` use private copies in `directory` of all that it needs but glibc. Gives the originals."""
    originals = set()
    for soname in output_of("patchelf", "--print-needed", binary).split():
        if soname.startswith(PARTS_OF_GLIBC):
            continue
        original, copy = Path(ask_compiler(f"-print-file-name={soname}")), directory / private_name(soname)
        if not copy.exists():
            shutil.copyfile(original, copy)
            output_of("patchelf", "--set-soname", copy.name, copy)
            originals |= {original.resolve(), *bundle_needs(copy, directory)}
        output_of("patchelf", "--replace-needed", soname, copy.name, binary)
        output_of("patchelf", "--set-rpath", Path("$ORIGIN", os.path.relpath(directory, binary.parent)), binary)
    return originals


def files_under(directory: Path) -> dict[str, str]:
    return {str(path): str(path.relative_to(directory)) for path in sorted(directory.rglob("*")) if path.is_file()}


class NativeBuild(BuildHookInterface):  # type: ignore[type-arg]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.scratch = tempfile.TemporaryDirectory()
        root, build = Path(self.root), Path(os.environ.get("BUILD", "build"))
        prefix, metadata = Path(self.scratch.name, "prefix"), Path(self.scratch.name, "metadata")
        binaries = {
            build / "cubinshim": prefix / COMMAND,
            build / "libcubinshim.so": prefix / LIBRARIES / "libcubinshim.so",
        }

        make(root, list(binaries))
        for built, installed in binaries.items():
            installed.parent.mkdir(parents=True)
            output_of(ask_compiler("-print-prog-name=strip"), "--strip-unneeded", root / built, "-o", installed)
        # The shim is left as it is: it opens the command's copy of libelf by itself, at first need.
        copied = bundle_needs(prefix / COMMAND, prefix / LIBRARIES)
        # Without dpkg there are no notices to gather, and the wheel is only for the machine that built it.
        if shutil.which("dpkg-query"):
            output_of(root / "scripts/notices.sh", metadata / "bundled", *sorted(copied))

        build_data["shared_data"] = files_under(prefix) | {"docs/cubinshim.1": "share/man/man1/cubinshim.1"}
        build_data["extra_metadata"] = files_under(metadata)
        build_data["pure_python"] = False
        build_data["tag"] = f"py3-none-linux_{ask_compiler('-dumpmachine').partition('-')[0]}"

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.scratch.cleanup()
