"""cuBLAS's nvjet kernels, which it assembles into cubins at run time. Their tensor instructions are not executed."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest

from support.assembled import assembled
from support.elf import Elf
from support.kernels import CALLER, EDITS, helper, kernel, module, stateful
from support.programs import cubinshim, functions_in, json_lines
from support.toolkit import ROOT, cubin, cubin_of_cuda_12, link, relocatable

pytestmark = pytest.mark.chips(90, 100, 121)

STATIC_SHARED = 256
BODY = f"""
    extern __shared__ float dynamic[];
    __shared__ float fixed[{STATIC_SHARED // 4}];
    dynamic[threadIdx.x] = fixed[threadIdx.x % 64] = p0.bytes[threadIdx.x % 8];
    asm volatile("bar.sync 5;" ::: "memory");
    sink = dynamic[0] / fixed[1];
}}"""


def gemm(gpu, *arguments, **settings):
    gpu.run(sys.executable, Path(__file__).with_name("gemm.py"), *arguments, execute=False, **settings)
    return gpu.launches


@pytest.fixture
def nvjet(gpu):
    """Found as a user finds it: in the profile, which names its dump."""
    gpu.needs_simulator()
    (launch,) = gemm(gpu, 1, profile=1, dump="dump", report="profile.jsonl")
    (row,) = gpu.report("profile.jsonl")["profile"]
    assert row["function"].startswith("nvjet_")
    return SimpleNamespace(name=row["function"], code=row["code"], path=gpu.directory / row["dump"], launch=launch)


@pytest.fixture
def edit(gpu, nvjet):
    """Built from the stub. Its launch is what the driver submits for that file alone, in cuBLAS's shape."""
    stub = cubinshim("inspect", nvjet.path, "--stub", "-f", nvjet.name).stdout
    (source := gpu.directory / "edit.cu").write_text(
        "__device__ float sink;\n" + stub.rstrip().removesuffix("}") + BODY
    )
    cubinshim("build", source, "--against", nvjet.path, "-o", path := gpu.directory / "edit.cubin")

    (described,) = functions_in(path)
    size = described["parameters"][0]["size"]
    call = {"name": nvjet.name, "grid": [1, 1, 1], "block": nvjet.launch.block, "parameter_bytes": size}
    (gpu.directory / "plan").write_text(json.dumps([{"path": str(path), "kernels": [call]}]))
    gpu.run(sys.executable, ROOT / "tests/clients/launch_cubins.py", "plan", shim=False, execute=False)
    (alone,) = gpu.launches
    assert alone.barriers == 6 and alone.code != nvjet.launch.code
    return SimpleNamespace(
        path=path, launch=replace(alone, grid=nvjet.launch.grid, shared=nvjet.launch.shared + STATIC_SHARED)
    )


def test_it_is_dumped_indexed_and_understood(gpu, nvjet):
    index = json_lines(gpu.directory / "dump/index.jsonl")
    assert [line["functions"] for line in index if line["file"] == nvjet.path.name] == [
        [{"name": nvjet.name, "code": nvjet.code}]
    ]
    assert Elf(nvjet.path).by_name[f".text.{nvjet.name}"].info & 0xFFFFFF == 0
    assert "tcgen05" not in cubinshim("doctor", nvjet.path, "--arch", gpu.sm, status=None).stdout

    cubinshim("unpack", nvjet.path, "-o", gpu.directory / "parts")
    cubinshim("pack", gpu.directory / "parts", "-o", packed := gpu.directory / "packed.cubin")
    assert packed.read_bytes() == nvjet.path.read_bytes()
    cubinshim("diff", nvjet.path, packed)


def test_a_replacement_is_submitted_at_load_live_and_under_ab(gpu, nvjet, edit):
    assert nvjet.name in cubinshim("diff", nvjet.path, edit.path, status=1).stdout
    assert gemm(gpu, 1, edit.path, "", live=1, report="events") == [nvjet.launch, edit.launch, nvjet.launch]

    gpu.patch(edit.path)
    assert gemm(gpu, 1) == [edit.launch]
    assert f"{nvjet.name} replaced" in gpu.log

    launches = gemm(gpu, 40, ab=1, report="ab.jsonl")
    assert set(launches) == {nvjet.launch, edit.launch} and launches.count(edit.launch) >= 15
    (result,) = gpu.report("ab.jsonl")["ab"]
    assert (result["function"], result["code"]) == (nvjet.name, nvjet.code)


def test_an_edited_manifest_serves_as_a_replacement(gpu, nvjet):
    cubinshim("unpack", nvjet.path, "-o", parts := gpu.directory / "parts")
    manifest = next(parts.glob("*.yaml"))
    manifest.write_text(re.sub(r"(REGCOUNT, words: \[\w+), \w+", r"\1, 64", manifest.read_text()))
    cubinshim("pack", parts, "-o", gpu.patches / "edit.cubin")
    assert gemm(gpu, 1) == [replace(nvjet.launch, registers=64)] != [nvjet.launch]


@pytest.mark.chips(90, 121)
@pytest.mark.parametrize("source", [*map(module, EDITS), stateful()], ids=[*EDITS, "variables"])
def test_spliced_into_such_a_cubin_a_kernel_computes_as_rebuilt(gpu, source):
    def outcome(image, **settings):
        return gpu.scenario("once", image, **settings), gpu.simulated and gpu.launches

    rebuilt = outcome(cubin(source, gpu.arch), shim=False)
    gpu.patch(cubin(source, gpu.arch))
    assert outcome(assembled(cubin(kernel("original"), gpu.arch), gpu.directory / "assembled.cubin")) == rebuilt


@pytest.mark.parametrize(
    "make",
    [
        lambda arch: link(arch, relocatable(CALLER, arch), relocatable(helper("float division"), arch)),
        lambda arch: cubin("#include <cstdio>\n" + module('printf("%d", n);'), arch),
        lambda arch: cubin(module("stack frame"), arch, "-G"),
        lambda arch: cubin_of_cuda_12(module("shared memory"), arch),
    ],
    ids=["linked", "printf", "debug", "CUDA 12"],
)
def test_such_a_cubin_takes_every_kind_of_replacement(gpu, make):
    def resources(image, **settings):
        gpu.scenario("once", image, execute=False, **settings)
        (launch,) = gpu.launches
        # The loader writes addresses into some of this code.
        return replace(launch, code=len(launch.code), code_name="")

    gpu.needs_simulator()
    gpu.patch(make(gpu.arch))
    target = assembled(cubin(kernel("original"), gpu.arch), gpu.directory / "assembled.cubin")
    assert resources(target) == resources(make(gpu.arch), shim=False)
