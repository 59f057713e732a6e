"""NVIDIA's installed libraries. `make corpus` takes all of them, and `make test` a seeded sample."""

import os
import random
import re
import shutil
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from pathlib import Path

import pytest

from support.corpus import SEED, WHOLE
from support.elf import CUBIN_ENTRY, PTX_ENTRY, code_id, entries, fatbins_in
from support.oracle import assert_same, disassembly, instructions
from support.programs import BUILD, PROGRAMS, cubinshim, execute, json_lines
from support.simulator import CHIPS, simulated
from support.toolkit import ROOT, assemble, libraries, run, tool

pytestmark = pytest.mark.plain

WITH_PTX = ["libcusparse", "libcusolver", "libcublas"]
LOADERS = ("libcublas", "libcufft", "libcudnn")
KERNELS_FROM_EACH = 18 if WHOLE else 2
BODY = """.version 9.0\n.target sm_75\n.address_size 64
.visible .entry body(.param .u64 out) { .reg .u64 at; ld.param.u64 at, [out]; WAIT st.global.u32 [at], 12345; bar.sync 2; ret; }"""


def compile_bodies(directory):
    directory.mkdir()
    for sm in (75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121):
        for wait in ["", "griddepcontrol.wait;"][: 1 + (sm >= 90)]:
            for flags, cuda12 in [((), False), (("-c",), False), ((), True), (("-c",), True)][: 2 if sm == 110 else 4]:
                text = BODY.replace("WAIT", wait).replace("sm_75", f"sm_{min(sm, 90)}")
                (directory / f"{cuda12}-{len(flags)}-{sm}-{len(wait)}").symlink_to(
                    assemble(text, f"sm_{sm}", *flags, cuda12=cuda12)
                )


def cuobjdump_reads(path):
    """It finds no device code in some of the cubins that cuBLASLt unpacks."""
    return subprocess.run([tool("cuobjdump"), "-res-usage", path], capture_output=True).returncode == 0


def put_through(directory, shares, groups):
    """Runs tests/native/corpus.c on each group of files, and judges its verdicts. Gives how many cuobjdump judged."""
    compile_bodies(directory / "bodies")
    command = [PROGRAMS / "corpus", directory / "bodies", directory, SEED, *shares]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        lines = "".join(pool.map(lambda files: run(*command, *files), groups))
    rows = [line.split("\t") for line in lines.splitlines()]
    counts = Counter(verdict for verdict, _, _ in rows)
    print(f"\n{len(rows)} cubins: {dict(counts)}")
    for reason, count in Counter(re.sub(r"_Z\w+", "NAME", row[2]) for row in rows if row[0] == "refused").most_common():
        print(count, reason)
    assert not [row for row in rows if row[0] == "wrong"]

    kept = [
        path for path in sorted(directory.glob("*.original")) if path.stat().st_size < 2**20 and cuobjdump_reads(path)
    ]
    for original in kept:
        assert_same(original.with_suffix(".restored"), original)
    print(f"cuobjdump describes {len(kept)} of the restored ones as their originals")
    assert counts["spliced"] >= 0.99 * (counts["spliced"] + counts["refused"]) > 0
    return len(kept)


def test_cubins_survive_and_splice(tmp_path):
    names = libraries() if WHOLE else WITH_PTX
    assert put_through(tmp_path, [1, 60] if WHOLE else [12, 12], [[libraries()[name]] for name in names]) >= 10


def loaded_at_run_time(workload, sm, dump):
    """Dumps what a library hands to the driver, which compiles any PTX of it."""
    program = [sys.executable, ROOT / "tests/clients/use_libraries.py", workload]
    command = simulated(sm, BUILD / "cubinshim", "run", "--dump", dump, "--", *program, execute=False)
    done = execute(*command, env={"CUDA_CACHE_PATH": dump.parent / "compute-cache"})
    assert done.returncode == 0 and "cubinshim:" not in done.stderr, done.stderr


def test_cubins_that_libraries_make_at_run_time(tmp_path):
    """Those that `extract` finds in no library: assembled, unpacked or compiled while the program runs."""
    dump, shipped = tmp_path / "dump", set()
    for workload, sm in product(["gemms", "transforms", "convolutions"], CHIPS) if WHOLE else [("gemms", 90)]:
        loaded_at_run_time(workload, sm, dump)
    index = json_lines(dump / "index.jsonl")
    assert sorted(line["file"] for line in index) == sorted(path.name for path in dump.glob("*.cubin"))

    for name in [name for name in libraries() if name.startswith(LOADERS if WHOLE else "libcublas")]:
        for sm in {line["arch"].rstrip("af") for line in index}:
            listing = cubinshim("extract", libraries()[name], "--arch", sm, "-o", tmp_path / "x", status=None).stdout
            shipped |= {Path(path).name.split(".")[0] + ".cubin" for path in listing.split()}
            shutil.rmtree(tmp_path / "x", ignore_errors=True)
    made = [line for line in index if line["file"] not in shipped]
    kinds = Counter(
        "nvjet"
        if any(f["name"].startswith("nvjet_") for f in line["functions"])
        else "from PTX"
        if line.get("ptx")
        else "other"
        for line in made
    )
    print(f"\nof {len(index)} cubins loaded, {len(made)} are in no library's file: {dict(kinds)}", end="")
    assert kinds["nvjet"] >= 20
    put_through(tmp_path, [1, 4], [[dump / line["file"] for line in made]])


def shipped_modules(name, scratch):
    """Small fatbins that hold both PTX and a cubin made from it, in a seeded order."""
    found = [fatbin for fatbin in fatbins_in(libraries()[name].read_bytes()) if len(fatbin) < 600000]
    random.Random(SEED).shuffle(found)
    for number, fatbin in enumerate(found):
        text_sms = {entry.sm for entry in entries(fatbin) if entry.kind == PTX_ENTRY}
        if sm := max(
            (entry.sm for entry in entries(fatbin) if entry.kind == CUBIN_ENTRY and entry.sm in text_sms), default=0
        ):
            directory = scratch / str(number)
            directory.mkdir()
            (directory / "shipped.fatbin").write_bytes(fatbin)
            cubinshim("extract", directory / "shipped.fatbin", "--arch", sm, "-o", directory)
            text = next(directory.glob("*.ptx"))
            # A few come from CUDA 12, for which `build` names that toolkit.
            is_current = b"release 13" in next(directory.glob("*.cubin")).read_bytes()
            if is_current and text.stat().st_size < 400000 and ".entry" in text.read_text():
                yield directory, sm, text.read_text(), next(directory.glob("*.cubin"))


def without_slots(words):
    """A splice keeps the target's order of bank 4, where a rebuild may choose another."""
    return [re.sub(r"c\[0x4\]\[\w+\]", "slot", word) for word in words]


@pytest.mark.parametrize("name", WITH_PTX)
def test_shipped_kernels_edited_in_their_own_ptx(bench, tmp_path, name):
    done = 0
    for directory, sm, text, shipped in shipped_modules(name, tmp_path):
        before = disassembly(shipped)
        for kernel in [kernel for kernel in re.findall(r"\.entry (\w+)", text) if kernel in before][:5]:
            edited = re.sub(rf"(\.entry {kernel}\(.*?)\bret;", r"\1nanosleep.u32 77; ret;", text, count=1, flags=re.S)
            (directory / "edit.ptx").write_text(edited)
            cubinshim(
                "build",
                directory / "edit.ptx",
                "--against",
                shipped,
                "-f",
                kernel,
                "--same-captures",
                "-o",
                bench.patches / "edit.cubin",
            )
            loaded = bench.load(directory / "shipped.fatbin", "cuLibraryLoadData", TEST_DRIVER_DEVICES=sm)
            (directory / "received").write_bytes(
                next(e.payload for e in entries(loaded.image.read_bytes()) if (e.kind, e.sm) == (CUBIN_ENTRY, sm))
            )
            ours, rebuilt = instructions(directory / "received"), instructions(assemble(edited, f"sm_{sm}"))
            assert code_id(directory / "received", kernel) != code_id(shipped, kernel)
            assert without_slots(ours[kernel][0]) == without_slots(rebuilt[kernel][0])
            after = disassembly(directory / "received")
            assert after.keys() == before.keys() and all(
                after[key][0] == before[key][0] for key in before if key != kernel
            )
            if (done := done + 1) == KERNELS_FROM_EACH:
                print(f"\n{done} kernels of {name}")
                return
    raise AssertionError(f"{name} has only {done} kernels to edit")
