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

for name, part in PARTS.items():
    if name in sys.argv[1:] or not sys.argv[1:]:
        with tempfile.TemporaryDirectory() as scratch:
            part(Path(scratch))
