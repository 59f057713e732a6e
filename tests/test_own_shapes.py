"""A replacement's own launch shape, and several candidates for one kernel, as the rules judge them."""

import json

import pytest

from support.excerpts import excerpt
from support.kernels import kernel, module
from support.oracle import disassembly
from support.programs import PROGRAMS, cubinshim, execute
from support.toolkit import cubin

POINTERS = """
__device__ float twice(float x) { return 2 * x; }
__device__ float thrice(float x) { return 3 * x; }
__device__ float (*steps[2])(float) = {twice, thrice};
"""


@pytest.fixture
def check(tmp_path):
    """`cubinshim check` of the files, under templates for `e.cubin`. Gives all that it prints."""

    def run(target, files, *templates, status=0, ab=False):
        directory = tmp_path / f"patches{len(list(tmp_path.iterdir()))}"
        directory.mkdir()
        for name, path in zip("efg", files, strict=False):
            (directory / f"{name}.cubin").write_bytes(path.read_bytes())
        items = ", ".join(f"{{replacement: e.cubin, {template}}}" for template in templates)
        (directory / "cubinshim.yaml").write_text(f"ab: {ab}\ntemplates: [{items}]\n")
        done = cubinshim("check", target, "--dir", directory, status=status)
        return done.stdout + done.stderr

    return run


@pytest.mark.parametrize(
    "keys, said",
    [
        ("block: 256", "block 256\n"),
        ('block: "16, 16", shared: 0', "block 16,16, shared 0\n"),
        ("grid: [x1/2, 1], block: [x2]", "grid x1/2,1, block x2\n"),
        ("grid: [7, 1, 2], shared: 4096", "grid 7,1,2, shared 4096\n"),
    ],
)
def test_spellings(check, keys, said):
    assert f"its launches are redirected, with {said}" in check(cubin(module()), [cubin(kernel("longer"))], keys)


@pytest.mark.parametrize(
    "keys, said",
    [
        ("block: 0", "0 is no size"),
        ("grid: x1/0", "0 is no size"),
        ("block: 16x16", "one to three"),
        ("grid: [1, 2, 3, 4]", "one to three"),
        ("grid: []", "one to three"),
        ("grid: -1", "one to three"),
        ("grid: 99999999999999999999999", "over its limit"),
        ("grid: [1, 65536]", "limit of 65535"),
        ("block: [64, 32]", "2048 threads"),
        ("shared: 48k", "number of bytes"),
    ],
)
def test_misspellings(check, keys, said):
    assert said in check(cubin(module()), [cubin(kernel("longer"))], keys, status=2)


def test_bounds_are_checked_against_the_new_block(check):
    target, bounded = cubin(module()), [cubin(kernel("longer", attributes="__launch_bounds__(128)"))]
    assert "may launch up to 1024" in check(target, bounded, "grid: x2", status=1)
    assert "work replaced" in check(target, bounded, "block: 128")
    assert "has 256 threads, but its thread limit is 128" in check(target, bounded, "block: [16, 16]", status=1)


def test_a_shape_alone_replaces_only_the_kernels_that_it_is_meant_for(check):
    target = cubin(module())
    assert "work replaced" in check(target, [cubin(kernel("original"))], "block: 64", ab=True)
    assert "name the kernels" in check(target, [target], "block: 64", status=1)
    work, after = check(target, [target], "functions: work, block: 64", "functions: after, grid: 2").splitlines()
    assert work.endswith("with block 64") and after.endswith("with grid 2")
    both = ("functions: work, block: 64", "functions: work, block: 32")
    assert "two templates give it different" in check(target, [target], *both, status=1)


def test_one_body_with_two_shapes_is_a_conflict(check):
    assert "different launch shapes" in check(cubin(module()), [cubin(kernel("longer"))] * 2, "block: 64", status=1)


def test_what_a_second_module_cannot_serve_is_reported(check):
    target, edit = (cubin(POINTERS + kernel(f"out[i] = steps[n](in[i]) + {k};")) for k in (1, 2))
    assert "needs a second module: it uses function pointers" in check(target, [edit], "block: 64", status=1)


def test_candidates_conflict_only_without_ab(check):
    target, files = cubin(module()), [cubin(kernel("longer")), cubin(kernel("shorter"))]
    assert "keep one" in check(target, files, status=1)
    assert check(target, files, ab=True).count("work replaced") == 2
    said = check(target, [*files, cubin(kernel("shorter", "work", "float *out"))], status=1, ab=True)
    assert said.count("work replaced") == 2 and "g.cubin: work not replaced" in said


def test_each_candidate_has_its_own_excerpt(tmp_path):
    definitions = {"a": ("{3, 4}", 1), "b": ("{3, 4}", 2), "c": ("{3, 5}", 2)}
    files = [tmp_path / name for name in definitions]
    for path, (values, term) in zip(files, definitions.values(), strict=True):
        source = f"__device__ int own[2] = {values};" + kernel(f"out[i] = own[n] + {term};")
        path.write_bytes(cubin(source, "sm_90").read_bytes())
    target, found = cubin(module(), "sm_90"), []
    for path in files:
        together = excerpt(tmp_path, 90, target, *files, APART=path.name)
        contents = together.path.read_bytes()
        assert contents == excerpt(tmp_path, 90, target, path).path.read_bytes()
        found.append(together.variables[0]["definition"])
    assert found[0] == found[1] != found[2]
    assert "changes nothing" in excerpt(tmp_path, 90, target, *files, APART="absent").refusal


@pytest.mark.plain
def test_new_code_never_meets_the_old_shape(tmp_path, refusal):
    target, edit, built = cubin(module(), "sm_90"), cubin(kernel("longer"), "sm_90"), tmp_path / "built.cubin"
    assert "with block 64" in cubinshim("build", edit, "--against", target, "--block", "64", "-o", built).stdout
    assert "an image cannot hold" in refusal(target, built)
    through_library = execute(PROGRAMS / "api_checks", "reports", target, built, tmp_path / "out")
    assert "cubinsplice_splice" in through_library.stderr and through_library.returncode != 0

    plan = json.loads(
        execute(PROGRAMS / "excerpts", 90, target, tmp_path, "work", built, env={"REDIRECTS": "1"}).stdout
    )
    assert (plan["image"], plan["outcomes"], plan["needs_redirection"]) == (0, [], 1)
    made = excerpt(tmp_path, 90, target, built)
    assert disassembly(made.path) == disassembly(edit) and made.outcomes[0].endswith("with block 64")

    again = cubinshim("build", built, "--against", target, "--grid", "x2", "-o", built)
    assert "with grid x2, block 64" in again.stdout


LAUNCHED = """
#define BLOCK %d
__global__ void __launch_bounds__(BLOCK) fill(float *out) { out[blockIdx.x * BLOCK + threadIdx.x] = 1; }
void start(float *out, int n) { fill<<<(n + BLOCK - 1) / BLOCK, BLOCK>>>(out); }
int limit() { return %d; }
"""


@pytest.mark.plain
def test_a_launch_constant_may_change_with_a_shape(build):
    original = LAUNCHED % (256, 1)
    target, shape = cubin(original, "sm_90"), ("--block", "128", "--grid", "x2")
    assert "give the new one with --grid" in build(LAUNCHED % (128, 1), target, original=original, status=1).stderr
    done = build(LAUNCHED % (128, 1), target, *shape, original=original)
    assert "with grid x2, block 128" in done.stdout and "start(float*, int), where kernels are launched" in done.stderr
    assert "only a rebuild" in build(LAUNCHED % (128, 2), target, *shape, original=original, status=1).stderr
    assert "with grid x2\n" in build(original, target, "--grid", "x2", original=original).stdout


@pytest.mark.plain
def test_build_says_which_kernels_get_the_shape(tmp_path):
    def pin(source, target, *flags, status=0):
        return cubinshim(
            "build", source, "--against", target, "--block", "64", *flags, "-o", tmp_path / "o", status=status
        )

    target = cubin(module())
    assert "with -f" in pin(target, target, status=1).stderr
    assert pin(target, target, "-f", "work").stdout.count("with block 64") == 1
    assert "--independent" in pin(target, target, "-f", "work", "-f", "after").stderr
    target, edit = (cubin(POINTERS + kernel(f"out[i] = steps[n](in[i]) + {k};")) for k in (1, 2))
    assert "function pointers" in pin(edit, target, status=1).stderr
