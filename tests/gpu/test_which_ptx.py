"""An edit is compiled for the virtual architecture and with the options that the code it replaces had."""

import pytest
from applications import application
from snippets import snippet

from support.elf import Elf
from support.kernels import kernel
from support.programs import cubinshim
from support.toolkit import OLDER_NVCC, fatbin, gencodes, nvcc

pytestmark = pytest.mark.chips(121)


@pytest.fixture(autouse=True)
def needs_a_newer_gpu(gpu):
    if gpu.sm < 100:
        pytest.skip("these programs must run from compute_90 PTX")


def source(value):
    return kernel(f"\n#ifdef __CUDA_ARCH__\nout[i] = __CUDA_ARCH__ + {value};\n#endif")


def result(gpu, app, **settings):
    return float.fromhex(gpu.run(app, **settings)[0])


def build(gpu, against, *flags, text=None, **options):
    (gpu.directory / "edit.cu").write_text(text or source(5))
    words = ["build", "edit.cu", "--against", against, "-o", "patches/edit.cubin", *flags]
    return cubinshim(*words, cwd=gpu.directory, **options).stderr


@pytest.mark.parametrize(
    "codes", [["sm_75", "compute_75", "compute_90"], ["sm_80", "compute_90"], ["compute_90"]], ids=str
)
def test_a_fatbin_gives_the_entry_that_the_driver_would_take(gpu, codes):
    gpu.patch(fatbin(source(5), codes))
    assert result(gpu, application(source(3), *gencodes(codes)), strict=1) == 905


def test_a_cubin_that_the_driver_would_take_is_not_passed_over_for_older_ptx(gpu):
    gpu.needs_simulator()
    gpu.patch(fatbin(source(5), ["sm_120", "compute_75"]))
    assert result(gpu, application(source(3))) == 753 and "built for sm_120, but" in gpu.log
    gpu.patch(fatbin(source(5), ["sm_120", "compute_120"]))
    assert result(gpu, application(source(3)), strict=1) == 1205


def test_a_dump_from_two_gpus(gpu):
    gpu.needs_simulator()
    app = application(source(3), *gencodes(["compute_75", "compute_100"]))
    for gpu.sm in (90, 121):
        gpu.run(app, dump="dump")
    build(gpu, "dump")
    for gpu.sm, expected in [(90, 755), (121, 1005)]:
        assert result(gpu, app, strict=1) == expected


def test_each_linked_file_has_its_own_architecture_and_options(gpu):
    first = nvcc(
        kernel("shorter", "first"), "-dc", "-Xptxas", "-O0", "-arch=compute_90", output="first.o", name="first.cu"
    )
    app = application(source(3), "-rdc=true", first)
    gpu.run(app, dump="dump")
    (gpu.directory / "app.cu").write_text(source(3))
    assert "reproduce 1 of 1" in build(gpu, "dump", "--original", "app.cu")
    assert result(gpu, app, strict=1) == 755


def test_ptx_that_an_executables_cubins_do_not_stand_for_needs_a_dump(gpu):
    app = application(source(3), *gencodes(["sm_75", "compute_75", "compute_90"]))
    assert "build against a dump" in build(gpu, app)
    assert result(gpu, app, dump="dump") == 903 and "run it with --dump DIR" in gpu.log
    build(gpu, "dump")
    assert result(gpu, app, strict=1) == 905


def test_ptx_older_than_the_toolkit_names_the_ways_out(gpu):
    gpu.needs_simulator()
    app = nvcc(source(3), "-fatbin", "-w", output="old.fatbin", compiler=OLDER_NVCC)
    gpu.scenario("once", app, dump="dump")
    assert "compute_52, which CUDA 13 lacks" in build(gpu, "dump", status=2)
    for flags, expected in [(["--nvcc", OLDER_NVCC], 525), (["--", "-arch=compute_75"], 755)]:
        build(gpu, "dump", *flags)
        assert gpu.scenario("once", app, strict=1)[0] == expected


def test_an_edit_of_the_machine_code_outranks_the_ptx(gpu):
    app = application(source(3))
    gpu.run(app, dump="dump")
    build(gpu, "dump")
    built = Elf(gpu.patches / "edit.cubin")
    at = built.by_name[".text.work"].offset + built.data(".text.work").index(bytes.fromhex("00c03c44"))  # 755.0f
    built.put(at, "<f", 119).save(gpu.patches / "edit.cubin")
    assert result(gpu, app, strict=1) == 119


ON_A_SMALL_STACK = """
    def load():
        call("cuCtxSetCurrent", context)
        answer.append(cuda.cuModuleLoad(byref(c_void_p()), sys.argv[1].encode()))

    answer = []
    threading.stack_size(32768)
    (thread := threading.Thread(target=load)).start()
    thread.join()
"""


def test_a_thread_with_a_small_stack(gpu):
    image = fatbin(kernel("float division"), ["compute_75"])
    gpu.scenario("once", image, shim=False)
    gpu.patch(fatbin(kernel("jump table"), ["compute_75"]))
    assert gpu.run(*snippet(ON_A_SMALL_STACK, image), dump="dump", strict=1) == [0] and "work replaced" in gpu.log
