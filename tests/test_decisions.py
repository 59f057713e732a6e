"""The decisions of a live swap, as tables. tests/native/decisions.c reads each row."""

import pytest

from support.programs import PROGRAMS, execute

DECISIONS = {
    # The loaded, the running and the planned body, then flags: the step. A "!" marks a body whose file changes other
    # kernels too.
    "0 0 0": "keep",
    "0 0 1": "swap",
    "0 1 2": "swap",
    "0 1 0": "restore",
    "1 1 0": "swap",
    "1 0 1": "restore",
    "1 2 1 borrows": "swap",
    "0 1 0 unusable": "keep",
    "0 0 1!": "refuse",
    "1 1! 0": "refuse",
    "1 1! 2": "refuse",
    "1 1! 1!": "keep",
    "0 0 1! alternates": "refuse",
    "0 1! 1! alternates": "stop",
    "0 1! 0 alternates unusable": "stop",
    "0 1! 2! alternates": "stop",
    "0 1! 2 alternates": "swap",
    "0 1! 0 alternates": "restore",
}
HISTORIES = {
    "loads published": "loaded running",
    "published loads loads": "waiting running running",
    "fails published loads": "refused refused refused",
    "loads fails published": "loaded refused refused",
    "published fails loads fails": "waiting waiting running running",
}


@pytest.mark.portable
@pytest.mark.parametrize("kind, table", [("step", DECISIONS), ("states", HISTORIES)])
def test_the_tables_of_decisions(kind, table):
    assert {row: execute(PROGRAMS / "decisions", kind, *row.split()).stdout.strip() for row in table} == table
