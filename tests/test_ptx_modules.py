"""Modules that the device would run from PTX."""

import json

import pytest

from support.elf import Elf, code_id, entries
from support.kernels import kernel, module, stateful
from support.oracle import assert_same, disassembly
from support.programs import cubinshim
from support.toolkit import cubin, fatbin, ptx, run, tool

pytestmark = pytest.mark.plain


def plain_nvcc(source):
    return fatbin(source, ["sm_75", "compute_75"])


@pytest.mark.parametrize("device", [90, 121])
def test_a_fatbin_gains_the_spliced_cubin(bench, tmp_path, device):
    edit = bench.patch(cubin(kernel("jump table"), f"sm_{device}"))
    client = bench.start(TEST_DRIVER_DEVICES=device)
    assert client.launch(client.kernel(plain_nvcc(module()))).launch == code_id(edit)
    assert f"work replaced (sm_{device}, compiled from PTX)" in client.finish()
    received = list(entries(bench.image().read_bytes()))
    (added,) = (entry for entry in received if entry.sm == device)
    assert [entry for entry in received if entry != added] == list(entries(plain_nvcc(module()).read_bytes()))

    (tmp_path / "added.cubin").write_bytes(added.payload)
    assert code_id(tmp_path / "added.cubin") == code_id(edit) and {"before", "after"} < set(
        disassembly(tmp_path / "added.cubin")
    )
    run(
        tool("fatbinary"),
        "--64",
        "--compress=false",
        f"--create={tmp_path}/x.fatbin",
        f"--image3=kind=elf,sm={device},file={tmp_path}/added.cubin",
    )
    assert next(entries((tmp_path / "x.fatbin").read_bytes())).record == added.record


def test_bare_ptx_with_the_programs_options(bench):
    edit = bench.patch(cubin(kernel("longer")))
    client = bench.start()
    client.do("load", call="cuModuleLoadDataEx", path=ptx(module()), registers=40)
    assert (
        code_id(bench.image()) == code_id(edit) and bench.calls("options")[0].options == "-arch=sm_121 -maxrregcount=40"
    )


def test_a_library_loaded_without_a_context(bench):
    edit = bench.patch(cubin(kernel("longer")))
    client = bench.start()
    client.do("use_context", context=0)
    client.do("load", call="cuLibraryLoadData", path=ptx(module()))
    assert code_id(bench.image()) == code_id(edit)
    assert client.ask("load", path=cubin(module())).result == 201, "the borrowed context must be gone"


def test_nothing_is_compiled_without_a_name_hit(bench):
    bench.patch(cubin(kernel("longer", name="elsewhere")))
    assert bench.load(plain_nvcc(module())).pointer == bench.calls("image")[0].pointer and not bench.calls("options")


def test_a_failed_compilation_leaves_the_original(bench, tmp_path):
    bench.patch(cubin(kernel("longer")))
    (tmp_path / "bad.ptx").write_text(ptx(module()).read_text().replace("ret;", "nonsense;"))
    loaded = bench.load(tmp_path / "bad.ptx")
    assert loaded.pointer == bench.calls("image")[0].pointer
    assert "from PTX, and compiling that failed: CUDA_ERROR_INVALID_PTX: ptxas error" in loaded.log


def test_the_wrong_architecture_names_the_devices(bench):
    bench.patch(cubin(kernel("longer"), "sm_75"))
    assert "compiles its PTX to sm_121 code; rebuild with -arch=sm_121" in bench.load(plain_nvcc(module())).log
    bench.patch(fatbin(kernel("longer"), ["sm_90", "sm_121"]))
    assert "CUDA_VISIBLE_DEVICES" in bench.load(ptx(module()), TEST_DRIVER_DEVICES="121,90").log


def test_dump_then_build_then_run(bench, tmp_path):
    """What a newcomer does: a plain `nvcc app.cu`, and a first printf."""
    (tmp_path / "app.cu").write_text("#include <cstdio>\n" + stateful())
    (tmp_path / "copy.cu").write_text("#include <cstdio>\n" + stateful('printf("%d %f", counter, scale[1]);'))
    bench.load(plain_nvcc(stateful()), dump=tmp_path / "dump")
    (line,) = map(json.loads, (tmp_path / "dump/index.jsonl").read_text().splitlines())
    assert ".entry work" in (tmp_path / "dump" / line["ptx"]).read_text() and line["arch"] == "sm_121"
    cubinshim(
        "build",
        tmp_path / "copy.cu",
        "--against",
        tmp_path / "dump",
        "--original",
        tmp_path / "app.cu",
        "-o",
        bench.patches / "copy.cubin",
    )
    loaded = bench.load(plain_nvcc(stateful()), strict=1)
    (tmp_path / "result.cubin").write_bytes(
        next(entry.payload for entry in entries(loaded.image.read_bytes()) if entry.sm == 121)
    )
    assert Elf(tmp_path / "result.cubin").symbol("vprintf") and code_id(tmp_path / "result.cubin") == code_id(
        bench.patches / "copy.cubin"
    )
    assert_same(tmp_path / "result.cubin", tmp_path / "dump" / line["file"], only="before|after|constant3")
