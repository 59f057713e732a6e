"""Runs doctor, and makes the small libraries and programs that it is asked about."""

import json
import re

from support.programs import PROGRAMS, cubinshim
from support.toolkit import run

FILL = 'extern "C" __global__ void fill(float *p) { p[threadIdx.x] = 1; }'
# Only `a` and `f` targets have this conversion.
NARROW = """extern "C" __global__ void narrow(unsigned short *out, float a, float b) {
    asm("{.reg .b8 t; cvt.rn.satfinite.e2m1x2.f32 t,%1,%2; cvt.u16.u8 %0,t;}" : "=h"(*out) : "f"(a), "f"(b));
}"""


def doctor(*arguments, status=1, cwd=None, **settings):
    """With the test driver, whose device is an sm_121 unless TEST_DRIVER_DEVICES says otherwise."""
    settings = {"LD_LIBRARY_PATH": PROGRAMS / "driver", **settings}
    return cubinshim("doctor", *arguments, status=status, env=settings, cwd=cwd).stdout


def findings(*arguments, severity="problem", **options):
    report = json.loads(doctor(*arguments, "--json", **options))
    return [finding for finding in report["findings"] if finding["severity"] == severity]


def causes(found):
    """{cause: short names of kernels}"""
    names = {}
    for finding in found:
        names.setdefault(finding["cause"], []).extend(kernel["short"] for kernel in finding.get("kernels", []))
    return names


def advised_flags(finding):
    return re.search(r"-gencode arch=\w+,code=\w+", finding["advice"])[0].split()


def place(source, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(source if isinstance(source, bytes) else source.read_bytes())
    return path


def host_file(path, *images, flags=("-shared",)):
    """A library, or with other flags a program, that keeps the images as byte arrays."""
    path.parent.mkdir(parents=True, exist_ok=True)
    arrays = "".join(rf'asm(".section .rodata\n.balign 8\n.incbin \"{image}\"\n.text");' for image in images)
    source = f"{arrays} int main(void) {{ return 0; }}".encode()
    run("gcc", "-xc", "-", "-xnone", "-Wl,--no-as-needed", *flags, "-o", path, input=source)
    return path
