"""A small reader of cubins and fatbins, for what cuobjdump does not print and for making damaged files."""

import struct
from collections import namedtuple

Section = namedtuple("Section", "index name type flags offset size link info header_at")
Entry = namedtuple("Entry", "kind sm flags record payload")

# Section flags and types
WRITABLE, LOADED, EXECUTABLE, INFO_LINK, MERCURY = 0x1, 0x2, 0x4, 0x40, 0x10000000
RELA, NOBITS = 4, 8
CAPSULE, MERCURY_RELA, MERCURY_INFO, MERCURY_SYMTAB = 0x70000016, 0x70000082, 0x70000083, 0x70000085
# Attributes in .nv.info
PARAM_CBANK, EXTERNS, REQNTID, FRAME_SIZE, MIN_STACK_SIZE = 0x0A, 0x0F, 0x10, 0x11, 0x12
CBANK_PARAM_SIZE, MAX_STACK_SIZE, REGCOUNT, CTA_PER_CLUSTER = 0x19, 0x23, 0x2F, 0x3D
GEN_ERRBAR_AT_EXIT, MERCURY_ISA_VERSION = 0x53, 0x5F

ET_REL, STT_FUNC, STO_KERNEL, SHN_ABS = 1, 2, 0x10, 0xFFF1
PTX_ENTRY, CUBIN_ENTRY = 1, 2


class Symbol(namedtuple("Symbol", "index name info other section value size at")):
    @property
    def is_kernel(self):
        return self.info & 0xF == STT_FUNC and bool(self.other & STO_KERNEL)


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

    @property
    def is_relocatable(self):
        return self.bytes[16] == ET_REL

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
