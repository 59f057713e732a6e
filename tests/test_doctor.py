"""doctor, on the machine and on single modules."""

import shutil

import pytest

from support.doctor import FILL, NARROW, causes, doctor, findings, host_file, place
from support.kernels import CALLER, kernel, module
from support.programs import PROGRAMS, cubinshim
from support.toolkit import cubin, fatbin, nvcc, ptx, relocatable, run

TCGEN05 = """
__global__ void tensor() {
    __shared__ unsigned slot;
    asm volatile("tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [%0], 32;" :: "r"((unsigned)__cvta_generic_to_shared(&slot)));
}"""
WGMMA = """
__global__ void product(float *p, unsigned long long a, unsigned long long b) {
    asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, 1,1,1,0,0;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(p[0]), "+f"(p[1]), "+f"(p[2]), "+f"(p[3]) : "l"(a), "l"(b));
}"""
LARGE_SHARED = kernel("__shared__ float tile[30000]; tile[i * n] = in[i]; __syncthreads(); out[i] = tile[n];")


@pytest.mark.parametrize(
    "make, flags, said",
    [
        (lambda: cubin(module(), "sm_90"), [], "no code for sm_121, only sm_90"),
        (lambda: fatbin(module(), ["sm_120a"]), [], "`a` code runs on exactly its own"),
        (lambda: fatbin(module(), ["sm_100f"]), [], "`f` code runs only within its family"),
        (lambda: fatbin(module(), ["compute_90"]), ["--driver", "12.8"], "PTX is version 9.0, which is newer"),
        (lambda: cubin(TCGEN05, "sm_100a"), [], "tcgen05"),
        (lambda: cubin(WGMMA, "sm_90a"), [], "it uses wgmma"),
        (lambda: ptx(WGMMA, "compute_90a"), [], "it uses wgmma"),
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


def test_the_drivers_variables_change_which_code_is_judged():
    (set_aside,) = findings(fatbin(FILL, ["sm_120"]), CUDA_FORCE_PTX_JIT=1)
    assert set_aside["advice"] == "unset CUDA_FORCE_PTX_JIT"
    (absent,) = findings(fatbin(FILL, ["sm_90"]), CUDA_FORCE_PTX_JIT=1)
    assert absent["advice"] == "unset CUDA_FORCE_PTX_JIT, and build it with -gencode arch=compute_121,code=sm_121"
    assert "unset CUDA_DISABLE_PTX_JIT" in doctor(ptx(FILL), CUDA_DISABLE_PTX_JIT=1)


def test_ptx_is_compiled_within_a_budget_and_the_rest_is_told(tmp_path):
    bad = place(ptx(NARROW, "compute_121a").read_bytes().replace(b"sm_121a", b"sm_121"), tmp_path / "code/bad.ptx")
    assert causes(findings(bad.parent)) == {"ptx-needs-target": ["narrow"]}
    notes = findings(bad.parent, "--ptx", 0, "--driver", "13.0", severity="note", status=0)
    said = {note["cause"]: note["text"] for note in notes}
    assert "1 of them not compiled" in said["ptx-not-compiled"] and "PTX that was not compiled" in said["has-code"]
    bad.write_text(bad.read_text().replace("cvt.rn", "nonsense.rn"))
    assert causes(findings(bad)) == {"ptx-rejected": ["narrow"]}


@pytest.mark.parametrize("code", [803, 804])
def test_a_compat_driver_that_shadows_the_real_one(tmp_path, code):
    compat = place(PROGRAMS / "driver/libcuda.so.1", tmp_path / "compat/libcuda.so.1").parent
    failing = {"TEST_DRIVER_FAIL_CALL": "cuInit", "TEST_DRIVER_FAIL_CODE": code}
    (found,) = findings(cubin(FILL), "--arch", 121, LD_LIBRARY_PATH=f"{compat}:{PROGRAMS / 'driver'}", **failing)
    assert found["cause"] == "shadowed-driver" and f"shadows {PROGRAMS / 'driver'}" in found["text"]
    assert f"take {compat} out of LD_LIBRARY_PATH" in found["advice"]


@pytest.mark.parametrize("version", ["sm_121", "13", "580.9", "12.8.1", "10.2"])
def test_the_driver_is_named_by_its_cuda_version(version):
    assert "such as 12.8" in cubinshim("doctor", "--driver", version, status=2).stderr


def fake_ptxas(path, release):
    place(f"#!/bin/sh\necho 'Cuda compilation tools, release {release}, V{release}.1'\n".encode(), path).chmod(0o755)
    return path


@pytest.mark.plain
def test_a_ptxas_too_old_for_the_device(tmp_path):
    packaged = fake_ptxas(tmp_path / "triton/backends/nvidia/bin/ptxas", "12.8")
    (found,) = findings(tmp_path / "triton")
    assert "too old to compile for sm_121a" in found["text"] and "TRITON_PTXAS_PATH" in found["advice"]
    doctor(tmp_path / "triton", TRITON_PTXAS_PATH=fake_ptxas(tmp_path / "new", "12.9"), status=0)
    doctor(tmp_path / "triton", "--arch", 120, status=0)
    for settings in ({"TRITON_PTXAS_PATH": packaged}, {"PATH": packaged.parent}):
        assert list(causes(findings(**settings))) == ["old-ptxas"]
    fake_ptxas(packaged.with_name("ptxas-blackwell"), "13.0")
    doctor(tmp_path / "triton", status=0)


def test_a_refusal_that_only_the_driver_knows_of():
    refusing = {"TEST_DRIVER_FAIL_CALL": "cuModuleLoadData", "TEST_DRIVER_FAIL_CODE": 200}
    assert causes(findings(cubin(FILL), **refusing)) == {"driver-refuses": ["fill"]}
    doctor(cubin(FILL), "--driver", "13.0", status=0, **refusing)
    assert "could not be asked" in doctor(cubin(FILL), status=0, **refusing | {"TEST_DRIVER_FAIL_CODE": 2})


@pytest.mark.plain
def test_a_driver_that_crashes_on_a_module_is_asked_about_the_next(tmp_path):
    marker = tmp_path / "crashed"
    source = f"""#include <fcntl.h>
    int cuModuleLoadData(void *module, void *image) {{
        if (open("{marker}", O_CREAT | O_EXCL, 0600) >= 0) __builtin_trap();
        return 200;
    }}"""
    driver = place(PROGRAMS / "driver/libcuda.so.1", tmp_path / "rest.so")
    driver.write_bytes(driver.read_bytes().replace(b"libcuda.so.1\0", b"librest.so.1\0"))
    driver = driver.rename(tmp_path / "librest.so.1")
    run(
        "gcc",
        "-shared",
        "-fPIC",
        "-xc",
        "-",
        "-xnone",
        "-Wl,--no-as-needed",
        driver,
        "-o",
        tmp_path / "libcuda.so.1",
        input=source.encode(),
    )
    library = host_file(tmp_path / "lib.so", cubin(FILL), cubin(NARROW, "sm_121a"))
    assert causes(findings(library, LD_LIBRARY_PATH=tmp_path)) == {
        "driver-crashes": ["fill"],
        "driver-refuses": ["narrow"],
    }
