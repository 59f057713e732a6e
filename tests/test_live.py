"""Swapping kernels in a running program."""

import shutil

import pytest

from support.bench import code_of
from support.elf import Elf, code_id
from support.kernels import CALLER, STATE, helper, kernel, module, stateful
from support.toolkit import cubin, fatbin, link, relocatable

LAUNCHES = [
    call + suffix
    for call in ("cuLaunchKernel", "cuLaunchKernelEx", "cuLaunchCooperativeKernel")
    for suffix in ("", "_ptsz")
]


def swap(client, source, name="edit.cubin"):
    times = client.log().count("swapped live")
    client.bench.patch(source, name)
    client.wait_for("swapped live", times + 1)


def revert(client, name="edit.cubin"):
    times = client.log().count("reverted to")
    (client.bench.patches / name).unlink()
    client.wait_for("reverted to", times + 1)


@pytest.mark.portable
@pytest.mark.threaded
def test_add_change_and_delete_by_every_call_and_handle(bench):
    client = bench.start(live=1)
    library_kernel = client.kernel(fatbin(module(), ["sm_121"], "--compress-mode=size"))
    library = client.library
    handles = [
        client.function(cubin(module())),
        library_kernel,
        client.do("kernel_function", kernel=library_kernel),
        client.do("get_function", module=client.do("get_module", library=library), name="work"),
        client.do("first_function", module=client.do("load", path=cubin(kernel("original")))),
        client.do(
            "first_kernel",
            library=client.do("load", call="cuLibraryLoadData", path=cubin(kernel("original")), scribble=1),
        ),
    ]

    def running():
        return {client.launch(handle, call=call).launch for handle in handles for call in LAUNCHES}

    assert running() == {code_of("original")}
    programs_own_module = bench.calls("launch")[-1].module
    for step, edit in enumerate(["shorter", "barriers"], 1):
        bench.patch(cubin(kernel(edit)))
        client.wait_for("swapped live", 4 * step)
        assert running() == {code_of(edit)}
    (bench.patches / "edit.cubin").unlink()
    client.wait_for("reverted to the program's own code", 4)
    assert running() == {code_of("original")} and bench.calls("launch")[-1].module == programs_own_module


def test_a_file_that_was_there_at_the_start_can_be_reverted(bench):
    bench.patch(cubin(kernel("longer")))
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    first = client.launch(function)
    revert(client)
    assert (first.launch, client.launch(function).launch) == (code_of("longer"), code_of("original"))
    swap(client, cubin(kernel("longer")))
    assert client.launch(function).module == first.module


def test_a_torn_or_refused_file_or_configuration_changes_nothing(bench):
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    swap(client, cubin(kernel("longer")))
    for contents, reason in [
        (cubin(kernel("shorter")).read_bytes()[:900], "cut short"),
        (b"", "the file is empty"),
        (cubin(kernel("shorter", signature="float *out")), "keep the parameter list"),
    ]:
        bench.patch(contents)
        client.wait_for(reason)
        assert client.launch(function).launch == code_of("longer")
    bench.patch(cubin(kernel("longer")))
    bench.configure("tempaltes:")
    client.wait_for("unknown key")
    assert client.launch(function).launch == code_of("longer")
    bench.configure("templates: [{replacement: edit.cubin, functions: other}]")
    client.wait_for("reverted")
    assert client.launch(function).launch == code_of("original")


@pytest.mark.parametrize("end", ["destroy_context", "detach_context", "destroy_green"])
def test_several_contexts_and_devices(bench, end):
    client = bench.start(live=1, TEST_DRIVER_DEVICES="121,90")
    function = client.kernel(fatbin(module(), ["sm_90", "sm_121"]))
    first_stream = client.do("new_stream")
    second = client.do("new_context", device=1)
    swap(client, fatbin(kernel("longer"), ["sm_90", "sm_121"]))
    here, there = client.launch(function), client.launch(function, stream=first_stream)
    assert (here.device, here.launch) == (1, code_id(cubin(kernel("longer"), "sm_90")))
    assert (there.device, there.launch) == (0, code_of("longer"))

    client.do(end, context=second)
    assert client.do("new_context", device=0) == second, "the handle comes back for another device"
    assert client.launch(function).launch == code_of("longer")
    client.do("unload", library=client.library)
    assert sorted(call.module for call in bench.calls("cuModuleUnload")) == [
        there.module,
        bench.calls("launch")[-1].module,
    ]


@pytest.mark.parametrize("end", ["reset_primary", "release_primary"])
def test_the_end_of_a_primary_context(bench, end):
    bench.patch(cubin(kernel("longer")))
    client = bench.start(ab=1)
    function = client.kernel(cubin(module()))
    for _ in range(2):
        client.do("use_context", context=client.do("retain_primary"))
        client.launch(client.function(cubin(module())), count=20)
        client.launch(function, count=20)
        client.do(end)
    assert [call.launch for call in bench.calls("launch")].count(code_of("longer")) == 40


def test_attributes_set_before_and_after_a_swap(bench):
    client = bench.start(live=1)
    handle = client.kernel(cubin(module()))
    function = client.do("kernel_function", kernel=handle)
    client.do("function_attribute", function=function, attribute=8, value=70000)
    client.do("kernel_attribute", kernel=handle, attribute=8, value=60000)
    client.do("kernel_cache", kernel=handle, value=2)
    client.do("function_banks", function=function, value=1)
    swap(client, cubin(kernel("longer")))
    first = client.launch(handle, shared=65000)
    assert (first.launch, first.dynamic_limit, first.cache) == (code_of("longer"), 70000, 2)
    assert bench.calls("cuFuncSetSharedMemConfig")[-1].module == first.module
    client.do("kernel_attribute", kernel=handle, attribute=9, value=50)
    client.do("function_cache", function=function, value=3)
    second = client.launch(function)
    assert (second.launch, second.carve_out, second.cache) == (code_of("longer"), 50, 3)


@pytest.mark.parametrize("owner", ["module", "library"])
def test_the_second_module_shares_the_programs_state(bench, owner):
    declarations = "#include <cstdio>\n" + STATE + "__device__ int own; __device__ int *pointer = &counter;"
    client = bench.start(live=1)
    function = (client.function if owner == "module" else client.kernel)(cubin(stateful()))
    where = {owner: getattr(client, owner)}
    addresses = [client.do("set_variable", name=name, value=11, **where) for name in ("counter", "table", "scale")]
    swap(client, cubin(stateful('printf("x"); out[i] = counter + own + *pointer + scale[0];', declarations)))
    first = client.launch(function)
    counter, unused_table, own, *_ = first.addresses
    assert (counter, unused_table, first.constant) == (addresses[0], 0, 11) and own not in (0, *addresses)
    client.do("set_variable", name="scale", value=12, **where)
    assert client.launch(function).constant == 12

    second = Elf(bench.image())
    assert second.contents(second.symbol("pointer")) == addresses[0].to_bytes(8, "little")
    assert second.by_name[".rela.nv.constant4"].size == second.by_name[".nv.merc.rela.nv.constant.pic"].size == 24 * 4
    assert [name for name in second.by_name if name.startswith(".text.")] == [".text.work"]

    assert client.launch(function, stream=client.do("new_stream")).launch == code_id(cubin(stateful()))
    assert "can follow on one stream only" in client.log()
    assert client.launch(function).launch == code_id(cubin(stateful()))


POINTERS = "__device__ __noinline__ float f(float x) { return x + 1; } __device__ __noinline__ float g(float x) { return x * 3; } __device__ float (*pick[2])(float) = {f, g};"

UNSWAPPABLE = {
    "managed": (lambda factor: cubin("__managed__ int m;" + kernel(f"out[i] = m * {factor};")), "managed variable m"),
    "function pointers": (
        lambda factor: cubin(
            POINTERS + kernel("out[i] = pick[n](1);", "other") + kernel(f"out[i] = pick[n](in[i]) * {factor};")
        ),
        "function pointers",
    ),
    "linked": (
        lambda factor: link("sm_121", relocatable("__device__ int g;" + kernel(f"out[i] = g * {factor};"))),
        "address of g in its instructions",
    ),
}


@pytest.mark.parametrize("case", UNSWAPPABLE)
def test_state_that_cannot_be_shared(bench, case):
    make, reason = UNSWAPPABLE[case]
    client = bench.start(live=1)
    function = client.function(make(3))
    bench.patch(make(5))
    client.wait_for("a new run without `ab` applies the change at load")
    assert reason in client.log() and client.launch(function).launch == code_id(make(3))
    client = bench.start(live=1)
    function = client.function(make(3))
    (bench.patches / "edit.cubin").unlink()
    client.wait_for("work not reverted")
    assert client.launch(function).launch == code_id(make(5))


def test_a_running_variable_cannot_be_realigned(bench):
    def compiled(alignment):
        declarations = f"__device__ int a; __device__ __align__({alignment}) float v[4]; __device__ int z;"
        return cubin(declarations + kernel("out[i] = v[0] + v[1] * v[2] + v[3] + a + z;"))

    client = bench.start(live=1)
    function = client.function(compiled(4))
    bench.patch(compiled(16))
    client.wait_for("more alignment")
    assert client.launch(function).launch == code_id(compiled(4)) and "swapped live" not in client.log()


def test_a_device_function_swaps_its_kernel(bench):
    bench.configure("templates: [{replacement: edit.cubin, separate: true}]")
    client = bench.start(live=1)
    function = client.function(link("sm_121", relocatable(CALLER), relocatable(helper())))
    first = client.launch(function)
    swap(client, relocatable(helper("longer")))
    assert client.launch(function).module != first.module
    assert code_id(bench.image(), "_Z6helperf") == code_id(relocatable(helper("longer")), "_Z6helperf")


def test_several_kernels_must_be_independent(bench):
    bench.configure("templates: [{replacement: edit.cubin}]")
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    bench.patch(cubin(module("longer", after="shorter")))
    client.wait_for("set `independent`", 2)
    assert client.launch(function).launch == code_of("original")
    bench.configure("templates: [{replacement: edit.cubin, independent: true}]")
    client.wait_for("swapped live", 2)
    assert client.launch(function).launch == code_of("longer")


def test_an_edit_of_the_replacements_own_data(bench):
    def edit(value):
        return cubin(f"__constant__ int own = {value};" + kernel("out[i] = own;"))

    bench.patch(edit(1))
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    assert client.launch(function).constant == 1
    swap(client, edit(2))
    assert client.launch(function).constant == 2


@pytest.mark.parametrize("first_at_load", [False, True])
def test_two_files_that_add_one_variable_share_it(bench, first_at_load):
    def edit(name, step):
        return cubin("__device__ int seen;" + kernel(f"out[i] = atomicAdd(&seen, {step});", name))

    if first_at_load:
        bench.patch(edit("before", 1), "before.cubin")
    client = bench.start(live=1)
    work = client.function(cubin(module()))
    before = client.do("get_function", module=client.module, name="before")
    if not first_at_load:
        swap(client, edit("before", 1), "before.cubin")
    swap(client, edit("work", 1))
    (seen,) = client.launch(work).addresses
    for name, step, file in [("work", 2, "edit.cubin"), ("before", 2, "before.cubin"), ("work", 3, "edit.cubin")]:
        swap(client, edit(name, step), file)
        assert client.launch(before).addresses == client.launch(work).addresses == [seen]

    revert(client, "before.cubin")
    swap(client, edit("work", 4))
    (fresh,) = client.launch(work).addresses
    swap(client, edit("before", 1), "before.cubin")
    assert client.launch(before).addresses == [fresh] != [seen]


@pytest.mark.parametrize("mode", ["live", "ab"])
def test_a_second_kernel_that_shows_in_a_later_module(bench, mode):
    bench.configure("templates: [{replacement: edit.cubin}]")
    client = bench.start(**{mode: 1})
    first = client.function(cubin(kernel("original")))
    edit = bench.patch(cubin(kernel("longer") + kernel("shorter", "consumer")))
    client.wait_for("work replaced")
    client.function(cubin(kernel("original", "consumer")), "consumer")
    if mode == "live":
        edit.unlink()
    client.wait_for("set `independent`", 2)
    assert {client.launch(first).launch for _ in range(8)} == {code_of("longer" if mode == "live" else "original")}


def test_one_file_for_a_kernel_and_one_for_its_callee(bench):
    bench.configure("templates: [{replacement: edit.cubin, separate: true}]")
    bench.patch(relocatable(helper("longer")))
    client = bench.start(live=1)
    function = client.function(link("sm_121", relocatable(CALLER), relocatable(helper())))
    first = client.launch(function)
    swap(client, relocatable(CALLER.replace("+ n", "- n")), "kernel.cubin")
    both = client.launch(function)
    assert both.launch != first.launch and "kernel.cubin + edit.cubin: work" in client.log()
    assert code_id(bench.image(), "_Z6helperf") == code_id(relocatable(helper("longer")), "_Z6helperf")
    (bench.patches / "edit.cubin").unlink()
    client.wait_for("swapped live", 2)
    assert client.launch(function).launch == both.launch
    assert code_id(bench.image(), "_Z6helperf") == code_id(relocatable(helper()), "_Z6helperf")


@pytest.mark.parametrize("why", ["cooperative", "attribute", *range(5), None])
def test_lower_occupancy_is_refused_where_the_program_may_rely_on_it(bench, why):
    client = bench.start(live=1)
    function = client.kernel(cubin(module()))
    if isinstance(why, int):
        client.do("occupancy", function=function, how=why)
    words = {
        "cooperative": {"call": "cuLaunchCooperativeKernel"},
        "attribute": {"call": "cuLaunchKernelEx", "attribute": 2},
    }.get(why, {})
    swap(client, cubin(kernel("shorter")))
    assert client.launch(function, **words).launch == code_of("shorter")
    swap(client, cubin(kernel("more registers")))
    assert client.launch(function, **words).launch == code_of("more registers" if why is None else "original")
    assert ("its occupancy is lower" in client.log()) == (why is not None)


@pytest.mark.parametrize("mode", ["live", "ab"])
def test_captures_are_left_alone(bench, mode):
    """The driver counts as a violation any event or copy on the stream, and any unsafe call meanwhile."""
    client = bench.start(profile=1, **{mode: 1})
    function = client.function(cubin(stateful()))
    stream = client.do("new_stream")
    edit = bench.patch(cubin(stateful("out[i] = bias;")))
    client.wait_for("work replaced")
    client.launch(function, count=20)
    client.do("begin_capture", stream=stream)
    client.launch(function, stream=stream, count=10)
    client.launch(function, count=10)
    client.do("end_capture", stream=stream)
    assert {call.launch for call in bench.calls("launch") if call.captured} == {code_id(cubin(stateful()))}
    assert code_id(edit) in {call.launch for call in bench.calls("launch")[-10:]}
    client.finish()


def test_a_load_that_runs_out_of_memory_is_tried_again(bench):
    failure = {"TEST_DRIVER_FAIL_CALL": "cuModuleLoadData", "TEST_DRIVER_FAIL_NUMBER": 2, "TEST_DRIVER_FAIL_CODE": 2}
    client = bench.start(live=1, **failure)
    function = client.function(cubin(module()))
    bench.patch(cubin(kernel("longer")))
    client.wait_for("swapped live")
    assert client.launch(function).launch == code_of("longer") and "not swapped yet" in client.log()


@pytest.mark.parametrize(
    "rejected, message", [("TEST_DRIVER_REJECT", "its load with"), ("TEST_DRIVER_REJECT_LAUNCH", "its launch with")]
)
def test_the_original_runs_if_the_driver_rejects_the_second_module(bench, rejected, message):
    client = bench.start(live=1, **{rejected: code_of("longer")})
    function = client.function(cubin(module()))
    bench.patch(cubin(kernel("longer")))
    client.wait_for("edit.cubin: work")
    client.launch(function, count=5)
    assert [call.launch for call in bench.calls("launch")] == [code_of("original")] * 5
    assert ("swapped live" in client.log()) == (rejected == "TEST_DRIVER_REJECT_LAUNCH")
    assert client.log().count(f"not swapped: the driver answered {message}") == 1


def test_an_attribute_that_the_replacement_cannot_take(bench):
    client = bench.start(live=1)
    function = client.function(cubin(module()))
    client.do("function_attribute", function=function, attribute=8, value=99 * 1024)
    swap(client, cubin(kernel("shared memory")))
    assert (
        client.launch(function).launch == code_of("original")
        and "an attribute that the program had set" in client.log()
    )


@pytest.mark.threaded
@pytest.mark.parametrize("mode", ["live", "ab"])
def test_threads_launch_while_the_directory_changes_1000_times(bench, mode):
    """Each thread counts its launches against the driver's count, and the driver knows a stale module."""
    edits = [shutil.copy(cubin(kernel(edit)), bench.directory / edit) for edit in ("longer", "shorter")]
    log = bench.directory / "log"
    bench.run(
        "hosts",
        "swap_storm",
        cubin(module()),
        bench.patches / "edit.cubin",
        *edits,
        TEST_DRIVER_COUNTS_LAUNCHES=1,
        TEST_DRIVER_LOG=None,
        log_file=log,
        **{mode: 1},
    )
    assert log.read_text().count("reverted") > 5 and "not swapped" not in log.read_text()


@pytest.mark.parametrize("sm", [75, 86, 89, 90, 100, 121])
def test_a_kernel_that_takes_a_constants_address_is_not_swapped(bench, sm):
    """Another kernel could read through that pointer after the program has changed the constant."""
    original, reads, points = (
        cubin("__constant__ float table[4];" + kernel(body), f"sm_{sm}")
        for body in ("out[i] = table[n];", "out[i] = table[n] * 2;", "*(const float **)out = &table[n];")
    )
    client = bench.start(live=1, TEST_DRIVER_DEVICES=sm)
    function = client.function(original)
    swap(client, reads)
    bench.patch(points)
    client.wait_for("not swapped: it takes the address of __constant__ data")
    assert client.launch(function).launch == code_id(reads)
