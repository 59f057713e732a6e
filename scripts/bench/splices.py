"""The cost of a splice, beside a relink and a memcpy."""

import re
from pathlib import Path

from measure import figures, row, time_and_peak, wall_time

from support import toolkit
from support.kernels import kernel
from support.programs import BUILD, cubinshim


def device_functions(count: int, arch: str) -> dict[str, float]:
    declarations = [f'extern "C" __device__ float f{i}(float x)' for i in range(count)]
    calls = "".join(f"out[i] = f{i}(out[i]);" for i in range(count))
    caller = toolkit.relocatable(";".join([*declarations, kernel(calls)]), arch)
    old, new = (
        toolkit.relocatable(
            "".join(f"{head} {{ return x {sign} {i + 2}; }}" for i, head in enumerate(declarations)), arch
        )
        for sign in "*+"
    )
    return figures([BUILD / "bench/splice", toolkit.link(arch, caller, old), new, caller], {}, runs=2)


def many_kernels(count: int) -> Path:
    return Path(toolkit.cubin(kernel("original") + "".join(kernel("longer", f"k{i}") for i in range(count)), "sm_90"))


def largest_nccl_cubin(scratch: Path) -> tuple[Path, Path] | None:
    """With a cubin of one of its kernels' stubs."""
    if not (library := toolkit.wheel_file("nccl/lib/libnccl.so.2") or toolkit.libraries().get("libnccl")):
        return None
    paths = cubinshim("extract", library, "-o", scratch / "nccl").stdout.split()
    largest = max((Path(path) for path in paths if path.endswith(".cubin")), key=lambda path: path.stat().st_size)
    name = re.findall(r"  kernel .*\n    name (\S+)", cubinshim("inspect", largest).stdout)[0]
    (scratch / "stub.cu").write_text(cubinshim("inspect", largest, "-f", name, "--stub").stdout)
    cubinshim("build", scratch / "stub.cu", "--against", largest, "-o", scratch / "stub.cubin")
    return largest, scratch / "stub.cubin"


def run(scratch: Path) -> None:
    times = {count: device_functions(count, "sm_90") for count in (16, 128, 1024)}
    most, one = times[1024], device_functions(1, "sm_121")
    row("1,024 device functions, sm_90", most["relink"] / most["splice"], ">=", 3, "x nvJitLink's speed")
    if "peer" in most:
        row("1,024 device functions, sm_90", most["peer"] / most["splice"], ">=", 50, "x the peer's speed")
    row("128 functions against 16", times[128]["splice"] / times[16]["splice"], "<=", 10, "x the time")
    row(
        f"one function, sm_121 ({one['splice'] * 1e6:.1f} us)",
        one["relink"] / one["splice"],
        ">=",
        200,
        "x nvJitLink's speed",
    )

    large, edit = many_kernels(1050), toolkit.cubin(kernel("longer"), "sm_90")
    copy = figures([BUILD / "bench/splice", large, edit], {}, runs=2)
    row(f"one kernel into {large.stat().st_size / 1e6:.1f} MB", copy["splice"] / copy["memcpy"], "<=", 3, "x a memcpy")
    small, big = (
        time_and_peak([BUILD / "cubinshim", "splice", path, edit, "-o", scratch / "out"], {})
        for path in (many_kernels(105), large)
    )
    row("ten times the functions", max(big[0] / small[0], big[1] / small[1]), "<=", 12, "x the time or memory")

    if nccl := largest_nccl_cubin(scratch):
        size = nccl[0].stat().st_size
        peak = time_and_peak([BUILD / "cubinshim", "splice", *nccl, "-o", scratch / "out"], {})[1] * 1024
        row(f"one kernel into NCCL's {size / 1e6:.0f} MB cubin", peak / size, "<=", 3, "x its size, at the peak")

    library = toolkit.libraries()["libcublasLt"]
    ours = wall_time([BUILD / "cubinshim", "inspect", library, "-f", "*epilogue*globalKernel*"], {})
    theirs = wall_time(
        ["sh", "-c", f"{toolkit.tool('cuobjdump')} -symbols {library} | grep -c 'epilogue.*globalKernel'"], {}
    )
    row("finding a kernel in cuBLASLt", theirs / ours, ">=", 5, "x cuobjdump's speed")
