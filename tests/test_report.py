"""report: over several processes, on missing code and replays, and as a page."""

import json
import re
from html.parser import HTMLParser

import pytest

from support.elf import code_id
from support.kernels import kernel, module
from support.programs import PROGRAMS, cubinshim, cubinshim_on_a_terminal
from support.toolkit import cubin


@pytest.mark.plain
def test_four_ranks_share_a_dump_and_a_report(bench):
    bench.patch(cubin(kernel("longer")))
    bench.patch(cubin(kernel("shorter", "lonely", "float *out")), "refused.cubin")
    (bench.directory / "script").write_text(
        f"new_context\nload path={cubin(module())}\nload path={cubin(kernel('shorter', 'lonely'))}\n"
    )
    ranks = [
        "mpirun",
        "--allow-run-as-root",
        "--oversubscribe",
        "-n",
        "4",
        "sh",
        "-c",
        f"exec {PROGRAMS / 'client'} dlsym < script",
    ]
    cubinshim(
        "run",
        "--dir",
        "patches",
        "--dump",
        "dump",
        "--report",
        "events.%p",
        "--",
        *ranks,
        cwd=bench.directory,
        env={"LD_LIBRARY_PATH": PROGRAMS / "driver"},
    )
    files = sorted(bench.directory.glob("events.*"))
    assert len(files) == 4 and len(list(bench.directory.glob("dump/*.cubin"))) == 2
    with files[0].open("a") as killed:
        killed.write('{"event": "spl')

    report = json.loads(cubinshim("report", "--json", *files).stdout)
    events = {
        entry["function"]: [(event["event"], event["processes"]) for event in entry["events"]]
        for entry in report["functions"]
    }
    assert report["processes"] == 4 and events["work"] == [("splice", 4)] and ("refusal", 4) in events["lonely"]
    assert "refused.cubin: refused, 4x in 4 processes" in cubinshim("report", *files).stdout
    assert "before" in cubinshim("report", "--all", *files).stdout
    assert "kernel work" in cubinshim("inspect", bench.directory / "dump").stdout


def write_events(path, *events):
    path.write_text("".join(json.dumps({"v": 1, "pid": 1, "host": "node"} | event) + "\n" for event in events))
    return path


class Page(HTMLParser):
    """Its tags must nest properly."""

    def __init__(self, *files):
        super().__init__()
        self.open, self.tags, self.attributes, self.text = [], set(), [], ""
        self.source = cubinshim("report", "--html", *files).stdout
        self.feed(self.source)
        assert not self.open and "{}" not in self.source

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes
        self.open += [tag] * (tag not in ("meta", "br"))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        self.text += data * ("style" not in self.open)


NO_CODE = {
    "event": "no_code",
    "call": "cuModuleLoadData",
    "result": "CUDA_ERROR_NO_BINARY_FOR_GPU",
    "library": "/lib/libx.so",
    "holds": ["sm_120a"],
    "needs": "sm_121",
    "kernels": [f"_Z5scaleILi{number}EEvv" for number in range(8)],
    "kernel_count": 37,
    "reason": "build it for sm_121a",
    "probe": False,
}


def test_missing_code_is_summed_up_by_library_and_cause(tmp_path):
    events = write_events(
        tmp_path / "events",
        NO_CODE | {"library": "/lib/libcublasLt.so", "probe": True, "times": 32, "reason": "no advice for a probe"},
        NO_CODE,
        NO_CODE | {"pid": 2, "times": 16},
        NO_CODE | {"call": "cuModuleGetFunction", "function": "_Z4normv", "kernels": ["_Z4normv"], "kernel_count": 1},
        NO_CODE | {"result": "CUDA_ERROR_INVALID_PTX", "holds": ["compute_90a PTX"], "reason": "it does not compile"},
        NO_CODE | {"library": None, "holds": [], "kernels": [], "kernel_count": 0},
    )
    report = json.loads(cubinshim("report", "--json", events).stdout)
    assert [(c["library"], c["times"], c["processes"], c["kernel_count"]) for c in report["no_code"]] == [
        ("/lib/libx.so", 18, 2, 38),
        ("/lib/libx.so", 1, 1, 37),
        (None, 1, 1, 0),
    ]
    assert report["no_code"][0]["functions"] == ["_Z4normv"] and not report["functions"] + report["other"]
    assert [(cause["library"], cause["times"]) for cause in report["probes"]] == [("/lib/libcublasLt.so", 32)]

    for text, cut in [(cubinshim("report", events).stdout, "and 33 more"), (Page(events).text, "and 29 more")]:
        failed, harmless = text.split("Harmless")
        for words in ["18x in 2 processes", "scale<0>", "norm", "sm_120a", "build it for", "program's memory", cut]:
            assert words in failed
        assert "cublasLt" in harmless and "cublasLt" not in failed and "no advice" not in harmless
    assert "and 29 more" in cubinshim("report", "--all", events).stdout


def test_records_are_counted_with_the_reasons_for_those_left_out(tmp_path):
    recorded = {"event": "record", "function": "_Z4normv"}
    events = write_events(tmp_path / "events", recorded, recorded, recorded | {"event": "unrecorded", "reason": "big"})
    assert cubinshim("report", events).stdout.splitlines()[1:] == [
        "norm: loaded 0x",
        "  recorded, 2x in 1 process",
        "  not recorded, 1x in 1 process: big",
    ]


def replay_output(name="_Z4normv", file="fast.cubin", reason="element 3 is 0, not 1.5"):
    times = {"ratio": 0.5, "interval": [0.48, 0.52], "speed": "faster", "original_us": 12.0, "replacement_us": 6.0}
    right = {"function": name, "file": file, "record": "0001.json", "verdict": "identical", "reason": None} | times
    wrong = right | {"file": "hasty.cubin", "verdict": "differs", "reason": reason}
    shape = {"grid": [4, 1, 1], "block": [32, 1, 1], "dynamic_shared": 0}
    return {
        "replays": [right | shape, wrong | shape, wrong | shape | {"record": "0002.json", "verdict": "close"}],
        "candidates": [
            right | {"counts": {"identical": 1}, "unrecorded": ["_Z5otherv"]},
            wrong | {"counts": {"close": 1, "differs": 1}},
        ],
    }


@pytest.mark.parametrize("indent, byte_order_mark", [(2, ""), (None, ""), (2, "\ufeff")])
def test_the_output_of_replay_is_an_input(tmp_path, indent, byte_order_mark):
    output = byte_order_mark + json.dumps(replay_output(), indent=indent)
    files = write_events(tmp_path / "events", NO_CODE), "/dev/stdin"
    assert cubinshim("report", *files, input=output).stdout.splitlines()[-5:] == [
        "norm",
        "  fast.cubin   identical  on 1 of 1  faster: 0.50 (0.48 to 0.52), 12 us -> 6.0 us",
        "      it also changes kernels of which there is no record: other",
        "  hasty.cubin  differs    on 1 of 2",
        "      0001.json: element 3 is 0, not 1.5",
    ]
    report = json.loads(cubinshim("report", "--json", *files, input=output).stdout)
    assert report["replays"] == replay_output()["replays"] and len(report["no_code"]) == 1
    assert [row["verdict"] for row in report["candidates"]] == ["identical", "differs"]
    for damaged in [output[:-9], json.dumps({"replays": 3}, indent=indent)]:
        assert "nor the output of" in cubinshim("report", "/dev/stdin", input=damaged, status=2).stderr


@pytest.fixture
def compared(bench):
    """The events of a replacement that takes half as long, on launches of 100 and of 2000 us."""
    edit = bench.patch(cubin(kernel("longer")))
    client = bench.start(ab=1, profile=1, report="events", TEST_DRIVER_SCALED_CODE=code_id(edit), TEST_DRIVER_NOISE=0)
    function = client.function(cubin(module()))
    client.do("launch", function=function, count=400, us="100,50")
    client.do("launch", function=function, count=200, us="2000,1000", grid=2)
    client.finish()
    return bench.directory / "events"


def test_histograms_have_both_medians_and_one_axis(compared):
    text = cubinshim("report", compared).stdout
    medians = ["100 us", "50.0 us", "2.00 ms", "1.00 ms"]
    assert re.findall(r"│  median (\S+ \S+)", text) == medians and max(map(len, text.splitlines())) <= 100
    assert len(re.findall(r"└r─+┬─+o┘\n +49.0 us +70.7 us +102 us  time of a launch", text)) == 1

    page = Page(compared)
    assert re.findall(r"median ([\d.]+ [um]s)", page.text) == medians and page.text.count("time of a launch") == 2
    assert page.text.count("0.500") >= 3 and "grid 2x1x1" in page.text


def test_a_fast_candidate_that_was_wrong_in_replay_is_marked(compared, tmp_path):
    for verdict, marks in [("identical", 0), ("differs", 1)]:
        (tmp_path / "replay.json").write_text(
            json.dumps({"replays": [{"function": "work", "file": "edit.cubin", "verdict": verdict}]})
        )
        files = compared, tmp_path / "replay.json"
        assert cubinshim("report", *files).stdout.count("edit.cubin was wrong in replay") == marks
        assert Page(*files).text.count("edit.cubin wrong in replay") == marks


def test_the_page_stands_alone_and_names_stay_text(compared, tmp_path):
    hostile = "</title></style></svg>\"'><script>alert(1)</script><img src=x onerror=y>&amp;%s%n"
    keys = {"function", "file", "library", "dump", "program", "host", "code", "reason", "record", "call", "needs"}
    events = [json.loads(line) for line in compared.read_text().splitlines()]
    events += [NO_CODE | {"holds": [hostile], "kernels": [hostile], "result": hostile, "function": ""}]
    events += [{"event": kind, "function": "", "file": "", "reason": ""} for kind in ("refusal", hostile + "\x1b")]
    write_events(compared, *({key: hostile if key in keys else event[key] for key in event} for event in events))
    replayed = replay_output(hostile, hostile, hostile)
    replayed["candidates"][1]["verdict"] = hostile
    (tmp_path / "replay.json").write_text(json.dumps(replayed))

    page = Page(compared, tmp_path / "replay.json")
    sections = {value for name, value in page.attributes if name == "id"}
    assert sections == {"no-code", "refusals", "profile", "ab", "replays", "changes"}
    assert not page.tags & {"script", "img", "link", "iframe", "object"} and page.text.count(hostile) > 20
    assert not [name for name, _ in page.attributes if name == "src" or name.startswith("on")]
    assert {value for name, value in page.attributes if name == "href"} <= {f"#{name}" for name in sections}
    assert not re.search(r"url\(|@import|https?:|\x1b", page.source)


def test_the_page_can_go_to_a_file(tmp_path):
    events = write_events(tmp_path / "events", NO_CODE)
    assert not cubinshim("report", "--html", events, "-o", tmp_path / "page.html").stdout
    assert (tmp_path / "page.html").read_text() == Page(events).source
    assert "only one of" in cubinshim("report", "--html", "--json", events, status=2).stderr
    assert "--html" in cubinshim("report", events, "-o", tmp_path / "text", status=2).stderr


def test_the_page_never_takes_the_place_of_results(tmp_path):
    events, other = write_events(tmp_path / "events", NO_CODE), write_events(tmp_path / "other", NO_CODE)
    (tmp_path / "replay.json").write_text(json.dumps(replay_output(), indent=2))
    (tmp_path / "link").symlink_to(events)
    for output in [events, tmp_path / "link", other, tmp_path / "replay.json"]:
        before = output.read_text()
        assert "would overwrite" in cubinshim("report", "--html", "-o", output, events, status=2).stderr
        assert output.read_text() == before
    for earlier in ["", Page(tmp_path / "replay.json").source]:
        (tmp_path / "page.html").write_text(earlier)
        cubinshim("report", "--html", events, "-o", tmp_path / "page.html")
        assert (tmp_path / "page.html").read_text() == Page(events).source


def test_a_file_cut_in_its_first_line_is_skipped(compared, tmp_path):
    for size in [1, 6, 30]:
        (tmp_path / "killed").write_bytes(compared.read_bytes()[:size])
        done = cubinshim("report", compared, tmp_path / "killed")
        assert done.stdout == cubinshim("report", compared).stdout and "killed: 1 damaged line was" in done.stderr


def test_its_own_json_is_no_input(tmp_path):
    own = cubinshim("report", "--json", write_events(tmp_path / "events", NO_CODE)).stdout
    assert "not an event file" in cubinshim("report", "/dev/stdin", input=own, status=2).stderr


@pytest.mark.plain
def test_every_section_fits_80_columns_and_loses_no_word(compared, tmp_path):
    reason = " ".join(f"word{number}" for number in range(40))
    more = write_events(
        tmp_path / "more",
        NO_CODE | {"reason": reason, "holds": [f"compute_{sm} PTX" for sm in range(80, 90)]},
        {"event": "refusal", "function": "work", "file": "edit.cubin", "reason": reason},
    )
    (tmp_path / "replay.json").write_text(json.dumps(replay_output(file="unrolled_twice.cubin", reason=reason)))
    files = compared, more, tmp_path / "replay.json"
    lines, piped = cubinshim_on_a_terminal(80, "report", *files), cubinshim("report", *files).stdout
    assert max(map(len, lines)) <= 80 and " ".join(lines).split() == piped.split() and piped.count(reason) == 3


def test_bidirectional_controls_are_escaped_but_not_in_json(tmp_path):
    controls = "".join(map(chr, [0x61C, 0x200E, 0x200F, *range(0x202A, 0x202F), *range(0x2066, 0x206A)]))
    escaped = "".join(f"\\x{byte:02x}" for byte in controls.encode())
    events = write_events(
        tmp_path / "events", {"event": "refusal", "function": "a\u202eb", "reason": f"é{controls}\u2030"}
    )
    for text in [cubinshim("report", events).stdout, Page(events).text]:
        assert r"a\xe2\x80\xaeb" in text and f"é{escaped}\u2030" in text and not set(text) & set(controls)
    assert json.loads(cubinshim("report", "--json", events).stdout)["functions"][0]["function"] == "a\u202eb"
