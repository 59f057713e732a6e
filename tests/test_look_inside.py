"""inspect, extract, diff, check and fix-symbols."""

import re

import pytest

from support.elf import Elf, fatbins_in
from support.kernels import kernel, module
from support.oracle import resources
from support.programs import BUILD, cubinshim, inspect
from support.toolkit import assemble, cubin, fatbin, gencodes, libraries, nvcc, ptx, run, tool

ARCHITECTURES = ["sm_90", "sm_120", "compute_120"]
TEMPLATED = "template <int N> __global__ void scale(float *out, double by) { out[0] = by * N; }\ntemplate __global__ void scale<3>(float *, double);\n"


def program(source=None):
    return nvcc((source or module()) + "int main() {}", *gencodes(ARCHITECTURES), output="app")


@pytest.mark.parametrize("body", ["more registers", "stack frame", "shared memory"])
@pytest.mark.parametrize("arch", ["sm_80", "sm_121"])
def test_inspect_agrees_with_cuobjdump(body, arch):
    path = cubin(module(body), arch)
    (found,) = inspect(path, "-f", "work")["cubins"]
    (work,), expected = found["functions"], resources(path)
    reserved = 1024 if expected["SHARED"] and arch == "sm_121" else 0
    assert (found["arch"], work["registers"], work["stack"], work["shared"] + reserved) == (
        arch,
        expected["REG"],
        expected["STACK"],
        expected["SHARED"],
    )
    assert work["size"] == len(Elf(path).data(".text.work"))
    assert [parameter["size"] for parameter in work["parameters"]] == [8, 8, 4]


@pytest.mark.parametrize("make", [lambda: fatbin(module(), ARCHITECTURES), program])
def test_inspect_lists_architectures_and_ptx(make):
    found = inspect(make(), "-f", "w*")
    assert [(entry["arch"], entry["has_ptx"]) for entry in found["cubins"]] == [("sm_90", True), ("sm_120", True)]
    assert ".nv.reservedSmem.offset0" in found["cubins"][1]["undefined"]
    assert [entry["arch"] for entry in found["ptx"]] == ["sm_120"]
    assert len(inspect(make(), "-f", "work", "--arch", "9.0")["cubins"]) == 1


@pytest.mark.parametrize(
    "name", ["scale", "scale<3>", "*scale*", "_Z5scaleILi3EEvPfd", "void scale<3>(float*, double)"]
)
def test_a_function_goes_by_any_of_its_names(name):
    text = cubinshim("inspect", cubin(module() + TEMPLATED), "-f", name).stdout
    assert "void scale<3>(float*, double)" in text and "kernel work" not in text


@pytest.mark.parametrize("space, name", [("ops", "Embed"), ("ABC", "work"), ("a::b", "E")])
def test_a_bare_name_that_looks_like_mangling(space, name):
    path = cubin(f"namespace {space} {{ __global__ void {name}(int *p) {{ *p = 1; }} }}")
    assert f"{space}::{name}(int*)" in cubinshim("inspect", path, "-f", name).stdout


def test_a_printed_template_pins_the_function(bench):
    bench.patch(cubin(kernel("longer")), "replacement.cubin")
    bench.configure(cubinshim("inspect", cubin(module()), "-f", "work", "--template").stdout)
    assert "work replaced" in bench.load(cubin(module())).log
    assert "work replaced" not in bench.load(cubin(module("barriers"))).log


@pytest.mark.parametrize(
    "source",
    [
        module(),
        TEMPLATED,
        kernel("original", attributes="__launch_bounds__(128) __cluster_dims__(2, 1, 1)"),
        "struct Odd { char c[7]; }; struct Wide { double4 d; };\n"
        + kernel("out[0] = a.c[1] + b.d.x + c;", signature="Odd a, Wide b, short c, float *out"),
    ],
)
def test_a_stub_fits(splice, source):
    target, name = cubin(source), "scale" if source == TEMPLATED else "work"
    stub = cubin(cubinshim("inspect", target, "-f", name, "--stub").stdout)
    assert cubinshim("diff", target, splice(target, stub), "-q", status=1).stdout.count("differs") == 1


TYPED = """#include <cuda_fp16.h>
#include <cuda_bf16.h>
struct alignas(64) Map { char c[128]; };
template <class A, int N> struct Pair { A a[N]; };
enum class Mode : short { fast };
namespace lib {
template <class T, class... More>
__global__ void typed(Map m, float f, const T *in, T **out, unsigned long n, bool b, __half2 h, uint3 at, Pair<T, 3> pair,
                      const Pair<int, 2> *pairs, Mode mode, float (*call)(float, int), More... more) { **out = *in; }
template __global__ void typed(Map, float, const __nv_bfloat16 *, __nv_bfloat16 **, unsigned long, bool, __half2, uint3,
                               Pair<__nv_bfloat16, 3>, const Pair<int, 2> *, Mode, float (*)(float, int), float4, double);
}
"""


def test_a_stub_has_the_types_of_the_mangled_name(tmp_path):
    target, stub = cubin(TYPED, "sm_90"), tmp_path / "stub.cu"
    stub.write_text(cubinshim("inspect", target, "--stub").stdout)
    assert re.findall(r"^    (.*) p\d+", stub.read_text(), re.M) == [
        *["Bytes<128, 64>", "float", "__nv_bfloat16 const*", "__nv_bfloat16**", "unsigned long", "bool", "__half2"],
        *["uint3", "Bytes<6, 2>", "void const*", "Bytes<2, 2>", "Bytes<8, 8>", "float4", "double"],
    ]
    assert "// Pair<int, 2> const*" in stub.read_text()
    assert " replaced " in cubinshim("build", stub, "--against", target, "-o", tmp_path / "stub.cubin").stdout


def test_inspect_says_how_a_cubin_was_compiled():
    path = nvcc(kernel("original"), "-cubin", "-gencode=arch=compute_80,code=sm_120", "-rdc=true", "-maxrregcount=40")
    release = re.search(r", V([\d.]+)", run(tool("nvcc"), "--version"))[1]
    (found,) = inspect(path)["cubins"]
    how = found["compiled"]
    assert (found["toolkit"], how["from"], how["rdc"], how["debug"]) == (release, "compute_80", True, False)
    assert "40" in how["ptxas_options"]
    assert f"compiled by CUDA {release}, from compute_80, for sm_120, with -rdc" in cubinshim("inspect", path).stdout


def test_extract_agrees_with_cuobjdump(tmp_path):
    cubinshim("extract", program(), "-o", tmp_path / "ours")
    run(tool("cuobjdump"), "-xelf", "all", program(), cwd=tmp_path)
    assert {path.read_bytes() for path in tmp_path.glob("ours/*.cubin")} == {
        path.read_bytes() for path in tmp_path.glob("*.cubin")
    }
    (text,) = tmp_path.glob("ours/*.ptx")
    assert assemble(text.read_text(), "sm_120")
    assert (
        len(cubinshim("extract", program(), "-f", "work", "--arch", "sm_90", "-o", tmp_path / "one").stdout.split())
        == 1
    )


def test_extract_finds_fatbins_outside_the_usual_section(tmp_path):
    data = ",".join(map(str, fatbin(module(), ["sm_90"]).read_bytes()))
    (tmp_path / "hidden.c").write_text(f"_Alignas(8) const unsigned char code[] = {{{data}}};")
    run("gcc", "-shared", "hidden.c", "-o", "hidden.so", cwd=tmp_path)
    (path,) = cubinshim("extract", tmp_path / "hidden.so", "-o", tmp_path / "out").stdout.split()
    assert resources(path) == resources(cubin(module(), "sm_90"))


@pytest.mark.plain
def test_a_shipped_library_is_read_whole():
    library = libraries()["libcurand"]
    found = inspect(library)
    assert len(found["cubins"]) >= len(run(tool("cuobjdump"), "-lelf", library).splitlines())
    assert len({entry["source"] for entry in found["cubins"] + found["ptx"]}) == len(
        list(fatbins_in(library.read_bytes()))
    )


def test_diff_names_what_differs():
    original, edited = cubin(module()), cubin(module("shared memory") + TEMPLATED)
    assert cubinshim("diff", original, fatbin(module(), ["sm_121"])).returncode == 0
    text = cubinshim("diff", original, edited, status=1).stdout
    assert re.search(r"work \(sm_121\): differs in.*shared", text) and re.search(r"^ +\+BAR", text, re.M)
    assert "scale<3>" in text and "before" not in text


def test_diff_says_when_nvdisasm_is_missing():
    done = cubinshim(
        "diff",
        cubin(module()),
        cubin(module("longer")),
        status=1,
        env={"PATH": "/nonexistent", "CUDA_HOME": "/nonexistent"},
    )
    assert "work (sm_121): differs" in done.stdout
    assert "no instruction diff: nvdisasm" in done.stderr


@pytest.mark.parametrize(
    "source, arch, flags, status, said",
    [
        (kernel("longer"), "sm_120", ["--arch", "sm_121"], 0, "work replaced (sm_120)"),
        (kernel("longer"), "sm_120", ["--arch", "sm_90"], 1, "-arch=sm_90"),
        (kernel("shorter", signature="float *out"), "sm_120", [], 1, "parameter"),
        (kernel("longer", "wrok"), "sm_120", [], 1, "did you mean work?"),
        (kernel("longer", "wrok"), "sm_120", ["--allow-misses"], 0, "did you mean work?"),
    ],
)
def test_check_has_a_status_for_ci(bench, source, arch, flags, status, said):
    bench.patch(cubin(source, arch))
    done = cubinshim("check", program(), "--dir", bench.patches, *flags, status=status)
    assert said in done.stdout + done.stderr


def test_fix_symbols_changes_only_the_named_entries(tmp_path):
    original, output = cubin(kernel("shared memory")), tmp_path / "fixed.cubin"
    assert cubinshim("fix-symbols", original, "-o", output).stdout.count(".nv.shared.reserved.0") == 2
    assert sum(a != b for a, b in zip(original.read_bytes(), output.read_bytes(), strict=True)) == 4
    assert re.search(r"GLOBAL +DEFAULT +\d+ \.nv\.reservedSmem\.cap", run("readelf", "-sW", output))
    cubinshim("fix-symbols", original, ".nv.reservedSmem.cap", "--shndx", "4", "-o", output)
    assert [Elf(output).symbol(f".nv.reservedSmem.{name}").section for name in ("cap", "offset0")] == [4, 0]
    assert "no undefined symbol work" in cubinshim("fix-symbols", original, "work", "-o", output, status=1).stderr


@pytest.mark.parametrize("command", ["inspect", "check", "doctor"])
def test_unreadable_input_is_named(tmp_path, bench, command):
    bench.patch(cubin(kernel("longer")))
    (tmp_path / "cut.cubin").write_bytes(cubin(module()).read_bytes()[:900])
    for name in ["cut.cubin", "absent.cubin"]:
        done = cubinshim(
            command,
            tmp_path / name,
            *["--dir", bench.patches, "--arch", "sm_121"] * (command != "inspect"),
            status=None,
        )
        assert done.returncode in (1, 2) and name in done.stdout + done.stderr


def test_a_file_without_gpu_code_says_so():
    assert "no GPU code was found" in cubinshim("inspect", BUILD / "cubinshim", status=2).stderr


def test_inspect_lists_the_functions_of_bare_ptx():
    assert "  function work\n" in cubinshim("inspect", ptx(module())).stdout


@pytest.mark.parametrize("shift", range(0, 18, 3))
def test_functions_in_ptx_and_not_in_its_comments(tmp_path, shift):
    body = "()\n{\n" + "mov.u32 %r1, 1;\n" * 9 + " " * shift + "ret;\n}\n"
    text = f".entry a{body}/*\n.entry hidden{body}*/\n.visible .func b{body}// .func c\n.entry d{body}"
    (tmp_path / "x.ptx").write_text(f".version 9.0\n.target sm_75\n{text}")
    assert inspect(tmp_path / "x.ptx")["ptx"][0]["functions"] == ["a", "b", "d"]
