"""An image that is past a stated limit is told from one that is malformed."""

import os
import struct

import pytest

from support.kernels import module
from support.programs import PROGRAMS, execute
from support.toolkit import fatbin


def with_number(image, at, number):
    return image[:at] + struct.pack("<Q", number) + image[at + 8 :]


def repeated(image, times):
    return with_number(image[:16], 8, (len(image) - 16) * times) + image[16:] * times


CASES = {
    "entries": (lambda image: repeated(image, 4097), "past: the fatbin has over 4096 entries"),
    "stored": (lambda image: with_number(image, 8, 2 << 30), "past: the fatbin is over the limit of 1024 MiB"),
    "unpacked": (lambda image: with_number(image, 72, 2 << 30), "past: an entry: the fatbin's sm_121 entry unpacks to"),
    "cut short": (lambda image: image[:-8], "malformed: the fatbin is cut short"),
}


@pytest.mark.parametrize("case", CASES)
def test_a_fatbin_is_past_a_limit_or_malformed(tmp_path, case):
    change, said = CASES[case]
    (tmp_path / "image").write_bytes(change(fatbin(module(), ["sm_121"], "--compress-mode=size").read_bytes()))
    assert execute(PROGRAMS / "past_limit", tmp_path / "image").stdout.startswith(said)


def test_a_file_is_past_the_limit(tmp_path):
    (tmp_path / "image").touch()
    os.truncate(tmp_path / "image", 2 << 30)
    said = execute(PROGRAMS / "past_limit", tmp_path / "image").stdout
    assert said.startswith("past: ") and "over the limit of 1024 MiB" in said
