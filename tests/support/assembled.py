"""A compiled kernel, laid out as cuBLAS lays out its nvjet kernels (docs/format.md). The driver loads it only spliced."""

import struct

from support.elf import FRAME_SIZE, MIN_STACK_SIZE, PARAM_CBANK, REGCOUNT, Elf

BANK_SYMBOL, KERNEL_SYMBOL = 1, 2
TEXT, BANK, INFO, OWN_INFO, SECTION_NAMES, SYMBOL_NAMES, SYMBOLS, DATA = range(1, 9)
HAS_MERCURY, PLAIN_SASS = 0x2, 0x4


def records(elf, section, symbol, wanted):
    """The section's attributes that name a symbol, changed to name `symbol`; and the others too if they are `wanted`."""
    for at, identifier, form, value in elf.attributes(section):
        record = bytes(elf.bytes[at : at + 4 + (len(value) if form == 4 else 0)])
        if identifier in (REGCOUNT, MIN_STACK_SIZE, FRAME_SIZE, PARAM_CBANK):
            yield record[:4] + struct.pack("<I", symbol) + record[8:]
        elif wanted:
            yield record


def assembled(source, output, with_data=False):
    """`source` has one kernel, `work`, that needs nothing else of its module. `with_data` adds a section of variables."""
    elf = Elf(source)
    code, bank = elf.data(".text.work"), elf.data(".nv.constant0.work")
    symbols = bytes(24) + struct.pack("<IBBHQQ", 6, 3, 0, BANK, 0, len(bank))
    symbols += struct.pack("<IBBHQQ", 1, 0x12, 0x10, TEXT, 0, len(code))
    # name, type, flags, link, info, alignment, entry size, contents
    sections = {
        TEXT: (".text.work", 1, elf.by_name[".text.work"].flags, SYMBOLS, 0, 128, 0, code),
        BANK: (".nv.constant0.work", 1, 2, 0, TEXT, 4, 0, bank),
        INFO: (".nv.info", 0x70000000, 0, 0, 0, 0, 0, b"".join(records(elf, ".nv.info", KERNEL_SYMBOL, False))),
        OWN_INFO: (
            ".nv.info.work",
            0x70000000,
            0,
            0,
            TEXT,
            0,
            0,
            b"".join(records(elf, ".nv.info.work", BANK_SYMBOL, True)),
        ),
        SECTION_NAMES: (".shstrtab", 3, 0, 0, 0, 0, 0, None),
        SYMBOL_NAMES: (".strtab", 3, 0, 0, 0, 0, 0, b"\0work\0.nv.constant0.work\0"),
        SYMBOLS: (".symtab", 2, 0, SYMBOL_NAMES, KERNEL_SYMBOL, 0, 24, symbols),
    } | ({DATA: (".nv.global.init", 1, 3, 0, 0, 4, 0, bytes(4))} if with_data else {})
    names = b"\0" + b"".join(section[0].encode() + b"\0" for section in sections.values())

    file, headers = bytearray(elf.bytes[:64]), {0: bytes(64)}
    for index in dict.fromkeys([SECTION_NAMES, BANK, *sections]):
        name, kind, flags, link, info, alignment, entry_size, contents = sections[index]
        contents = names if contents is None else contents
        file += bytes(-len(file) % 32 if index == TEXT else 0)
        name_at = names.index(name.encode() + b"\0")
        headers[index] = struct.pack(
            "<IIQQQQIIQQ", name_at, kind, flags, 0, len(file), len(contents), link, info, alignment, entry_size
        )
        file += contents

    (flags,) = struct.unpack_from("<I", file, 48)
    flags = flags if file[8] == 7 else flags & 0xFFFFFF & ~HAS_MERCURY | PLAIN_SASS
    struct.pack_into("<QQIHHHHHH", file, 32, 0, len(file), flags, 64, 0, 0, 64, len(headers), SECTION_NAMES)
    output.write_bytes(file + b"".join(headers[index] for index in sorted(headers)))
    return output
