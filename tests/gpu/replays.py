"""Records a snippet's launches, and replays candidates on them."""

import json

from snippets import snippet

from support.programs import BUILD, cubinshim
from support.toolkit import cubin

OPENING = """
from buffers import *
module = get("cuModuleLoad", sys.argv[1].encode())
RAMP = pack("f", (i / 16 + 1 for i in range(128)))
"""


def program(gpu, source, text, *flags):
    """The command for a snippet in which `module` is `source`, compiled and loaded."""
    return snippet(OPENING + text, cubin(source, gpu.arch, *flags))


def manifests(gpu):
    return [json.loads(path.read_text()) for path in sorted((gpu.directory / "records").glob("*.json"))]


def record(gpu, source, text, **settings):
    gpu.answer = gpu.run(*program(gpu, source, text), record="records", **settings)
    return manifests(gpu)


def candidates(gpu, *flags, **sources):
    directory = gpu.directory / "candidates"
    directory.mkdir(exist_ok=True)
    for name, source in sources.items():
        (directory / f"{name}.cubin").write_bytes(cubin(source, gpu.arch, *flags).read_bytes())


def pin_candidates(gpu, *names):
    """Pins them to the recorded code. A file that changes several functions is refused without a pin."""
    for path in (gpu.directory / f"candidates/{name}.cubin" for name in names):
        cubinshim("build", path, "--against", gpu.directory / "records/code", "-o", path)


def command(gpu, *arguments, status, **settings):
    ended = gpu.attempt(BUILD / "cubinshim", *arguments, shim=False, **settings)
    assert ended == status, f"exit status {ended}\n{gpu.output[-3000:]}{gpu.log}"
    return gpu.output


def replay(gpu, *flags, status=1, **settings):
    """{file's stem: its results}"""
    output = command(gpu, "replay", "records", "--dir", "candidates", "--json", *flags, status=status, **settings)
    results = {}
    for result in json.loads(output)["replays"]:
        results.setdefault(result["file"].removesuffix(".cubin"), []).append(result)
    return results


def verdicts(results):
    return {name: " ".join(sorted({each["verdict"] for each in found})) for name, found in results.items()}
