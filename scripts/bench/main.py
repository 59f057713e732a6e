"""`make bench`. Each figure is a ratio within this run, or a count."""

import sys
import tempfile
from pathlib import Path

import edits
import preload
import replays
import running
import splices

PARTS = {
    "splices": splices.run,
    "preload": preload.run,
    "running": running.run,
    "edits": edits.run,
    "replays": replays.run,
}

if unknown := [name for name in sys.argv[1:] if name not in PARTS]:
    sys.exit(f"there is no part {unknown[0]}; the parts are {', '.join(PARTS)}")

for name in sys.argv[1:] or PARTS:
    with tempfile.TemporaryDirectory() as scratch:
        PARTS[name](Path(scratch))
