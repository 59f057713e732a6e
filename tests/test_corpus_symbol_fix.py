"""The symbol fix on the sm_12x cubins of NVIDIA's libraries, judged by the driver on the simulated GPU."""

import json
import os
import random
import shutil
import struct
import sys
from collections import Counter
from dataclasses import replace

import pytest

from support.elf import Elf
from support.programs import cubinshim, execute
from support.simulator import read_launches, simulated
from support.toolkit import ROOT, libraries

pytestmark = pytest.mark.plain

WHOLE = "CUBINSHIM_TEST_WHOLE_CORPUS" in os.environ
SEED = 1
SAMPLED_LIBRARIES, SAMPLED_CUBINS = ["libcublas", "libcurand"], 5
KERNELS_LAUNCHED = 4  # of each cubin; eager loading has the driver look at the others too
ET_REL = 1
REQNTID, CBANK_PARAM_SIZE, CTA_PER_CLUSTER = 0x10, 0x19, 0x3D


def needs_linking(path):
    """Whether it calls other files' functions. Given NCCL's such cubin as it is shipped, the driver crashes."""
    elf = Elf(path)
    return elf.bytes[16] == ET_REL and any(
        not symbol.section and symbol.name.startswith("_Z") for symbol in elf.symbols()
    )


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


def launches_for(path):
    elf = Elf(path)
    names = [symbol.name for symbol in elf.symbols() if symbol.info & 0xF == 2 and symbol.other & 0x10 and symbol.size]
    for name in random.Random(SEED).sample(names, min(len(names), KERNELS_LAUNCHED)):
        attributes = {identifier: value for _, identifier, _, value in elf.attributes(f".nv.info.{name}")}
        grid, block = (
            struct.unpack("<3I", attributes[key]) if key in attributes else (1, 1, 1)
            for key in (CTA_PER_CLUSTER, REQNTID)
        )
        relocations = elf.data(f".rela.text.{name}") if f".rela.text.{name}" in elf.by_name else b""
        yield {
            "name": name,
            "grid": grid,
            "block": block,
            "parameter_bytes": attributes.get(CBANK_PARAM_SIZE, 0),
            "relocated": [offset for offset, _, _ in struct.iter_unpack("<QQq", relocations)],
        }


def without_addresses(launch, kernel):
    """The loader writes addresses into linked code, and they differ from process to process."""
    code = bytearray(launch.code)
    for offset in kernel["relocated"]:
        code[offset : offset + 16] = bytes(16)
    return replace(launch, code=bytes(code), code_name=kernel["name"])


def submit(sm, plan, directory):
    """The driver's answers, and the launches. A context's stack only grows, so each plan gets a process of its own."""
    directory.mkdir()
    (directory / "plan").write_text(json.dumps(plan))
    program = [sys.executable, ROOT / "tests/clients/launch_cubins.py", directory / "plan"]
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
