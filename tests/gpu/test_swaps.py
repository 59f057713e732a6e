"""Live swap and A/B."""

import pytest
from snippets import snippet

from support.kernels import STATE, kernel, module, stateful
from support.toolkit import cubin, fatbin, link, relocatable


def test_a_swap_and_a_revert_see_the_programs_state(gpu):
    original, edited = (cubin(stateful(f"out[i] = counter {sign} bias;"), gpu.arch) for sign in "+-")
    results = gpu.scenario("with_state", original, edited, "", live=1, report="events")
    assert "work replaced" in gpu.log and "reverted" in gpu.log
    assert [values[0] for values in results] == [100 + 10, 200 - 20, 300 + 30]


def adding(name, number):
    """Both count their launches in `seen`."""
    own = f"__device__ int seen, {name}_base = {number}; __constant__ double {name}_gain = {number};"
    body = f'out[i] = {name}_base * 1000 + {name}_gain * bias + "{number}{number + 1}"[i & 1]; if (i == 1) out[i] += ++seen;'
    return STATE + own + kernel(body, name)


@pytest.mark.parametrize("route", ["at load", "live", "from PTX"])
def test_two_files_that_each_add_state(gpu, route):
    source = module("", STATE, before="", after="out[i] = counter + bias;")

    def compiled(text):
        return fatbin(text, ["compute_75"]) if route == "from PTX" else cubin(text, gpu.arch)

    files = [compiled(adding("before", 2)), compiled(adding("work", 5))]
    before, work = 2000 + 20 + ord("3"), 5000 + 50 + ord("6")
    if route == "live":
        results = gpu.scenario("neighbours", compiled(source), *files, live=1, report="events")
        assert results[1][0] == before + 1 and results[2] == [before + 2, work + 3, 15]
        return
    for number, path in enumerate(files):
        (gpu.patches / f"{number}{path.suffix}").write_bytes(path.read_bytes())
    assert gpu.scenario("neighbours", compiled(source)) == [[before + 1, work + 2, 15]]


def test_a_version_that_stays_keeps_sharing_its_variable(gpu):
    """The writer's next version is refused, in the same look at the directory that brings the reader's."""
    script = """
    from scenarios import Work, deliver
    work, answer = Work(sys.argv[1]), []
    for step, (writer, reader) in enumerate([sys.argv[2:4], sys.argv[4:6]]):
        os.mkdir(str(step))
        for name, path in ("writer", writer), ("reader", reader):
            open(f"{step}/{name}.cubin", "wb").write(read(path))
        os.symlink(str(step), "next")
        os.rename("next", "current")
        while not os.path.exists("events") or read("events").count(b'"swap"') < 2 + step:
            time.sleep(0.01)
        work.values[2].value = 11 + step
        for name in b"before", b"work":
            work.function = get("cuModuleGetFunction", work.module, name)
            result = work.result()[0]
        answer.append(result)
    """
    edits = [("x = n;", "before"), ("out[i] = x;", "work")]
    edits += [("x = n; ((const int **)out)[4] = &bias;", "before"), ("out[i] = -x;", "work")]
    files = (cubin(STATE + "__device__ int x;" + kernel(*edit), gpu.arch) for edit in edits)
    (gpu.directory / "current").symlink_to("patches")
    command = snippet(script, cubin(stateful(), gpu.arch), *files)
    assert gpu.run(*command, live=1, dir="current", report="events") == [11, -12] and "not swapped" in gpu.log


def test_a_template_picks_another_callee(gpu):
    callees = "".join(f"__device__ float {name}(float x) {{{{ return x * {{}}; }}}}" for name in ("first", "second"))
    caller = "__device__ float first(float), second(float);" + kernel("out[i] = first(n) + second(n);")
    template = "templates: [{{replacement: edit.cubin, functions: [_Z{}f], separate: true}}]"
    (gpu.patches / "cubinshim.yaml").write_text(template.format("5first"))
    (gpu.directory / "other").write_text(template.format("6second"))
    gpu.patch(relocatable(callees.format(100, 200), gpu.arch))
    script = """
    from scenarios import Work, deliver
    work = Work(sys.argv[1])
    answer = [work.result()[0]]
    deliver("other", "cubinshim.yaml")
    answer.append(work.result()[0])
    """
    linked = link(gpu.arch, *(relocatable(source, gpu.arch) for source in (caller, callees.format(1, 2))))
    assert gpu.run(*snippet(script, linked), live=1, report="events") == [306, 603]


@pytest.mark.parametrize("factor, verdicts", [(2, ["slower"]), (1, ["same", "inconclusive"])], ids=["slow", "A/A"])
def test_verdicts(gpu, factor, verdicts):
    """The simulated GPU's time follows the instructions that it executes, so less work will do there."""
    rounds, launches = (100, 400) if gpu.simulated else (4000, 2000)
    original, edited = (
        cubin(kernel(f"float v = in[i]; for (int j = 0; j < {count} * n; j++) v = v * v + 0.1f; out[i] = v;"), gpu.arch)
        for count in (rounds, rounds * factor)
    )
    gpu.patch(edited)
    gpu.scenario("loop", original, launches, ab=1, report="events")
    (result,) = gpu.report()["ab"]
    print(result)
    assert result["verdict"] in verdicts and result["launches"] == launches
    assert result["interval"][0] <= result["ratio"] <= result["interval"][1]
    assert result["ratio"] == pytest.approx(factor, rel=0.25)
