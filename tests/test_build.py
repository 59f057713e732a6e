"""build: from an edited source to a replacement that fits."""

from pathlib import Path

import pytest

from support.elf import Elf
from support.kernels import CALLER, STATE, helper, kernel, module, stateful
from support.oracle import assert_same, disassembly, instructions, refinalized
from support.programs import cubinshim
from support.toolkit import assemble, cubin, cubin_of_cuda_12, gencodes, link, nvcc, ptx, relocatable

pytestmark = pytest.mark.plain


def test_the_target_decides_the_architectures_and_the_pin(build, bench):
    app = nvcc(module() + "int main() {}", *gencodes(["sm_90", "sm_120"]), output="app")
    bench.patch(build(kernel("longer"), app, "--", "-arch=sm_80").output)
    for sm in (90, 120):
        assert_same(
            bench.load(cubin(module(), f"sm_{sm}"), TEST_DRIVER_DEVICES=sm).image, cubin(module("longer"), f"sm_{sm}")
        )
    assert "work replaced" not in bench.load(cubin(module("barriers"), "sm_120")).log


@pytest.mark.parametrize("arch", ["sm_90", "sm_121"])
def test_constants_are_laid_out_as_in_the_target(build, splice, arch):
    target, body = cubin(stateful(), arch), "out[i] = bias * 3;"
    result = splice(target, build("__constant__ int bias = 7;\n" + kernel(body), target).output)
    assert Elf(result).symbol("bias").value == Elf(target).symbol("bias").value
    assert disassembly(result)["work"][0] == disassembly(cubin(stateful(body), arch))["work"][0]


def test_another_initialiser_is_refused_by_name(build):
    assert (
        "counter"
        in build(STATE.replace("= 5", "= 6") + kernel("out[i] = counter;"), cubin(stateful()), status=1).stderr
    )


@pytest.mark.parametrize("arch", ["sm_90", "sm_121"])
@pytest.mark.parametrize("body", ["longer", "float division"])
def test_a_device_function(build, splice, arch, body):
    target, relinked = (
        link(arch, relocatable(CALLER, arch), relocatable(helper(name), arch)) for name in ("original", body)
    )
    assert disassembly(splice(target, build(helper(body), target, "--separate").output)) == disassembly(relinked)


@pytest.mark.parametrize("body", ["shared memory", "jump table"])
def test_a_kernel_in_a_linked_mercury_cubin(build, splice, body):
    target, relinked = (link("sm_121", relocatable(module(name))) for name in ("original", body))
    # nvlink numbers the scoreboards otherwise for a kernel that it links alone.
    assert instructions(splice(target, build(kernel(body), target).output)) == instructions(relinked)


def test_ptx_is_a_source(build, splice):
    target = cubin(module())
    result = splice(
        target, build(ptx(module("longer"), "compute_121").read_text(), target, "-f", "work", name="edit.ptx").output
    )
    assert refinalized(result, "sm_121") == refinalized(cubin(module("longer")), "sm_121")


@pytest.mark.parametrize("rows", [".v4 .f32 rows[2]", ".f32 rows[] = {1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0}"])
def test_constants_that_only_ptx_can_declare_are_laid_out_too(build, splice, rows):
    """Reads through an index cannot be moved afterwards, so the edit fits only if it is padded by the right sizes."""

    def source(operation, *constants):
        return f""".version 8.8
            .target sm_90
            .address_size 64
            {"".join(f".const .align 16 {constant};" for constant in constants)}
            .visible .entry other() {{ ret; }}
            .visible .entry work(.param .u64 out, .param .u64 index) {{
                .reg .u64 %out, %index, %at;
                .reg .f32 %row, %scale;
                ld.param.u64 %out, [out];
                ld.param.u64 %index, [index];
                mov.u64 %at, rows; add.u64 %at, %at, %index; ld.const.f32 %row, [%at];
                mov.u64 %at, scales; add.u64 %at, %at, %index; ld.const.f32 %scale, [%at];
                {operation}.f32 %row, %row, %scale;
                st.global.f32 [%out], %row;
                ret;
            }}"""

    scales = ".f32 scales[4]"
    target, rebuilt = (assemble(source(operation, rows, scales), "sm_90") for operation in ("add", "mul"))
    done = build(source("mul", scales, rows), target, "-f", "work", name="edit.ptx")
    assert disassembly(splice(target, done.output)) == disassembly(rebuilt)


def test_the_original_keeps_other_flags_out(build, splice):
    target = cubin(module(), "sm_121", "--use_fast_math")
    done = build(module("longer"), target, original=module())
    assert "your flags reproduce 0 of 3 kernels" in done.stderr
    assert disassembly(splice(target, done.output))["before"] == disassembly(target)["before"]
    assert "reproduce 3 of 3" in build(module("longer"), target, "--", "--use_fast_math", original=module()).stderr


def test_a_stand_in(build, splice):
    source = "namespace { template <int N> __global__ void secret(float *out, const float *in, int n) { out[0] = N; } }\nvoid *use() { return (void *)secret<2>; }"
    target = cubin(source)
    assert "--as" in build(kernel("longer", "mine"), target, status=1).stderr
    assert "parameter" in build(kernel("shorter", "mine", "float *out"), target, "--as", "*secret*", status=1).stderr
    result = splice(target, build(kernel("longer", "mine"), target, "--as", "*secret*").output)
    assert [code for code, _ in disassembly(result).values()] == [disassembly(cubin(kernel("longer")))["work"][0]]


def test_no_kernel_suggests_an_instantiation(build):
    assert (
        "explicit instantiation"
        in build("template <int N> __global__ void work() {}", cubin(module()), status=1).stderr
    )


def test_files_beside_the_source_are_found_but_shadow_no_standard_header(tmp_path):
    (tmp_path / "new").write_bytes(b"\x7fELF junk")
    (tmp_path / "value.h").write_text("#define VALUE 4\n")
    (tmp_path / "edit.cu").write_text('#include <new>\n#include "value.h"\n' + kernel("out[i] = VALUE;"))
    done = cubinshim("build", tmp_path / "edit.cu", "--against", cubin(module()), "-o", tmp_path / "edit.cubin")
    assert "work replaced" in done.stdout


def test_a_missing_or_failing_compiler(build):
    assert "install the CUDA toolkit" in build(kernel("longer"), cubin(module()), "--nvcc", "/absent", status=2).stderr
    assert "edit.cu(3)" in build(kernel("nonsense"), cubin(module()), status=2).stderr


def test_a_cuda_12_target_names_the_toolkit(build):
    assert "CUDA 12" in build(kernel("longer"), cubin_of_cuda_12(module(), "sm_90"), status=1).stderr


@pytest.mark.parametrize("arch", ["sm_90", "sm_121"])
def test_a_program_built_with_rdc_gets_a_patch_for_its_linked_code(build, bench, arch):
    app = nvcc(
        module("shared memory") + "int main() { work<<<1, 1>>>(0, 0, 0); }", f"-arch={arch}", "-rdc=true", output="app"
    )
    bench.patch(build(kernel("longer"), app).output)
    assert cubinshim("check", app, "--dir", bench.patches).stdout.count(" replaced") == 1
    (linked,) = (
        path
        for path in cubinshim("extract", app, "-f", "work", "-o", bench.directory / "code").stdout.split()
        if path.endswith("cubin") and not Elf(Path(path)).is_relocatable
    )
    assert "work replaced" in bench.load(linked, TEST_DRIVER_DEVICES=arch[3:]).log


@pytest.mark.parametrize("flags", [("-f", "work"), ("--original", "original.cu")], ids=["picked", "original"])
def test_a_kernel_beside_a_table_of_function_pointers(build, tmp_path, flags):
    source = (
        "__device__ int twice(int v) { return 2 * v; }\n__device__ int (*table[])(int) = {twice, nullptr};\n"
        'extern "C" __global__ void calls(int *out) { out[0] = table[out[1]](3); }\n'
    )
    (tmp_path / "original.cu").write_text(source + kernel("shorter"))
    assert "work replaced" in build(source + kernel("longer"), cubin(source + kernel("shorter")), *flags).stdout
