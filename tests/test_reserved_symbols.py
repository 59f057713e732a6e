"""The fix for GB10, at load and offline."""

import pytest

from support.elf import SHN_ABS, Elf, code_id, entries
from support.errors import INVALID_IMAGE, NOT_FOUND
from support.kernels import kernel, module
from support.oracle import describe, refinalized
from support.programs import cubinshim
from support.toolkit import cubin, fatbin, link, relocatable

pytestmark = pytest.mark.portable

REFUSING = {"TEST_DRIVER_RESERVED_SYMBOLS": 1, "dir": None}
RESERVED = [".nv.reservedSmem.offset0", ".nv.reservedSmem.cap"]
HOME = ".nv.shared.reserved.0"


def assert_fixed(fixed, original):
    """Only each symbol's binding and section change."""
    expected = Elf(original)
    home = expected.by_name[HOME].index
    for name in RESERVED:
        symbol = expected.symbol(name)
        expected.put(symbol.at + 4, "<B", 0x10 | symbol.info & 0xF).put(symbol.at + 6, "<H", home)
    assert fixed[: len(expected.bytes)] == expected.bytes


@pytest.mark.parametrize("call", ["cuModuleLoad", "cuModuleLoadDataEx", "cuLibraryLoadData"])
def test_auto_retries_once(bench, call):
    client = bench.start(**REFUSING)
    for _ in range(2):
        answer = client.ask("load", call=call, path=cubin(module()))
        assert answer.result == 0 and answer.log == ("" if call == "cuModuleLoad" else "log of 200")
        assert_fixed(bench.image().read_bytes(), cubin(module()))
    assert [call.result for call in bench.calls("image")] == [NOT_FOUND, 0, NOT_FOUND, 0]
    assert "retried with the reserved shared-memory symbols defined: it loaded" in client.finish()


def test_auto_leaves_alone_what_loads_and_other_devices(bench):
    assert bench.load(cubin(module()), dir=None).image.read_bytes() == cubin(module()).read_bytes()
    assert bench.load(cubin(module(), "sm_100"), TEST_DRIVER_DEVICES=100, **REFUSING).result == NOT_FOUND
    assert len(bench.calls("image")) == 1


def test_a_retry_that_fails_keeps_the_first_error(bench):
    loaded = bench.load(cubin(module()), TEST_DRIVER_REJECT=code_id(cubin(module())), **REFUSING)
    assert loaded.result == NOT_FOUND and [call.result for call in bench.calls("image")] == [NOT_FOUND, INVALID_IMAGE]
    assert "CUDA_ERROR_INVALID_IMAGE" in loaded.log


def test_never_does_not_retry(bench):
    assert bench.load(cubin(module()), fix_smem="never", **REFUSING).result == NOT_FOUND
    assert len(bench.calls("image")) == 1


def test_always_inside_a_fatbin(bench):
    original = fatbin(module(), ["sm_100", "sm_120"], "--compress-mode=none")
    client = bench.start(fix_smem="always", **REFUSING)
    client.do("load", call="cuLibraryLoadData", path=original, wrapper=1, preserve=1)
    assert len(bench.calls("image")) == 1
    for old, new in zip(entries(original.read_bytes()), entries(bench.image().read_bytes()), strict=True):
        if old.sm == 120:
            assert_fixed(new.payload, old.payload)
        assert (new == old) == (old.sm == 100)


def test_the_fix_goes_on_top_of_a_splice(bench):
    edit = bench.patch(cubin(kernel("longer")))
    loaded = bench.load(cubin(module()), TEST_DRIVER_RESERVED_SYMBOLS=1)
    received = Elf(loaded.image)
    assert code_id(loaded.image) == code_id(edit)
    assert received.symbol(RESERVED[0]).section == received.by_name[HOME].index


@pytest.mark.parametrize("call", ["cuModuleLoadData", "cuModuleLoad"])
def test_a_late_refusal_is_explained(bench, call):
    client = bench.start(TEST_DRIVER_LAZY=1, **REFUSING)
    client.do("load", path=cubin(kernel("original", name="first")))
    handle = client.do("load", call=call, path=cubin(module()))
    assert client.ask("get_function", module=handle, name="no_such_kernel").result == NOT_FOUND and client.log() == ""
    assert client.ask("get_function", module=handle, name="work").result == NOT_FOUND
    assert (
        "for work, which its module defines" in client.log()
        and "CUDA_MODULE_LOADING=EAGER, or `fix_smem: always`" in client.log()
    )
    assert client.ask("launch", function=client.kernel(cubin(module()))).result == NOT_FOUND
    assert "its launch returned CUDA_ERROR_NOT_FOUND" in client.log()


def test_offline_the_symbols_change_and_the_code_stays(tmp_path):
    for original in (cubin(module()), link("sm_121", relocatable(module()))):
        done = cubinshim("fix-symbols", original, "-o", tmp_path / "fixed.cubin")
        assert sorted(line.split()[0] for line in done.stdout.splitlines()) == sorted(RESERVED)
        fixed = Elf(tmp_path / "fixed.cubin")
        for name in RESERVED:
            assert fixed.symbol(name).section == fixed.by_name[HOME].index
            assert fixed.symbol(name).value == Elf(original).symbol(name).value
        # nvlink drops the section, so there the fix adds it.
        assert fixed.by_name.keys() == Elf(original).by_name.keys() | {HOME}
        assert describe(tmp_path / "fixed.cubin", "text") == describe(original, "text")
        assert refinalized(tmp_path / "fixed.cubin", "sm_121") == refinalized(original, "sm_121")
    assert "is a copy" in cubinshim("fix-symbols", tmp_path / "fixed.cubin", "-o", tmp_path / "again.cubin").stderr


def test_symbols_in_shn_abs_are_reported_and_mended(bench, tmp_path):
    absolute, mended = tmp_path / "absolute.cubin", tmp_path / "mended.cubin"
    done = cubinshim("fix-symbols", cubin(module()), "--shndx", hex(SHN_ABS), "-o", absolute)
    assert [Elf(absolute).symbol(name).section for name in RESERVED] == [SHN_ABS] * 2
    assert "CUDA_ERROR_INVALID_IMAGE" in done.stderr
    assert "`cubinshim fix-symbols` mends" in cubinshim("doctor", absolute, "--arch", 121, status=1).stdout

    assert cubinshim("fix-symbols", absolute, "-o", mended).stderr == ""
    assert_fixed(mended.read_bytes(), cubin(module()))
    assert "SHN_ABS" not in cubinshim("doctor", mended, "--arch", 121, status=None).stdout
    assert_fixed(bench.load(absolute, fix_smem="always", dir=None).image.read_bytes(), cubin(module()))


def test_offline_by_name_and_section(tmp_path):
    original = cubin("#include <cstdio>\n" + module('printf("x");'))
    cubinshim("fix-symbols", original, "vprintf", "--shndx", 4, "-o", tmp_path / "fixed.cubin")
    fixed = Elf(tmp_path / "fixed.cubin")
    assert (fixed.symbol("vprintf").section, fixed.symbol(RESERVED[0]).section) == (4, 0)
    assert (
        "did you mean vprintf?" in cubinshim("fix-symbols", original, "vprint", "-o", tmp_path / "x", status=1).stderr
    )
    assert "say with --shndx" in cubinshim("fix-symbols", original, "vprintf", "-o", tmp_path / "x", status=1).stderr
    assert "has only" in cubinshim("fix-symbols", original, "--shndx", 900, "-o", tmp_path / "x", status=2).stderr
    assert not (tmp_path / "x").exists()
