"""The symbol fix on the sm_12x cubins of NVIDIA's libraries, judged by the driver on the simulated GPU."""

import json
import random
import shutil
import sys
from collections import Counter

import pytest

from support.corpus import SEED, WHOLE, launches_for, without_addresses
from support.elf import Elf
from support.programs import cubinshim, execute
from support.simulator import read_launches, simulated
from support.toolkit import ROOT, libraries

pytestmark = pytest.mark.plain

SAMPLED_LIBRARIES, SAMPLED_CUBINS = ["libcublas", "libcurand"], 5


def needs_linking(path):
    """Whether it calls other files' functions. Given NCCL's such cubin as it is shipped, the driver crashes."""
    elf = Elf(path)
    return elf.is_relocatable and any(not symbol.section and symbol.name.startswith("_Z") for symbol in elf.symbols())


def shipped_cubins(name, directory):
    """By the chip to run them on: GB10, except for the sm_120a code that it refuses in any case."""
    for sm in (120, 121):
        done = cubinshim("extract", libraries()[name], "--arch", sm, "-o", directory, status=None)
        assert done.returncode == 0 or "no cubin or PTX" in done.stderr or "no GPU code" in done.stderr, done.stderr
    paths = sorted(directory.glob("*.cubin"))
    paths = paths if WHOLE else random.Random(SEED).sample(paths, SAMPLED_CUBINS)
    parts = [path for path in paths if needs_linking(path)]
    if parts:
        print(f"\n{name}: {len(parts)} cubins are left out, as parts that must be linked first", end="")
    paths = [path for path in paths if path not in parts]
    exact = [path for path in paths if path.name.endswith("sm_120a.cubin")]
    return {121: [path for path in paths if path not in exact], 120: exact}


def submit(sm, plan, directory):
    """The driver's answers, and the launches. A context's stack only grows, so each plan gets a process of its own."""
    directory.mkdir()
    (directory / "plan").write_text(json.dumps(plan))
    program = [sys.executable, ROOT / "tests/clients/launch_cubins.py", directory / "plan"]
    # Eager loading has the driver look at the kernels that are not launched too.
    done = execute(*simulated(sm, *program, log=directory, execute=False), env={"CUDA_MODULE_LOADING": "EAGER"})
    assert done.returncode == 0, done.stderr
    answers = json.loads(done.stdout)
    launched = [
        kernel
        for cubin, (_, *results) in zip(plan, answers, strict=True)
        for kernel, result in zip(cubin["kernels"], results, strict=False)
        if result == 0
    ]
    return answers, [without_addresses(*pair) for pair in zip(read_launches(directory), launched, strict=True)]


def compare(sm, paths, directory):
    plan = [{"path": str(path), "kernels": list(launches_for(path))} for path in paths]
    changed = sum("now global" in cubinshim("fix-symbols", path, "-o", f"{path}.fixed").stdout for path in paths)
    answers, launches = submit(sm, plan, directory / f"shipped-{sm}")
    fixed = [cubin | {"path": cubin["path"] + ".fixed"} for cubin in plan]
    assert submit(sm, fixed, directory / f"fixed-{sm}") == (answers, launches)
    return Counter(
        [f"load gave {answer[0]}" for answer in answers]
        + [f"launch gave {result}" for answer in answers for result in answer[1:]]
    ) + Counter({f"cubins on sm_{sm}": len(paths), "changed": changed})


def test_fixed_cubins_load_and_launch_as_the_shipped_ones(tmp_path):
    total = Counter()
    for name in libraries() if WHOLE else SAMPLED_LIBRARIES:
        (directory := tmp_path / name).mkdir()
        counts = Counter()
        for sm, paths in shipped_cubins(name, directory).items():
            counts += compare(sm, paths, directory) if paths else Counter()
        shutil.rmtree(directory)
        total += counts
        if counts:
            print(f"\n{name}: {dict(counts)}", end="")
    print(f"\nin all: {dict(total)}")
    assert min(total["changed"], total["load gave 0"], total["launch gave 0"]) >= 0.9 * total["cubins on sm_121"] > 0
