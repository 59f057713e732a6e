"""Writes each fuzz target's first inputs under the directory given, from files that the tests compile."""

import io
import struct
import sys
import tempfile
import zipfile
from pathlib import Path

from support.assembled import assembled
from support.bench import Bench
from support.elf import Elf
from support.kernels import CALLER, helper, kernel, stateful
from support.programs import PROGRAMS, cubinshim
from support.records import RECORD_1
from support.toolkit import ROOT, cubin, cubin_of_cuda_12, fatbin, link, ptx, relocatable


def parts(*pieces):
    return b"".join(struct.pack("<I", len(piece)) + piece for piece in pieces[:-1]) + pieces[-1]


def splices(arch):
    linked = link(arch, relocatable(CALLER, arch), relocatable(helper(), arch))
    printing = 'printf("%d", counter); out[i] = scale[0] / n;'
    yield cubin(kernel("original"), arch), cubin(kernel("jump table"), arch)
    yield cubin(stateful(), arch), cubin("#include <cstdio>\n" + stateful(printing), arch)
    yield linked, relocatable(helper("float division"), arch)
    yield relocatable(helper(), arch), relocatable(helper("printf"), arch)


def manifest(path, scratch):
    directory = Path(tempfile.mkdtemp(dir=scratch)) / "unpacked"
    cubinshim("unpack", path, "-o", directory)
    files = [
        file.name.encode() + b"\0" + file.read_bytes() for file in directory.iterdir() if file.name != "manifest.yaml"
    ]
    return parts((directory / "manifest.yaml").read_bytes(), *files, b"")


def events(scratch, **settings):
    bench = Bench(Path(tempfile.mkdtemp(dir=scratch)))
    bench.patch(cubin(kernel("longer")))
    client = bench.start(report="events", **settings)
    function = client.function(cubin(kernel("original")))
    for _ in range(60):
        client.do("launch", function=function)
    client.finish()
    return (bench.directory / "events").read_bytes()


def wheel(method, contents):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", method) as writer:
        writer.writestr("package/kernel.cubin", contents)
        with writer.open("package/__init__.py", "w", force_zip64=True) as member:
            member.write(b"pass\n")
    return archive.getvalue()


def seeds(scratch):
    pairs = [*splices("sm_90"), *splices("sm_121")]
    pairs.append((assembled(cubin(kernel("original")), Path(scratch, "assembled")), cubin(stateful())))
    cubins = [
        *(path for pair in pairs for path in pair),
        cubin_of_cuda_12(kernel("shorter"), "sm_80"),
    ]
    modes = ["none", "speed", "size"]
    fatbins = [
        fatbin(kernel("shared memory"), ["sm_121", "compute_75"], f"--compress-mode={mode}", "-Xfatbin=-compress-all")
        for mode in modes
    ]
    sample = (ROOT / "config/cubinshim.yaml").read_text()
    simple = cubin(kernel("barriers"))
    return {
        "cubin": [path.read_bytes() for path in cubins],
        "excerpt": [path.read_bytes() for path in cubins],
        "attributes": [parts(Elf(simple).data(".nv.info.work"), simple.read_bytes())],
        "fatbin": [path.read_bytes() for path in fatbins],
        "scan": [path.read_bytes() for path in [*fatbins, *cubins[:4], ptx(kernel("shorter"))]],
        "manifest": [manifest(path, scratch) for path in cubins[::4]],
        "config": [sample.encode(), sample.replace("\n#  ", "\n  ").replace("    cubin:", "#").encode()],
        "events": [events(scratch, ab=1), events(scratch, profile=1)],
        "wheel": [wheel(method, simple.read_bytes()) for method in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)],
        "host": [(PROGRAMS / "wraps_libc.so").read_bytes() + fatbins[0].read_bytes() + simple.read_bytes()],
        "record": [RECORD_1.encode()],
        "splice": [parts(target.read_bytes(), replacement.read_bytes()) for target, replacement in pairs],
    }


with tempfile.TemporaryDirectory() as temporary:
    for target, inputs in seeds(temporary).items():
        corpus = Path(sys.argv[1], target)
        corpus.mkdir(parents=True, exist_ok=True)
        for number, contents in enumerate(inputs):
            (corpus / f"seed-{number}").write_bytes(contents)
