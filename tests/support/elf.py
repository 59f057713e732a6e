"""A small reader of cubins and fatbins, for what cuobjdump does not print and for making damaged files."""

import struct
from collections import namedtuple

Section = namedtuple("Section", "index name type flags offset size link info header_at")
Symbol = namedtuple("Symbol", "index name info other section value size at")
Entry = namedtuple("Entry", "kind sm flags record payload")

MERCURY = 0x10000000


class Elf:
    def __init__(self, source):
        self.bytes = bytearray(source if isinstance(source, bytes | bytearray) else source.read_bytes())
        (table,) = struct.unpack_from("<Q", self.bytes, 40)
        count, names = struct.unpack_from("<HH", self.bytes, 60)
        count = count or struct.unpack_from("<Q", self.bytes, table + 32)[0]
        raw = [struct.unpack_from("<IIQQQQII", self.bytes, table + 64 * i) for i in range(count)]
        self.sections = [
            Section(i, self.string(raw[names][4] + h[0]), h[1], h[2], h[4], h[5], h[6], h[7], table + 64 * i)
            for i, h in enumerate(raw)
        ]
        self.by_name = {section.name: section for section in self.sections}

    def string(self, at):
        return self.bytes[at : self.bytes.index(0, at)].decode("latin-1")

    def data(self, name):
        section = self.by_name[name]
        return bytes(self.bytes[section.offset : section.offset + section.size])

    def symbols(self, table=".symtab"):
        section = self.by_name[table]
        strings = self.sections[section.link].offset
        return [
            Symbol(i, self.string(strings + name), *rest, section.offset + 24 * i)
            for i, (name, *rest) in enumerate(struct.iter_unpack("<IBBHQQ", self.data(table)))
        ]

    def symbol(self, name, table=".symtab"):
        return next(symbol for symbol in self.symbols(table) if symbol.name == name)

    def contents(self, symbol):
        return self.data(self.sections[symbol.section].name)[symbol.value : symbol.value + symbol.size]

    def attributes(self, name):
        """(offset in the file, id, format, value or payload)"""
        at, end = self.by_name[name].offset, self.by_name[name].offset + self.by_name[name].size
        while at < end:
            form, identifier, value = struct.unpack_from("<BBH", self.bytes, at)
            yield at, identifier, form, bytes(self.bytes[at + 4 : at + 4 + value]) if form == 4 else value
            at += 4 + (value if form == 4 else 0)

    def put(self, at, form, value):
        struct.pack_into(form, self.bytes, at, value)
        return self

    def save(self, path):
        path.write_bytes(self.bytes)
        return path


def code_id(source, kernel="work"):
    """How the test driver names a kernel's code: FNV-1a of its text."""
    value = 0xCBF29CE484222325
    for byte in Elf(source).data(f".text.{kernel}"):
        value = (value ^ byte) * 0x100000001B3 % 2**64
    return f"{value:016x}"


def entries(fatbin):
    at = 16
    while at < len(fatbin):
        kind, _, header, size = struct.unpack_from("<HHIQ", fatbin, at)
        (sm,), (flags,) = struct.unpack_from("<I", fatbin, at + 28), struct.unpack_from("<Q", fatbin, at + 40)
        yield Entry(kind, sm, flags, fatbin[at : at + header + size], fatbin[at + header : at + header + size])
        at += header + size


def join_entries(records):
    body = b"".join(records)
    return struct.pack("<IHHQ", 0xBA55ED50, 1, 16, len(body)) + body


def fatbins_in(library):
    at = 0
    while (at := library.find(b"\x50\xed\x55\xba\x01\x00\x10\x00", at)) >= 0:
        end = at + 16 + struct.unpack_from("<Q", library, at + 8)[0]
        yield library[at:end]
        at = end
