"""doctor."""

import shutil

import pytest

from support.kernels import CALLER, kernel, module
from support.programs import PROGRAMS, cubinshim
from support.toolkit import cubin, fatbin, nvcc, relocatable, run

TCGEN05 = """
__global__ void tensor() {
    __shared__ unsigned slot;
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" :: "r"((unsigned)__cvta_generic_to_shared(&slot)));
}"""
LARGE_SHARED = kernel("__shared__ float tile[30000]; tile[i * n] = in[i]; __syncthreads(); out[i] = tile[n];")


def doctor(*arguments, status=1, **settings):
    return cubinshim(
        "doctor", *arguments, status=status, env={"LD_LIBRARY_PATH": PROGRAMS / "driver", **settings}
    ).stdout


@pytest.mark.parametrize(
    "make, flags, said",
    [
        (lambda: cubin(module(), "sm_90"), [], "no code for sm_121, only sm_90"),
        (lambda: fatbin(module(), ["sm_120a"]), [], "`a` code runs on exactly its own"),
        (lambda: fatbin(module(), ["sm_100f"]), [], "`f` code runs only within its family"),
        (lambda: fatbin(module(), ["compute_90"]), ["--driver", "12.8"], "PTX is version 9.0, which is newer"),
        (lambda: cubin(TCGEN05, "sm_100a"), [], "tcgen05"),
        (lambda: cubin(LARGE_SHARED, "sm_90a"), [], "120000 bytes of static shared memory"),
        (lambda: relocatable(CALLER), [], "_Z6helperf is undefined"),
    ],
)
def test_why_a_file_would_not_load(make, flags, said):
    assert said in doctor(make(), "--arch", "sm_121", *flags)


def test_a_healthy_machine(bench):
    bench.patch(cubin(kernel("longer")))
    text = doctor(
        cubin(module(), "sm_120"), "--dir", bench.patches, status=0, TEST_DRIVER_DEVICES="121", CUBINSHIM_STRICT="yes"
    )
    assert "sm_121" in text and "strict: true" in text and "replacement edit.cubin" in text


def test_a_bad_configuration_is_a_problem(bench):
    bench.configure("strickt: true\n")
    assert "cubinshim.yaml:1" in doctor("--dir", bench.patches)


@pytest.mark.plain
def test_whether_the_shim_can_attach(tmp_path):
    plain = nvcc(module() + "int main() {}", output="app")
    assert "only PTX for sm_121" in doctor(plain, "--arch", "sm_121", status=0)
    assert "wraps_libc.so" in doctor(plain, status=0, LD_PRELOAD=PROGRAMS / "wraps_libc.so")
    shutil.copy(plain, tmp_path / "setuid")
    (tmp_path / "setuid").chmod(0o4755)
    assert "it is setuid" in doctor(tmp_path / "setuid")
    (tmp_path / "main.c").write_text("int main(void) {}")
    run("gcc", "-static", "main.c", "-o", "static", cwd=tmp_path)
    assert "statically linked" in doctor(tmp_path / "static")
    run("gcc", "-shared", "main.c", "-o", "libcudart.so.11.0", cwd=tmp_path)
    run("gcc", "main.c", "-Wl,--no-as-needed", "-L.", "-l:libcudart.so.11.0", "-o", "old", cwd=tmp_path)
    assert "CUDA 11 runtime" in doctor(tmp_path / "old")
