"""Programs that the driver compiles, as it does those of a plain `nvcc app.cu`."""

import shutil
from dataclasses import replace

import pytest
from snippets import snippet

from support.elf import Elf
from support.errors import INVALID_PTX
from support.kernels import kernel
from support.programs import BUILD, cubinshim
from support.simulator import CHIPS
from support.toolkit import OLDER_NVCC, ROOT, cubin, nvcc, ptx, run, tool

STATE = "__device__ int counter = 7;\n__constant__ float bias[4] = {1, 2, 3, 4};\n"
MAIN = r"""
#include <cstdio>
#include <cstdlib>
#include <unistd.h>
/* Arguments: the threads for `big`, how often to launch `work`, then files to deliver, or "" to take one away.
   After each it waits for the shim's event in the file `swaps`. */
int main(int argc, char **argv) {
    float *out, *in, values[128], set[4] = {10, 20, 30, 40};
    for (int i = 0; i < 128; i++) values[i] = i + 1;
    cudaMalloc(&out, 4096), cudaMalloc(&in, 512);
    cudaMemcpy(in, values, 512, cudaMemcpyHostToDevice);
    cudaMemcpyToSymbol(bias, set, sizeof set);
    for (int step = 0; step <= (argc > 3 ? argc - 3 : 0); step++) {
        int count = 100 * (step + 1);
        if (step && (argv[2 + step][0] ? rename(argv[2 + step], "patches/edit.cubin") : unlink("patches/edit.cubin"))) return 2;
        char wait[200];
        snprintf(wait, sizeof wait, "until [ $(grep -cE '\"(swap|revert|refusal)\"' swaps) -ge %d ]; do sleep 0.1; done", step);
        if (step && system(wait)) return 2;
        cudaMemcpyToSymbol(counter, &count, sizeof count);
        for (int i = 0; i < (argc > 2 ? atoi(argv[2]) : 1); i++) work<<<1, 128>>>(out, in, 3);
        cudaMemcpy(values, out, 4, cudaMemcpyDeviceToHost);
        printf("%c%g", step ? ',' : '[', values[0]);
    }
    divide<<<2, 128>>>(out, in, 3);
    big<<<1, argc > 1 ? atoi(argv[1]) : 32>>>(out, in, 1);
    puts("]");
    return cudaGetLastError() || cudaDeviceSynchronize();
}
"""
BODY = "out[i] = in[i] * {} + counter + bias[n];"


def source(body=None, declarations=""):
    return (
        STATE
        + declarations
        + kernel(body or BODY.format(3))
        + kernel("out[i] = in[i] / in[n] + counter;", "divide")
        + kernel("more registers", "big")
        + MAIN
    )


EDITED = source(BODY.format(5))
BEFORE, AFTER = [143], [145]


def program(text, *flags, **options):
    return nvcc(text, *flags, output="app", **options)


def build(gpu, edited, *flags, against="dump", output="patches/edit.cubin", original=None):
    (gpu.directory / "edit.cu").write_text(edited)
    (gpu.directory / "app.cu").write_text(original or "")
    flags = ["--original", "app.cu"] * bool(original) + list(flags)
    return cubinshim("build", "edit.cu", "--against", against, "-o", output, *flags, cwd=gpu.directory).stderr


def without_addresses(launch):
    """The loader writes a debug build's addresses into moves and calls, and they differ from process to process."""
    code = bytearray(launch.code)
    for at in range(0, len(code), 16):
        if int.from_bytes(code[at : at + 2], "little") & 0xFFF in (0x802, 0x882, 0x943):
            code[at + 2 : at + 12] = bytes(10)
    return replace(launch, code=bytes(code), code_name=None)


def outcome(gpu, *command, has_addresses=False, **settings):
    """What it computes and, on the simulated GPU, what is submitted. `has_addresses` is for code that the loader fills in."""
    result = gpu.run(*command, **settings)
    return result, [
        without_addresses(each) if has_addresses else each for each in gpu.launches
    ] if gpu.simulated else None


def assert_as_rebuilt(gpu, app, rebuilt, *arguments, **settings):
    before, expected = (outcome(gpu, each, *arguments, shim=False, **settings) for each in (app, rebuilt))
    spliced = outcome(gpu, app, *arguments, strict=1, **settings)
    assert spliced == expected and spliced[0] != before[0]
    assert f"work replaced ({gpu.arch}, compiled from PTX)" in gpu.log
    assert not gpu.simulated or spliced[1][1:] == before[1][1:]


def compiler_or_skip(older):
    if older and not OLDER_NVCC.exists() and not (ROOT / "Makefile").exists():
        pytest.skip("the kit has no second toolkit")
    return OLDER_NVCC if older else None


@pytest.mark.chips(*CHIPS)
@pytest.mark.parametrize("older", [False, True], ids=["nvcc", "an older nvcc"])
def test_the_edit_runs_as_rebuilt_and_its_neighbours_as_before(gpu, older):
    compiler = compiler_or_skip(older)
    app, rebuilt = (program(text, "-w", compiler=compiler) for text in (source(), EDITED))
    assert gpu.run(app, dump="dump") == BEFORE
    assert "differ" not in build(gpu, EDITED, *["--nvcc", compiler] * older)
    assert_as_rebuilt(gpu, app, rebuilt)


@pytest.mark.parametrize(
    "flags, threads", [(["-maxrregcount=40"], 1024), (["-G"], 32), (["--use_fast_math", "-Xptxas", "-O1"], 32)], ids=str
)
def test_the_programs_options_hold_for_every_kernel(gpu, flags, threads):
    app, rebuilt = (program(text, *flags) for text in (source(), EDITED))
    gpu.run(app, threads, dump="dump")
    assert "reproduce 3 of 3" in build(gpu, EDITED, "--", *flags, original=source())
    assert_as_rebuilt(gpu, app, rebuilt, threads, has_addresses="-G" in flags)


@pytest.mark.chips(121)
def test_the_programs_register_limit_needs_no_flag_and_the_users_overrides_it(gpu):
    gpu.needs_simulator()
    app = program(source(), "-maxrregcount=40")
    gpu.run(app, dump="dump")
    for flags, registers in [([], 40), (["--", "-maxrregcount=56"], 56)]:
        build(gpu, source("more registers"), "-f", "work", *flags)
        gpu.run(app, strict=1)
        assert [launch.registers for launch in gpu.launches[::2]] == [registers, 40]


@pytest.mark.parametrize(
    "body, declarations",
    [
        ("out[i] = fresh[i & 1] + counter;", "__device__ float fresh[2] = {4, 9};"),
        ("out[i] = extra[i & 1] + bias[n];", "__constant__ float extra[2] = {4, 9};"),
        ('if (n < 0) printf("%d", counter); out[i] = sinf(in[i] * 1e6f);', "#include <cstdio>\n"),
        ("shared memory", ""),
    ],
    ids=["a variable", "a constant", "printf and a table", "shared memory"],
)
def test_new_state_leaves_the_neighbours_alone(gpu, body, declarations):
    app, edited = program(source()), source(body, declarations)
    before = outcome(gpu, app, dump="dump")
    build(gpu, edited, original=source())
    spliced = outcome(gpu, app, strict=1)
    assert spliced[0] == gpu.run(program(edited), shim=False) != before[0]
    # The stack is the context's, and printf raises it as it would in a rebuild.
    assert not gpu.simulated or [each.code for each in spliced[1][1:]] == [each.code for each in before[1][1:]]


@pytest.mark.chips(*CHIPS)
def test_the_dump_the_profile_and_the_pin_describe_what_ran(gpu):
    gpu.run(program(source(), "-maxrregcount=40"), dump="dump", profile=1, report="events")
    profile = gpu.report()["profile"]
    rows = {row["function"]: row for row in profile}
    for name, launch in zip(["work", "divide", "big"], gpu.launches, strict=True):
        dumped = Elf(gpu.directory / rows[name]["dump"])
        assert dumped.bytes[dumped.by_name[f".text.{name}"].offset :].startswith(launch.code)
        assert rows[name]["code"] in cubinshim("inspect", rows[name]["dump"], "-f", name).stdout
    build(gpu, EDITED)
    assert f'code: ["{rows["work"]["code"]}-'.encode() in (gpu.patches / "edit.cubin").read_bytes()


@pytest.mark.chips(*CHIPS)
@pytest.mark.parametrize("older", [False, True], ids=["nvcc", "an older nvcc"])
def test_live_swap_and_an_a_a_control(gpu, older):
    compiler = compiler_or_skip(older)
    app, nvcc_flags = program(source(), "-w", compiler=compiler), ["--nvcc", compiler] * older
    before = outcome(gpu, app, dump="dump")
    build(gpu, EDITED, *nvcc_flags, output="late.cubin")
    swapped = outcome(gpu, app, 32, 1, "late.cubin", "", live=1, report="swaps")
    assert swapped[0] == [143, 245, 343]
    if gpu.simulated:
        rebuilt = outcome(gpu, program(EDITED, "-w", compiler=compiler), shim=False)
        assert swapped[1] == [before[1][0], rebuilt[1][0], *before[1]]

    assert "A/A control" in build(gpu, source(), "-f", "work", *nvcc_flags)
    control = outcome(gpu, app, 32, 60, ab=1, report="events")
    (result,) = gpu.report()["ab"]
    assert control[0] == BEFORE and result["control"] and result["launches"] == 60 and "not swapped" not in gpu.log
    assert not gpu.simulated or set(control[1]) == set(before[1])


def test_a_b_runs_both_bodies(gpu):
    app = program(source())
    gpu.needs_simulator()
    bodies = {outcome(gpu, each, shim=False)[1][0] for each in (app, program(EDITED))}
    build(gpu, EDITED, against=app)
    gpu.run(app, 32, 60, ab=1)
    assert set(gpu.launches[:60]) == bodies and "A/B: edit.cubin: work" in gpu.log


@pytest.mark.chips(*CHIPS)
def test_a_file_built_against_the_executable_serves_on_any_newer_gpu(gpu):
    app = program(source())
    assert "build against a dump" not in build(gpu, EDITED, against=app)
    assert_as_rebuilt(gpu, app, program(EDITED))


@pytest.mark.chips(121)
def test_that_file_is_not_for_another_program(gpu):
    build(gpu, EDITED, against=program(source()))
    assert gpu.run(program(source(BODY.format(4)))) == [144] and "from other PTX than" in gpu.log


@pytest.mark.chips(121)
def test_the_pin_outlasts_a_change_elsewhere_in_the_module(gpu):
    gpu.run(program(source()), dump="dump")
    build(gpu, EDITED)
    assert gpu.run(program(source() + kernel("shorter", "added")), strict=1) == AFTER


def test_what_plain_nvcc_makes_of_an_edit_serves_too(gpu):
    app = program(source())
    gpu.patch(nvcc(EDITED, "-fatbin", output="edit.fatbin"))
    assert_as_rebuilt(gpu, app, program(EDITED))
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    assert gpu.run(app, strict=1) == [1]


@pytest.mark.chips(121)
def test_a_cubin_that_cannot_serve_is_refused_with_the_way_out(gpu):
    gpu.patch(cubin(kernel("shorter"), "sm_80"))
    assert gpu.run(program(source())) == BEFORE
    assert f"compiles its PTX to {gpu.arch} code; run it with --dump DIR" in gpu.log


@pytest.mark.chips(121)
def test_a_file_from_an_earlier_release_is_said_at_the_load_to_need_building_again(gpu):
    """Such a file has no PTX, and is pinned to other code: so is one built against a bare cubin."""
    build(gpu, EDITED, "-f", "work", against=cubin(source(BODY.format(4)), gpu.arch))
    assert gpu.run(program(source()), log="error") == BEFORE and "must be built again" in gpu.log


@pytest.mark.chips(121)
def test_a_dump_from_an_earlier_release_still_serves(gpu):
    """It has no options, and its cubin is not what ran."""
    app = program(source())
    gpu.run(app, dump="dump")
    (dumped,) = (gpu.directory / "dump").glob("*.cubin")
    dumped.with_suffix(".options").unlink()
    shutil.copy(cubin(source(), gpu.arch, "-Xptxas", "-O1"), dumped)
    build(gpu, EDITED)
    assert_as_rebuilt(gpu, app, program(EDITED))


def test_check_compiles_as_the_load_does(gpu):
    app = program(source(), "-w", compiler=compiler_or_skip(True))
    gpu.run(app, dump="dump")
    build(gpu, EDITED, "--nvcc", OLDER_NVCC)
    for target in (["dump"], [app, "--arch", gpu.arch]):
        assert gpu.attempt(BUILD / "cubinshim", "check", *target, "--dir", "patches", shim=False) == 0, gpu.output
        assert "work replaced" in gpu.output


def test_forced_ptx(gpu):
    variable = "CUDA_FORCE_JIT" if gpu.sm == 90 else "CUDA_FORCE_PTX_JIT"  # two names for one switch
    app, rebuilt = (program(text, f"-arch={gpu.arch}") for text in (source(), EDITED))
    gpu.run(app, dump="dump", **{variable: 1})
    assert sorted(path.suffix for path in (gpu.directory / "dump").iterdir()) == [
        ".cubin",
        ".jsonl",
        ".options",
        ".ptx",
    ]
    build(gpu, EDITED)
    assert_as_rebuilt(gpu, app, rebuilt, **{variable: 1})
    (gpu.patches / "edit.cubin").rename(gpu.directory / "late.cubin")
    assert gpu.run(app, 32, 1, "late.cubin", live=1, report="swaps", **{variable: 1}) == [143, 245]


OTHER_FILE = "__device__ float times(float x, float by) { return x * by; }\n"
CALLING = "out[i] = times(in[i], {}) + counter + bias[n];"


def linked_program(gpu, factor, other=OTHER_FILE, **options):
    text = source(CALLING.format(factor), "__device__ float times(float, float);\n")
    other = nvcc(other, "-dc", "-w", output="other.o", name="other.cu", **options)
    return text, program(text, "-rdc=true", "-w", other, **options)


@pytest.mark.parametrize("older", [False, True], ids=["nvcc", "an older nvcc"])
def test_relocatable_ptx_that_the_driver_links(gpu, older):
    compiler = compiler_or_skip(older)
    (text, app), (edited, _) = (linked_program(gpu, factor, compiler=compiler) for factor in (3, 5))
    before = outcome(gpu, app, dump="dump", profile=1)
    assert before[0] == BEFORE and "code unknown" not in gpu.log
    build(gpu, edited, *["--nvcc", compiler] * older, original=text)
    spliced = outcome(gpu, app, strict=1)
    assert spliced[0] == AFTER
    if gpu.simulated:
        # The loader writes addresses into linked code, so only a kernel without any has the same bytes each time.
        (dumped,) = (gpu.directory / "dump").glob("*.cubin")
        assert spliced[1][2] == before[1][2] and before[1][2].code in dumped.read_bytes()


@pytest.mark.parametrize("native", [False, True], ids=["linked by the driver", "linked by nvlink"])
def test_a_live_swap_in_linked_code_sees_the_programs_variables(gpu, native):
    flags = ["-rdc=true", *[f"-arch={gpu.arch}"] * native]
    app = program(source(), *flags)
    gpu.run(app, dump="dump")
    build(gpu, EDITED, output="late.cubin", original=source())
    results = gpu.run(app, 32, 1, "late.cubin", live=1, report="swaps", CUDA_LOG_FILE="stderr")
    refused = native and gpu.sm >= 100
    assert results == [143, 243 if refused else 245] and ("it is linked code" in gpu.log) == refused
    assert "Returning" not in gpu.log


def test_a_device_function_in_relocatable_ptx(gpu):
    _, app = linked_program(gpu, 3)
    gpu.run(app, dump="dump")
    build(gpu, OTHER_FILE.replace("x * by", "x * by + 2"), "--separate")
    assert gpu.run(app, strict=1) == AFTER


LOADS_WITH_OPTIONS = """
    options = eval(sys.argv[2])
    module = get("cuModuleLoadDataEx", read(sys.argv[1]), len(options), (c_int * len(options))(*options), (c_void_p * len(options))(*options.values()))
    answer = [launch(get("cuModuleGetFunction", module, name), block=32) for name in (b"work", b"divide", b"big")]
"""


@pytest.mark.chips(90)
@pytest.mark.parametrize(
    "options",
    [{0: 32}, {1: 800}, {0: 100, 1: 640}, {7: 0}, {11: 1}, {13: 1, 14: 1}, {16: 1}, {31: 4, 32: 512}],
    ids=str,
)
def test_the_loads_own_jit_options(gpu, options):
    gpu.needs_simulator()
    original, rebuilt = (snippet(LOADS_WITH_OPTIONS, ptx(text), options) for text in (source(), EDITED))
    settings = {"execute": False, "has_addresses": 11 in options or 16 in options}
    expected = outcome(gpu, *rebuilt, shim=False, **settings)
    gpu.patch(nvcc(EDITED, "-fatbin", output="edit.fatbin"))
    assert outcome(gpu, *original, strict=1, **settings) == expected and expected[0] == [0, 0, 0]


@pytest.mark.chips(121)
def test_ptx_that_does_not_compile_fails_as_it_would_have(gpu):
    gpu.patch(cubin(kernel("shorter"), gpu.arch))
    (gpu.directory / "bad.ptx").write_text(ptx(source()).read_text().replace("ret;", "nonsense;"))
    assert gpu.run(*snippet('answer = cuda.cuModuleLoad(byref(c_void_p()), b"bad.ptx")')) == INVALID_PTX
    assert "from PTX, and compiling that failed: ptxas" in gpu.log


# The program itself is idle, so the CPU time that passes is the compiler's, however busy the machine is.
EXITS_WHILE_IT_COMPILES = """
    get("cuModuleLoad", sys.argv[1].encode())
    os.rename("slow.fatbin", "patches/slow.fatbin")
    until = time.process_time() + 2
    while time.process_time() < until:
        time.sleep(0.1)
"""


@pytest.mark.chips(121)
def test_an_exit_while_the_watcher_compiles(gpu):
    """The replacement's PTX gains kernels that would take the driver minutes."""
    steps = "".join(
        f"fma.rn.f32 f{i + 1}, f{i}, f{i}, f{max(0, i - 40)}; st.f32 [at+{4 * i}], f{i + 1};\n" for i in range(3000)
    )
    entry = ".entry slow{}(.param .u64 p) {{ .reg .f32 f<3001>; .reg .u64 at; ld.param.u64 at, [p]; ld.f32 f0, [at];\n{}}}\n"
    text = ptx(kernel("shorter")).read_text() + "".join(entry.format(number, steps) for number in range(100))
    parts = [cubin(kernel("shorter"), "sm_75"), gpu.directory / "slow.ptx"]
    parts[1].write_text(text)
    images = [f"--image3=kind={kind},sm=75,file={path}" for kind, path in zip(["elf", "ptx"], parts, strict=True)]
    run(tool("fatbinary"), "--64", f"--create={gpu.directory}/slow.fatbin", *images)
    gpu.run(*snippet(EXITS_WHILE_IT_COMPILES, ptx(kernel("original"))), live=1)
    assert "the program ended first" in gpu.log


LOADS_ON_THREADS = """
    def load(path):
        call("cuCtxSetCurrent", context)
        for _ in range(4):
            answer.append(launch(get("cuModuleGetFunction", get("cuModuleLoad", path.encode()), b"divide")))

    answer, threads = [], [threading.Thread(target=load, args=[path]) for path in sys.argv[1:] * 3]
    [thread.start() for thread in threads], [thread.join() for thread in threads]
"""


@pytest.mark.chips(121)
def test_the_shim_and_the_driver_compile_side_by_side(gpu):
    gpu.patch(nvcc(EDITED, "-fatbin", output="edit.fatbin"))
    modules = ptx(source()), ptx(kernel("float division", "unrelated")).read_text().replace("unrelated", "divide")
    (gpu.directory / "other.ptx").write_text(modules[1])
    (gpu.patches / "cubinshim.yaml").write_text("templates: [{replacement: edit.cubin, functions: work}]")
    assert gpu.run(*snippet(LOADS_ON_THREADS, modules[0], "other.ptx"), CUDA_CACHE_DISABLE=1, strict=1) == [0] * 24
    assert gpu.log.count("work replaced") == 12
