"""Installs packages from conda-forge into a directory of their own, with no conda on the machine."""

import argparse
import asyncio
import tempfile
from pathlib import Path

from rattler import Gateway, RepoDataRecord, Subdir, VirtualPackage, install, solve

CHANNELS = ["conda-forge"]


async def newest(spec: str) -> RepoDataRecord:
    found = await Gateway().query(CHANNELS, [Subdir.current(), "noarch"], [spec], recursive=False)
    records = [record for subdir in found for record in subdir]
    if not records:
        raise SystemExit(f"conda-forge has no '{spec}' for {Subdir.current()}")
    return max(records, key=lambda record: (record.version, record.build_number))


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--no-deps", action="store_true", help="take the named packages only")
    parser.add_argument("directory", type=Path)
    parser.add_argument("specs", nargs="+", metavar="spec", help="such as 'cuda-version <=12.4'")
    arguments = parser.parse_args()

    if arguments.no_deps:
        records = [await newest(spec) for spec in arguments.specs]
    else:
        records = await solve(CHANNELS, arguments.specs, virtual_packages=VirtualPackage.detect())
    with tempfile.TemporaryDirectory() as downloads:
        await install(records, arguments.directory.absolute(), cache_dir=Path(downloads), show_progress=False)


if __name__ == "__main__":
    asyncio.run(main())
