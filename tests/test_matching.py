"""The matching rules, on code as people write it."""

import re

import pytest

from support.elf import Elf, code_id, entries
from support.kernels import CALLER, helper, kernel, module
from support.oracle import assert_same, describe, disassembly
from support.programs import functions_in
from support.toolkit import assemble, cubin, fatbin, gencodes, link, nvcc, relocatable


def kernels_of(path):
    return {s.name: Elf(path).data(f".text.{s.name}") for s in Elf(path).symbols() if s.is_kernel}


def follow_the_advice(bench, image, **settings):
    """The first load must be refused with lines to paste; gives the second, after pasting them."""
    refused = bench.load(image, **settings)
    assert refused.image.read_bytes() == image.read_bytes()
    bench.configure(re.search(r"cubinshim\.yaml: (templates: .*)", refused.log)[1])
    return refused.log, bench.load(image, **settings)


def assert_has_the_code_of(result, original, edited):
    assert list(kernels_of(result)) == list(kernels_of(original))
    assert list(kernels_of(result).values()) == list(kernels_of(edited).values()) != list(kernels_of(original).values())


STYLES = {
    "anonymous namespace": "namespace { __device__ int hits; struct Op { __device__ int operator()(int x) { return x * @; } };"
    "template <class F> __global__ void apply(int *p, F f) { *p = f(*p) + hits++; } } void launch() { apply<<<1, 1>>>((int *)0, Op()); }",
    "static kernel": "static __device__ int hits; static __global__ void init(int *p) { *p = @ * hits++; } void launch() { init<<<1, 1>>>(0); }",
    "internal variable": "namespace lib { static __device__ int hits; } static __global__ void init(int *p) { *p = @ * lib::hits++; } void launch() { init<<<1, 1>>>(0); }",
}


@pytest.mark.parametrize("compiled", [cubin, relocatable])
@pytest.mark.parametrize("style", STYLES)
def test_names_that_change_from_build_to_build(bench, style, compiled):
    original = compiled(STYLES[style].replace("@", "3"))
    edited = compiled(STYLES[style].replace("@", "77"), name="my_edited_copy.cu")
    bench.patch(edited)
    advice, loaded = follow_the_advice(bench, original)
    assert "static or in an anonymous namespace" in advice
    assert_has_the_code_of(loaded.image, original, edited)
    assert [s.name for s in Elf(loaded.image).symbols()] == [s.name for s in Elf(original).symbols()], (
        "no private copy of a variable"
    )


THRUST = """
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/transform.h>
struct Scale { __device__ float operator()(float x) const { return x * @; } };
float total(thrust::device_vector<float> &v) {
    thrust::transform(v.begin(), v.end(), v.begin(), Scale());
    return thrust::reduce(v.begin(), v.end());
}
"""


def test_thrust_and_cub_under_another_list_of_architectures(bench, tmp_path):
    program = fatbin(THRUST.replace("@", "2.5f"), ["sm_90", "sm_120"], "--compress-mode=none")
    edited = bench.patch(cubin(THRUST.replace("@", "7.5f"), "sm_120", name="copy.cu"))
    original = tmp_path / "original.cubin"
    original.write_bytes(next(entry.payload for entry in entries(program.read_bytes()) if entry.sm == 120))
    assert len(kernels_of(original)) > 4 and not kernels_of(original).keys() & kernels_of(edited).keys()
    bench.configure("templates: [{replacement: edit.cubin}]")
    loaded = bench.load(program)
    assert all("Scale" in line for line in loaded.log.splitlines())
    (tmp_path / "result.cubin").write_bytes(
        next(entry.payload for entry in entries(loaded.image.read_bytes()) if entry.sm == 120)
    )
    assert_has_the_code_of(tmp_path / "result.cubin", original, edited)


def test_a_key_that_two_functions_share_is_refused(refusal):
    def unit(number, factor):
        return relocatable(
            f"static __global__ void init(int *p) {{ *p = {factor}; }} void launch{number}() {{ init<<<1, 1>>>(0); }}",
            name=f"unit{number}.cu",
        )

    assert "several functions of the module have this name" in refusal(
        link("sm_121", unit(1, 5), unit(2, 6)), unit(3, 7)
    )


TEMPLATES = """
#include <cassert>
template <class T> __global__ void scale(T *p) { assert(p); *p = *p * @ / p[1]; }
template <class T> __global__ void shift(T *p) { *p = *p / p[2] + 1; }
template __global__ void scale(float *); template __global__ void scale(double *); template __global__ void shift(float *);
"""


def test_one_edited_template_is_one_edit(bench):
    original, edited = (cubin(TEMPLATES.replace("@", factor), "sm_121", "-DNDEBUG") for factor in "35")
    bench.patch(edited)
    assert_same(bench.load(original).image, edited)


def test_other_flags_change_kernels_that_nobody_edited(bench):
    source = TEMPLATES.replace("@", "3")
    bench.patch(cubin(source))
    advice, loaded = follow_the_advice(bench, cubin(source, "sm_121", "--use_fast_math", "-DNDEBUG"))
    assert "it changes 3 functions" in advice and "other compiler flags" in advice
    assert loaded.log.count(" replaced (") == 3


def test_a_comment_line_changes_only_kernels_that_assert(bench):
    source = TEMPLATES.replace("@", "3")
    bench.patch(cubin("// a remark\n" + source))
    loaded = bench.load(cubin(source))
    assert loaded.log.count("scale") == loaded.log.count(" replaced") == 2


@pytest.mark.parametrize("flag", ["-O3", "-lineinfo"])
def test_flags_that_change_nothing(bench, flag):
    bench.patch(cubin(module("longer"), "sm_121", flag))
    assert disassembly(bench.load(cubin(module())).image) == disassembly(cubin(module("longer")))


def test_moved_slots_are_no_edit(bench):
    """A newcomer's first printf, in a plain copy of a file that prints elsewhere and has variables."""

    def source(body):
        return (
            "#include <cstdio>\n__device__ int hits;\n"
            + kernel('printf("first %d", hits++);', "first")
            + kernel(body)
            + kernel('printf("last");', "last")
        )

    rebuilt = bench.patch(cubin(source('printf("mine %d", n);')))
    assert describe(rebuilt)[".text.last"] != describe(cubin(source("original")))[".text.last"]
    loaded = bench.load(cubin(source("original")))
    assert_same(loaded.image, rebuilt)
    assert loaded.log.count("\n") == 1


LAMBDA = """
template <class F> __global__ void each(float *p, F f) { *p = f(*p); }
void launch(float a, float b) { each<<<1, 1>>>(nullptr, [=] __device__ (float v) { return @; }); }
"""


def test_a_closure_needs_same_captures_even_when_pinned(bench, refusal, splice):
    original, edited = (
        cubin(LAMBDA.replace("@", body), "sm_121", "--extended-lambda") for body in ("a * v + b", "a * v * v + b")
    )
    bench.patch(edited)
    bench.configure("templates: [{replacement: edit.cubin, code: any}]")
    advice, loaded = follow_the_advice(bench, original)
    assert "lambda" in advice and "same_captures: true" in advice
    assert_has_the_code_of(loaded.image, original, edited)
    assert "--same-captures" in refusal(original, edited)
    assert_has_the_code_of(splice(original, edited, "--same-captures"), original, edited)


def test_a_name_that_only_looks_like_a_closure(bench):
    original, edited = (cubin(f"__global__ void UlamE_dge(float *p) {{ *p *= {factor}; }}") for factor in (3, 5))
    bench.patch(edited)
    assert_same(bench.load(original).image, edited)


def triton_like(threads, value):
    return assemble(
        f".version 9.0\n.target sm_121\n.address_size 64\n.visible .entry work(.param .u64 p) .reqntid {threads}\n"
        f"{{ .reg .b64 a; ld.param.u64 a, [p]; st.global.u32 [a], {value}; ret; }}",
        "sm_121",
    )


def test_a_required_block_size_needs_a_pin(bench):
    bench.patch(triton_like(128, 2))
    advice, loaded = follow_the_advice(bench, triton_like(128, 1))
    assert "requires a block size" in advice and code_id(loaded.image) == code_id(triton_like(128, 2))
    sibling = bench.load(triton_like(128, 3), strict=1)
    assert code_id(sibling.image) == code_id(triton_like(128, 3)) and "another code hash" in sibling.log


def test_a_plain_name_with_a_second_body_needs_a_pin(bench):
    edit = bench.patch(cubin(kernel("longer")))
    client = bench.start()
    received = []
    for body in ("original", "original", "shorter"):
        client.do("load", path=cubin(kernel(body)))
        received.append(code_id(bench.image()))
    assert received == [code_id(edit), code_id(edit), code_id(cubin(kernel("shorter")))]
    assert "has come with another body before" in client.log()


def hashes(path):
    return {f["name"]: f["code"] for f in functions_in(path)}


def replaced(log):
    return sorted(re.findall(r"(\w+) replaced \(", log.replace("not replaced", "")))


def test_templates_pick_and_pin(bench, tmp_path):
    original, drifted = cubin(module()), cubin(module(after="barriers"))
    bench.patch(cubin(module("longer", after="shorter")))
    (bench.patches / "reference.ref").write_bytes(original.read_bytes())
    known = hashes(original)
    cases = {
        "functions: ['w*k']": (["work"], ["work"]),
        "functions: [work, after]": (["after", "work"], ["after", "work"]),
        f"code: {known['after']}": (["after"], []),
        f"code: [{known['after']}, 0x{known['work'].upper()}]": (["after", "work"], []),
        "cubin: reference.ref": (["after", "work"], []),
        "cubin: reference.ref, functions: work": (["work"], ["work"]),
        "code: ANY, arch: sm_121": (["after", "work"], ["after", "work"]),
        "arch: sm_120": ([], []),
        "functions: work, exact_size: true": ([], []),
    }
    for keys, expected in cases.items():
        bench.configure(f"templates: [{{name: mine, replacement: edit.cubin, {keys}}}]")
        assert (replaced(bench.load(original).log), replaced(bench.load(drifted).log)) == expected, keys


def test_two_files_for_one_function(bench):
    bench.patch(cubin(kernel("longer")), "a.cubin")
    bench.patch(cubin(module("longer")), "b.cubin")
    bench.patch(cubin(kernel("shorter", name="after")), "other.cubin")
    assert_same(bench.load(cubin(module())).image, cubin(module("longer", after="shorter")))
    bench.patch(cubin(kernel("barriers")), "b.cubin")
    loaded = bench.load(cubin(module()))
    assert_same(loaded.image, cubin(module(after="shorter")))
    assert loaded.log.count("a.cubin and b.cubin have different new bodies") == 2


ARCHITECTURES = {
    "sm_120 code on sm_121": (["sm_90", "sm_120"], "121", ["sm_120"], ["sm_120"]),
    "a native build for sm_120 code": (["sm_120"], "121", ["sm_121"], "rebuild with -arch=sm_120"),
    "the closer entry would win": (["sm_120", "sm_121"], "121", ["sm_120"], "rebuild with -arch=sm_121"),
    "another file supplies it": (["sm_120", "sm_121"], "121", ["sm_120", "sm_121"], ["sm_120", "sm_121"]),
    "f is ignored": (["sm_120f"], "121", ["sm_120"], ["sm_120f"]),
    "every entry of the architecture": (["sm_90", "sm_90a"], "90", ["sm_90"], ["sm_90", "sm_90a"]),
    "an a file needs an a target": (["sm_90", "sm_90a"], "90", ["sm_90a"], ["sm_90a"]),
    "one of two devices": (["sm_80", "sm_90"], "90,86", ["sm_90"], "rebuild with -arch=sm_80"),
    "both devices": (["sm_80", "sm_90"], "90,86", ["sm_90", "sm_80"], ["sm_80", "sm_90"]),
}


@pytest.mark.portable
@pytest.mark.parametrize("case", ARCHITECTURES)
def test_architectures(bench, case):
    held, devices, files, expected = ARCHITECTURES[case]
    for arch in files:
        bench.patch(cubin(kernel("longer"), arch), f"{arch}.cubin")
    image = nvcc(module(), "-fatbin", *gencodes(held), output="module.fatbin")
    loaded = bench.load(image, TEST_DRIVER_DEVICES=devices)
    if isinstance(expected, str):
        assert expected in loaded.log and loaded.image.read_bytes() == image.read_bytes()
    else:
        assert (
            sorted(re.findall(r"work replaced \((\w+)\)", loaded.log)) == expected and "not replaced" not in loaded.log
        )


def test_device_functions_at_load(bench):
    program = link("sm_121", relocatable(CALLER), relocatable(helper()))
    bench.patch(relocatable(helper("more registers")))
    assert "replace the kernels: work" in bench.load(program).log
    bench.configure("templates: [{replacement: edit.cubin, separate: true}]")
    loaded = bench.load(program)
    assert_same(loaded.image, link("sm_121", relocatable(CALLER), relocatable(helper("more registers"))))
    assert "work calls the new code" in loaded.log and "the largest block that fits falls" in loaded.log
    copied = fatbin(
        helper().replace("__device__ float", "__device__ __noinline__ float") + CALLER,
        ["sm_121"],
        "--compress-mode=size",
    )
    assert "only as copies inside kernels; replace the kernels instead: work" in bench.load(copied).log
    assert "inlined" in bench.load(cubin(helper() + CALLER)).log
