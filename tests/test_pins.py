"""Pins tell apart bodies whose .text is the same, and edits whose kernel changed its mangled name are not lost."""

import pytest

from support.bench import WITH_PTX_COMPILER
from support.elf import Elf
from support.kernels import kernel
from support.programs import cubinshim, functions_in
from support.toolkit import cubin, fatbin, link, relocatable

# Each kernel's parameter is `o`, and @ is where its twins differ.
TWINS = {
    "string": ("#include <cstdio>", 'printf("stage @: %d", o[0]);'),
    "table": ("static __device__ const int table@[4] = {1, 2, 3, 4};", "o[0] = table@[o[1] & 3];"),
    "initialiser": ("static __device__ int seed = @;", "o[0] = seed++;"),
    "constant": ("static __constant__ int factor = @;", "o[0] *= factor;"),
    "indexed": ("__constant__ int other[9], steps[4] = {1, 2, 3, @};", "o[0] = steps[o[1] & 3];"),
    "pointed_at": ('static __device__ const char *words[] = {"one", "two@"};', "o[0] = words[o[1] & 1][3];"),
    "literal": ("", "*(double *)o = *(double *)o * 0.1234567@ + 0.7654321;"),
    "callee": ("static __device__ __noinline__ int step(int x) { return x * 1@; }", "o[0] = step(o[1]);"),
}


def twins(digit):
    parts = [
        f'{before}\nextern "C" __global__ void {name}(int *o) {{ {body} }}' for name, (before, body) in TWINS.items()
    ]
    return "\n".join([*parts, kernel("original", "same")]).replace("@", digit)


def pins(path):
    return {function["name"]: function["pin"] for function in functions_in(path) if function["kernel"]}


BUILDS = {
    "sm_80": lambda source, **names: cubin(source, "sm_80", **names),
    "sm_121": cubin,
    "debug": lambda source, **names: cubin(source, "sm_90", "-G", **names),
    "relocatable": lambda source, **names: relocatable(source, "sm_86", **names),
    "linked": lambda source, **names: link("sm_120", relocatable(source, "sm_120", **names)),
}


@pytest.mark.parametrize("build", BUILDS)
def test_a_pin_covers_what_the_code_reaches_and_no_more(build):
    first, second = BUILDS[build](twins("5")), BUILDS[build](twins("7"))
    same_text = {name for name in TWINS if Elf(first).data(f".text.{name}") == Elf(second).data(f".text.{name}")}
    assert same_text >= TWINS.keys() - {"literal", "callee"}
    assert [name for name, pin in pins(first).items() if pin == pins(second)[name]] == ["same"]
    assert pins(BUILDS[build]("// built elsewhere\n" + twins("5"), name="another_name.cu")) == pins(first)


def test_a_pin_outlasts_the_order_of_linking():
    caller = relocatable("__device__ int step(int);" + kernel("out[i] = step(n);"), "sm_90")
    callee = relocatable("__constant__ int by = 3; __device__ int step(int x) { return x * by; }", "sm_90")
    other = relocatable("__constant__ int pad[5];" + kernel("out[i] = pad[n];", "other"), "sm_90")
    one, two = link("sm_90", caller, callee, other), link("sm_90", other, caller, callee)
    assert Elf(one).data(".text._Z4stepi") != Elf(two).data(".text._Z4stepi")
    assert pins(one)["work"] == pins(two)["work"]


def reporter(stage, index=0, prefix="static"):
    return f"""#include <cstdio>
    {prefix} __global__ void report(int *o) {{ printf("stage {stage}: %d", o[{index}]); }}
    void run(int *o) {{ report<<<1, 1>>>(o); }}"""


def replaced_in(bench, *images, **settings):
    client = bench.start(**settings)
    changed = []
    for image in images:
        client.do("load", path=image)
        changed.append(bench.image().read_bytes() != image.read_bytes())
    return changed, client.finish()


@pytest.mark.parametrize("way", ["advice", "inspect", "reference"])
def test_only_the_pinned_twin_is_replaced(bench, way):
    mine, twin = cubin(reporter("A")), cubin(reporter("B"))
    bench.patch(cubin(reporter("A", 1)), "replacement.cubin")
    if way == "advice":
        bench.configure(bench.load(mine).log.split("cubinshim.yaml: ")[1].splitlines()[0])
    elif way == "inspect":
        bench.configure(cubinshim("inspect", mine, "--template").stdout)
    else:
        bench.configure(f"templates: [{{replacement: replacement.cubin, cubin: {mine}}}]")
    assert replaced_in(bench, twin, mine, twin)[0] == [False, True, False]


@pytest.mark.plain
def test_twins_that_run_from_ptx(bench, tmp_path):
    mine, twin = (fatbin(reporter(stage), ["compute_75"]) for stage in "AB")
    bench.load(mine, dump=tmp_path / "dump", **WITH_PTX_COMPILER)
    bench.patch(fatbin(reporter("A", 1), ["compute_75"]), "replacement.cubin")
    bench.configure(cubinshim("inspect", tmp_path / "dump", "--template").stdout)
    assert replaced_in(bench, twin, mine, **WITH_PTX_COMPILER)[0] == [False, True]


def test_a_code_hash_alone_does_not_replace_a_second_body(bench):
    mine, twin = cubin(reporter("A")), cubin(reporter("B"))
    (my_pin,), (twins_pin,) = pins(mine).values(), pins(twin).values()
    bench.patch(cubin(reporter("A", 1)))
    bench.configure(f"templates: [{{replacement: edit.cubin, code: '{my_pin[:16]}'}}]")
    changed, log = replaced_in(bench, mine, mine, twin)
    assert changed == [True, True, False] and "a code hash alone" in log and twins_pin in log
    assert cubinshim("check", mine, twin, "--dir", bench.patches, status=1).stdout.count(" replaced (") == 1
    bench.configure(f"templates: [{{replacement: edit.cubin, code: [{my_pin}, {twins_pin}]}}]")
    assert cubinshim("check", mine, twin, "--dir", bench.patches).stdout.count(" replaced (") == 2


def test_a_template_of_two_bodies_says_so(tmp_path):
    for stage in "AB":
        (tmp_path / f"{stage}.cubin").write_bytes(cubin(reporter(stage)).read_bytes())
    (pin,) = pins(tmp_path / "B.cubin").values()
    assert "replaces them all" in cubinshim("inspect", tmp_path, "-f", pin[:16], "--template").stderr
    one = cubinshim("inspect", tmp_path, "-f", pin, "--template")
    assert "A.cubin" not in one.stdout and "B.cubin" in one.stdout and not one.stderr


def test_other_data_under_a_plain_name_is_another_body(bench):
    bench.patch(cubin(reporter("A", 1, 'extern "C"')))
    changed, log = replaced_in(bench, *(cubin(reporter(stage, 0, 'extern "C"')) for stage in "AB"))
    assert changed == [True, False] and "has come with another body before" in log


SIGNATURES = {
    "parameter": (
        "__global__ void a(float *p) { *p = 1; }",
        "__global__ void a(const float *q, float *p) { *p = *q; }",
    ),
    "template": (
        "template <int N> __global__ void a(float *p) { *p = N; } template __global__ void a<2>(float *);",
        "template <int N> __global__ void a(float *p, int) { *p = N; } template __global__ void a<2>(float *, int);",
    ),
}


@pytest.mark.parametrize("case", SIGNATURES)
def test_an_edit_does_not_apply_without_its_renamed_kernel(bench, refusal, splice, case):
    before, after = SIGNATURES[case]
    original, edited = cubin(before + kernel("original")), bench.patch(cubin(after + kernel("longer")))
    changed, log = replaced_in(bench, original)
    assert changed == [False] and "another signature" in log
    assert "another signature" in refusal(original, edited)
    assert Elf(splice(original, edited, "-f", "work")).data(".text.work") == Elf(edited).data(".text.work")


def test_a_renamed_kernel_of_another_module_is_told_of(bench):
    before, after = SIGNATURES["parameter"]
    modules = cubin(before), cubin(kernel("original"))
    bench.patch(cubin(after + kernel("longer")))
    changed, log = replaced_in(bench, *modules)
    assert changed == [False, True] and "_Z1aPf not replaced: the file has it under another signature" in log
    assert "another signature" in cubinshim("check", *modules, "--dir", bench.patches, status=1).stdout


def test_other_instances_and_new_overloads_are_no_renaming(bench):
    def source(value, other):
        return (
            f"template <class T> __global__ void a(T *p) {{ *p = {value}; }} __global__ void b(int *p) {{ *p = 1; }}"
            f"template __global__ void a(int *); template __global__ void a({other} *);"
        )

    bench.patch(cubin(source(2, "short") + "__global__ void b(char *p) { *p = 1; }"))
    changed, log = replaced_in(bench, cubin(source(1, "long")))
    assert changed == [True] and "signature" not in log


@pytest.mark.parametrize("device, held, applies", [(121, 120, True), (120, 120, False), (121, 121, False)])
def test_the_arch_key_names_a_device(bench, device, held, applies):
    bench.patch(cubin(kernel("longer"), "sm_120"))
    bench.configure("templates: [{replacement: edit.cubin, arch: sm_121}]")
    image = fatbin(kernel("original"), sorted({"sm_120", f"sm_{held}"}))
    assert replaced_in(bench, image, TEST_DRIVER_DEVICES=device)[0] == [applies]


def test_build_pins_one_twin_and_diff_compares_with_that_one(bench, tmp_path):
    (tmp_path / "dump").mkdir()
    for stage in "AB":
        (tmp_path / f"dump/{stage}.cubin").write_bytes(cubin(reporter(stage)).read_bytes())
    (tmp_path / "edit.cu").write_text(reporter("B", 1))
    cubinshim("build", "edit.cu", "--against", "dump/B.cubin", "-o", "patches/edit.cubin", cwd=tmp_path)
    (line,) = cubinshim("check", "dump", "--dir", "patches", cwd=tmp_path).stdout.splitlines()
    assert line.startswith("dump/B.cubin")
    assert cubinshim("diff", "dump", "patches/edit.cubin", "-q", cwd=tmp_path, status=1).stdout.count("differs") == 1
