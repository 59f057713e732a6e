"""Whose code the simulated GPU was given."""

import re
from collections import Counter
from pathlib import Path

from support.elf import Elf


def operations(code):
    """Without each instruction's scheduling bytes: on sm_90 the loader changes some, around memory barriers."""
    return b"".join(code[at : at + 13] for at in range(0, len(code), 16))


def without_file_mark(name):
    """An anonymous namespace's name depends on where its file was compiled."""
    mark = re.search(r"(\d+)(?=_GLOBAL__N_)", name)
    return name[: mark.start()] + name[mark.end() + int(mark[1]) :] if mark else name


def count_submitted(launches, path, function):
    """The log's copy of the code ends before the section's padding."""
    elf = Elf(Path(path))
    (section,) = (name for name in elf.by_name if without_file_mark(name) == without_file_mark(f".text.{function}"))
    wanted = operations(elf.data(section))
    counts = Counter(launch.code for launch in launches)
    return sum(count for code, count in counts.items() if code and wanted.startswith(operations(code)))


def assert_replaced(gpu, function, original, replacement, launches=1):
    """In the last run, the replacement's code was submitted, and the original's never."""
    assert f"{function} replaced" in gpu.log and "never applied" not in gpu.log, gpu.log
    if gpu.simulated:
        submitted = gpu.launches
        assert [count_submitted(submitted, path, function) for path in (original, replacement)] == [0, launches]
