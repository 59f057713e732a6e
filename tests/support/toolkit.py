"""NVIDIA's tools and libraries, and a cache of what they compile."""

import hashlib
import os
import shutil
import subprocess
import tempfile
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"
CACHE = ROOT / "build" / "compiled"
OLDER_NVCC = TOOLS / "cuda12/bin/nvcc"
# Where the usual nvcc is too new for the GPU's driver, `make` starts the GPU suite with another on the path.
FOR_DRIVER = [place for place in os.environ["PATH"].split(os.pathsep) if place.endswith("/gpu-toolkit/bin")]
SEARCH_PATH = os.pathsep.join([*FOR_DRIVER, str(TOOLS / "cuda/bin"), os.environ["PATH"], "/usr/local/cuda/bin"])


@cache
def tool(name):
    found = shutil.which(name, path=SEARCH_PATH)
    assert found, f"{name} is missing; run `make test`, which installs it"
    return Path(found).resolve()


def wheel_file(pattern):
    return next(TOOLS.glob(f"venv/lib/python3*/site-packages/nvidia/{pattern}"), None)


def libraries():
    """Every NVIDIA library that is installed, by the name before `.so`."""
    places = [tool("nvcc").parents[1] / "lib64", TOOLS / "cuda/lib", wheel_file("cudnn/lib")]
    found = {}
    for place in filter(None, places):
        for path in sorted(place.glob("lib*.so.*")):
            found.setdefault(path.name.split(".so")[0], path.resolve())
    return found


def run(*command, **options):
    environment = {**os.environ, "PATH": SEARCH_PATH}
    done = subprocess.run(list(map(str, command)), capture_output=True, env=environment, **options)
    assert done.returncode == 0, f"{command}: {done.stdout.decode()}{done.stderr.decode()}"
    return done.stdout.decode(errors="replace")


def cached(name, inputs, make):
    """`make(path)` runs once for these inputs. Several test processes may race to do so."""
    directory = CACHE / hashlib.sha256(repr((inputs, tool("nvcc"))).encode()).hexdigest()[:20]
    if not (directory / name).exists():
        directory.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=directory) as scratch:
            make(Path(scratch) / name)
            (Path(scratch) / name).chmod(0o755)
            (Path(scratch) / name).rename(directory / name)
    return directory / name


def nvcc(source, *flags, output="module.cubin", name="module.cu", compiler=None):
    """The source's path differs from one compilation to the next, as that of an edited copy does."""

    def make(path):
        (path.parent / name).write_text(source)
        run(compiler or tool("nvcc"), *flags, name, "-o", path, cwd=path.parent)

    return cached(output, (source, flags, name, compiler), make)


def cubin(source, arch="sm_121", *flags, **names):
    return nvcc(source, "-cubin", f"-arch={arch}", *flags, **names)


def relocatable(source, arch="sm_121", *flags, **names):
    return cubin(source, arch, "-rdc=true", *flags, **names)


def ptx(source, arch="compute_75", *flags):
    return nvcc(source, "-ptx", f"-arch={arch}", *flags, output="module.ptx")


def gencodes(architectures):
    return [f"-gencode=arch=compute_{code.split('_')[1]},code={code}" for code in architectures]


def fatbin(source, architectures, *flags):
    return nvcc(source, "-fatbin", *gencodes(architectures), *flags, output="module.fatbin")


def link(arch, *cubins):
    inputs = [path.read_bytes() for path in cubins]
    return cached("linked.cubin", inputs, lambda path: run(tool("nvlink"), f"-arch={arch}", *cubins, "-o", path))


def linked_files(arch, *sources, flags=()):
    """Each source is a file with a name of its own, since the names of statics depend on it."""
    return link(arch, *(relocatable(text, arch, *flags, name=f"part{i}.cu") for i, text in enumerate(sources)))


def assemble(text, arch, *flags, cuda12=False):
    """From PTX. `cuda12` takes CUDA 12's ptxas, which writes the old ELF ABI up to sm_90."""
    ptxas = wheel_file("cuda_nvcc/bin/ptxas") if cuda12 else tool("ptxas")
    text = text.replace(".version 9.0", ".version 8.8") if cuda12 else text

    def make(path):
        path.with_suffix(".ptx").write_text(text)
        run(ptxas, f"-arch={arch}", *flags, path.with_suffix(".ptx"), "-o", path)

    return cached("module.cubin", (text, arch, flags, cuda12), make)


def cubin_of_cuda_12(source, arch):
    return assemble(ptx(source).read_text(), arch, cuda12=True)


def real_driver():
    """The directory of NVIDIA's own libcuda.so.1, as the set-up installs it."""
    return TOOLS / "driver/cuda-compat"
