"""The rules of a load hold whether the replacement goes in at load, live or under A/B."""

import pytest

from support.bench import MODES, running
from support.elf import Elf, code_id, entries, join_entries
from support.errors import INVALID_IMAGE
from support.kernels import kernel, module
from support.toolkit import cubin, fatbin

every_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)


@every_mode
@pytest.mark.parametrize("lazy", [None, 1])
def test_code_that_the_driver_rejects(bench, mode, lazy):
    edit = bench.patch(cubin(kernel("longer")))
    settings = {"TEST_DRIVER_REJECT": code_id(edit), "TEST_DRIVER_LAZY": lazy} | mode
    client = bench.start(**settings)
    assert running(client, client.function(cubin(module()))) == {code_id(cubin(module()))}
    assert "CUDA_ERROR_INVALID_IMAGE" in client.finish() and "replaced (" not in client.log()
    strict = bench.load(cubin(module()), strict=1, **settings)
    assert (strict.result, strict.handle) == (INVALID_IMAGE, 0) and "`strict`" in strict.log
    assert len([call for call in bench.calls("image") if not call.result]) == len(bench.calls("cuModuleUnload"))


@every_mode
def test_strict_fails_on_a_refusal_and_not_on_a_miss(bench, mode):
    bench.patch(cubin(kernel("longer", name="elsewhere")), "miss.cubin")
    assert bench.load(cubin(module()), strict=1, **mode).result == 0
    bench.patch(cubin(kernel("shorter", signature="float *out")))
    assert bench.load(cubin(module()), **mode).result == 0
    strict = bench.load(cubin(module()), strict=1, **mode)
    assert strict.result == INVALID_IMAGE and "keep the parameter list" in strict.log


@pytest.mark.parametrize("mode", [*MODES, "late"])
@pytest.mark.parametrize("policy", ["auto", "always"])
def test_the_reserved_symbols(bench, mode, policy):
    source = cubin(kernel("shared memory"))
    assert Elf(source).symbol(".nv.reservedSmem.offset0").section == 0
    if mode != "late":
        bench.patch(source)
    client = bench.start(fix_smem=policy, TEST_DRIVER_RESERVED_SYMBOLS=1, **MODES.get(mode, {"live": 1}))
    function = client.function(cubin(module()))
    if mode == "late":
        bench.patch(source)
        client.wait_for("swapped live")
    assert code_id(source) in running(client, function)
    assert any(call.result for call in bench.calls("image")) == (policy == "auto")


@every_mode
def test_a_limit_that_stops_a_splice_is_named(bench, mode):
    bench.patch(cubin(kernel("longer")))
    (entry,) = entries(fatbin(kernel("original"), ["sm_121"], "--compress-mode=size").read_bytes())
    (crowded := bench.directory / "crowded.fatbin").write_bytes(join_entries([entry.record] * 4097))
    lax, strict = (bench.load(crowded, strict=strict, **mode) for strict in (0, 1))
    first, last = lax.log.splitlines()
    assert (lax.result, strict.result) == (0, INVALID_IMAGE) and all(
        "limit" in text for text in (first, last, strict.log)
    )
    assert "edit.cubin never applied" in last and "no function named" not in last
