"""Compressed entries of a fatbin that do not unpack."""

import struct

from support.programs import cubinshim

CUBIN, LZ4 = 2, 0x2000


def fatbin_of_lz4(block, unpacked_size):
    payload = block + bytes(-len(block) % 8)
    entry = struct.pack("<HHIQI8xI8xQ8xQ", CUBIN, 0x101, 64, len(payload), len(block), 120, LZ4, unpacked_size)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(entry + payload)) + entry + payload


def test_lz4_damage_is_not_taken_for_a_lack_of_memory(tmp_path):
    """LZ4 answers with the negated place of the damage, and -64 is zstd's code for a failed allocation."""
    for literals in range(55, 65):
        match_before_the_start = b"\xff\xff"
        block = bytes([0xF0, literals - 15]) + bytes(literals) + match_before_the_start + bytes(32)
        (tmp_path / "damaged.fatbin").write_bytes(fatbin_of_lz4(block, 1000))
        said = cubinshim("extract", tmp_path / "damaged.fatbin", "-o", tmp_path / "out", status=2).stderr
        assert "sm_120 entry does not unpack" in said, literals
