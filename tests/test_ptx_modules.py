"""Modules that run from PTX, where the real driver cannot show it: several devices, sanitizers, a missing compiler."""

import pytest

from support.bench import WITH_PTX_COMPILER
from support.elf import Elf, code_id, entries
from support.kernels import kernel, module
from support.programs import PROGRAMS, cubinshim
from support.toolkit import cubin, fatbin, nvcc, ptx, run, tool


def plain_nvcc(source):
    return fatbin(source, ["sm_75", "compute_75"])


def test_a_fatbin_gains_a_cubin_for_each_kind_of_device(bench, tmp_path):
    bench.patch(plain_nvcc(kernel("jump table")))
    loaded = bench.load(plain_nvcc(module()), TEST_DRIVER_DEVICES="121,90", **WITH_PTX_COMPILER)
    received = list(entries(loaded.image.read_bytes()))
    own = list(entries(plain_nvcc(module()).read_bytes()))
    assert [entry for entry in received if entry.sm == 75] == own and len(received) == len(own) + 2
    for added in (next(entry for entry in received if entry.sm == sm) for sm in (121, 90)):
        assert f"work replaced (sm_{added.sm}, compiled from PTX)" in loaded.log
        (tmp_path / "added.cubin").write_bytes(added.payload)
        image = f"--image3=kind=elf,sm={added.sm}a,file={tmp_path}/added.cubin"
        run(tool("fatbinary"), "--64", "--compress=false", f"--create={tmp_path}/x.fatbin", image)
        assert next(entries((tmp_path / "x.fatbin").read_bytes())).record == added.record


def test_bare_ptx_serves_one_kind_of_device(bench):
    bench.patch(plain_nvcc(kernel("longer")))
    assert "CUDA_VISIBLE_DEVICES" in bench.load(ptx(module()), TEST_DRIVER_DEVICES="121,90", **WITH_PTX_COMPILER).log


def test_live_swaps(bench):
    client = bench.start(live=1, dump="dump", **WITH_PTX_COMPILER)
    function = client.kernel(fatbin(module(), ["compute_75"]))
    for number, edit in enumerate(["longer", "shorter"]):
        path = bench.patch(cubin(kernel(edit)))
        client.wait_for("swapped live", number + 1)
        assert client.launch(function).launch == code_id(path)


def test_without_the_drivers_compiler_the_original_loads(bench):
    """A library of that name which lacks the calls stands for a driver too old to have them."""
    stand_in = nvcc("int nothing;", "-shared", output="libnvidia-ptxjitcompiler.so.1", name="nothing.c")
    without = {"LD_LIBRARY_PATH": f"{PROGRAMS / 'driver'}:{stand_in.parent}"}
    bench.patch(cubin(kernel("longer", name="elsewhere")))
    assert "compil" not in bench.load(plain_nvcc(module()), **without).log, "nothing is compiled without a name hit"
    bench.patch(cubin(kernel("longer")))
    loaded = bench.load(plain_nvcc(module()), **without)
    assert loaded.pointer == bench.calls("image")[0].pointer
    assert "PTX compiler cannot be used" in loaded.log and "-arch=native" in loaded.log


@pytest.mark.parametrize("size", [3, 16, 1 << 30])
def test_a_damaged_ptx_note_is_refused(bench, tmp_path, size):
    (tmp_path / "edit.cu").write_text(kernel("shorter"))
    cubinshim("build", tmp_path / "edit.cu", "--against", plain_nvcc(module()), "-o", tmp_path / "edit.cubin")
    built = Elf(tmp_path / "edit.cubin")
    second_owner = built.bytes.rindex(b"cubinshim\0", 0, built.bytes.index(b".version"))
    bench.patch(built.put(second_owner - 8, "<I", size).bytes)
    assert "damaged; build it again" in bench.load(plain_nvcc(module()), **WITH_PTX_COMPILER).log
