"""Judges cubins by NVIDIA's tools. A description leaves out only indices, order and the build's random names."""

import re
import struct
import tempfile
from pathlib import Path

from support.elf import (
    CAPSULE,
    EXECUTABLE,
    EXTERNS,
    FRAME_SIZE,
    GEN_ERRBAR_AT_EXIT,
    INFO_LINK,
    MAX_STACK_SIZE,
    MERCURY,
    MERCURY_INFO,
    MERCURY_ISA_VERSION,
    MERCURY_RELA,
    MERCURY_SYMTAB,
    MIN_STACK_SIZE,
    REGCOUNT,
    Elf,
)
from support.toolkit import run, tool

# Their sizes and order follow from the rest, or describe the compiler's run.
UNDESCRIBED = re.compile(
    r"strtab|symtab|\.note\.|nv\.global|nv_debug|debug_(?!frame)|nv\.compat|nv\.rel\.action|merc\.nv\.shared\.reserved"
)
# Symbols that a splice may leave behind, since nothing uses them any more.
UNUSED_WHEN_LEFT = re.compile(
    r"reservedSmem\.cap|reservedSMEM_offset_0_alias|^\(null\)$|^$|^\$str|^__unnamed_|^__cudart_|^(vprintf|__assertfail)$"
)


def stable(text):
    """Without the numbers and hashes in names that differ from one build to the next."""
    text = re.sub(r"\$__internal_\d+_", "$__internal_", text)
    text = re.sub(r"\$copy\d+", "", text)
    text = re.sub(r"(\$___Z\w+?)__\d+", r"\1", text)
    text = re.sub(r"__nv_static_\d+__[0-9a-f]{8}_\d+_\w+?_cu_[0-9a-f]{8}(_\d+)?_", "", text)
    return re.sub(r"\d+(_GLOBAL__N__|_INTERNAL_)[0-9a-f]{8}_\d+_\w+?_cu_[0-9a-f]{8}(_\d+?(?=\d[a-z]))?", r"\1", text)


class Description:
    def __init__(self, path):
        self.elf = Elf(path)
        self.symbols = self.elf.symbols()
        self.names = {symbol.name: self.identity(symbol) for symbol in self.symbols}
        self.parts = {}
        text = run(tool("cuobjdump"), "-elf", path)
        head, *blocks = re.split(r"^(?:\.section\s+)?(\.(?:nv|rel|text|debug|note|s\w+tab)\S*).*\n", text, flags=re.M)
        self.parts["header"] = re.sub(r"toolkit=\S+|flags=0x\w*?(?=\w{4}\n)", "", head.split("Sections:")[0])
        self.add_sections()
        for name, body in zip(blocks[::2], blocks[1::2], strict=True):
            if (
                body.strip() not in ("", "No data to be dumped.")
                and not UNDESCRIBED.search(name)
                and not name.startswith((".nv.merc", ".nv.capmerc"))
            ):
                self.parts[stable(name)] = self.read_block(name, body)
        self.add_symbols(".symtab")
        self.add_mercury()

    def identity(self, symbol):
        """A string goes by its contents."""
        if symbol.name.startswith(("$str", "__unnamed_")):
            return repr(self.elf.contents(symbol))
        return stable(symbol.name)

    def name(self, index):
        return self.names[self.symbols[int(index)].name]

    def add_sections(self):
        for s in self.elf.sections:
            if (
                not UNDESCRIBED.search(s.name)
                and s.size
                and s.name not in (".nv.prototype", ".nv.info", ".nv.merc.nv.info")
            ):
                is_code = s.flags & EXECUTABLE or s.type == CAPSULE
                info = (
                    (s.info >> 24, self.name(s.info & 0xFFFFFF)) if is_code else stable(self.elf.sections[s.info].name)
                )
                flags = s.flags & ~INFO_LINK if s.name.startswith(".rel") else s.flags  # CUDA 11 leaves it out
                self.parts[f"section {stable(s.name)}"] = (
                    s.type,
                    flags,
                    s.size,
                    self.elf.sections[s.link].name,
                    info,
                )

    def read_block(self, name, body):
        if name.startswith(".nv.info"):
            body = re.sub(r"(PARAM_CBANK\s.*\s.*\s*Value:\s*)(0x\w+)", lambda m: m[1] + self.name(int(m[2], 16)), body)
            records = [re.sub(r"\(0x\w+\)", "", r).split() for r in re.split(r"\t<0x\w+>\n", stable(body))]
            records = [sorted(r) if "EIATTR_EXTERNS" in r else r for r in records]
            return sorted(" ".join(r) for r in records if name != ".nv.info" or "function:" in r)
        if name == ".nv.callgraph":
            return self.read_call_graph(body)
        if name == ".nv.prototype":
            rows = [(self.name(i), text) for i, text in re.findall(r"<(\d+),\d+(\(.*\))?>", body)]
            return sorted(row for row in rows if not UNUSED_WHEN_LEFT.search(row[0]))
        if name == ".debug_frame":
            body = re.sub(r"(decodeDebugFrame|  CIE_pointer|  initial instructions).*", "", stable(body))
            return sorted(" ".join(record.split()) for record in body.split("CIE length"))
        if name.startswith(".rel"):
            rows = [line.split() for line in body.splitlines() if line.strip()]
            rows = [[self.names.get(word, word) for word in row] for row in rows]
            moves = "debug_frame" in name
            return sorted(row[1:3] if moves and row[1] == ".debug_frame" else row[moves:] for row in rows)
        return body.split()

    def read_call_graph(self, body):
        rows, group = [], 0
        strings = self.elf.by_name[".strtab"].offset
        for first, second in re.findall(r"<(\d+),(-?\d+)", body):
            if first == "0":
                group = int(second)
            else:
                other = self.name(second) if group in (-1, -4) else self.elf.string(strings + int(second))
                rows.append((group, self.name(first), other))
        return sorted(rows)

    def add_symbols(self, table):
        rows = []
        for s in self.elf.symbols(table):
            home = self.elf.sections[s.section].name if s.section < len(self.elf.sections) else str(s.section)
            if (
                not UNUSED_WHEN_LEFT.search(s.name)
                and not (s.info == 3 and UNDESCRIBED.search(home))
                and "debug.shared" not in home
            ):
                rows.append((stable(s.name), s.info, s.other, stable(home), 0 if "global" in home else s.value, s.size))
        self.parts[table] = sorted(rows)

    def add_mercury(self):
        """cuobjdump prints only these sections' headers."""
        for s in self.elf.sections:
            if not s.flags & MERCURY or (UNDESCRIBED.search(s.name) and s.type != MERCURY_SYMTAB) or not s.size:
                continue
            data, key = self.elf.data(s.name), stable(s.name)
            if s.type == CAPSULE:
                self.parts[key] = (stable(self.elf.sections[struct.unpack_from("<I", data)[0]].name), data[4:].hex())
            elif s.type == MERCURY_RELA:
                rows = [(at, kind, self.name(i), add) for at, kind, i, add in struct.iter_unpack("<QIIq", data)]
                self.parts[key] = sorted(row[1:3] if "debug_frame" in key else row for row in rows)
            elif s.type == MERCURY_INFO:
                self.parts[key] = sorted(filter(None, map(self.mercury_attribute, self.elf.attributes(s.name))))
            elif s.type == MERCURY_SYMTAB:
                self.add_symbols(s.name)
            elif "debug_frame" not in key:
                self.parts[key] = data.hex()

    def mercury_attribute(self, attribute):
        _, identifier, form, value = attribute
        if identifier in (EXTERNS, FRAME_SIZE, MIN_STACK_SIZE, MAX_STACK_SIZE, REGCOUNT):
            words = struct.unpack(f"<{len(value) // 4}I", value)
            value = sorted(map(self.name, words)) if identifier == EXTERNS else (self.name(words[0]), words[1])
        return None if identifier in (GEN_ERRBAR_AT_EXIT, MERCURY_ISA_VERSION) else repr((identifier, form, value))


def describe(path, only=None):
    """`only` keeps the parts whose name matches."""
    return {name: part for name, part in Description(path).parts.items() if not only or re.search(only, name)}


def frames_point_at_their_cies(path):
    """Whether each unwind record points at the common entry (CIE) before it.

    That is not so in nvlink's own output for sm_90. Before linking, relocations hold the pointers.
    """
    elf, right = Elf(path), True
    for name in (".debug_frame", ".nv.merc.debug_frame"):
        data, at, cie = elf.data(name) if name in elf.by_name and not elf.is_relocatable else b"", 0, None
        while at < len(data):
            length, pointer = struct.unpack_from("<QQ", data, at + 4)
            cie = at if pointer == 2**64 - 1 else cie
            right &= pointer in (2**64 - 1, cie)
            at += 12 + length
    return right


def assert_same(path, expected, only=None):
    assert frames_point_at_their_cies(path) or not frames_point_at_their_cies(expected)
    ours, theirs = describe(path, only), describe(expected, only)
    assert theirs, "nothing was compared"
    differing = {
        name: (ours.get(name), theirs.get(name)) for name in ours | theirs if ours.get(name) != theirs.get(name)
    }
    assert not differing, "\n".join(
        f"{name}:\n  got      {a}\n  expected {b}"[:3000] for name, (a, b) in differing.items()
    )


def disassembly(path):
    """Each function's instructions and resources."""
    text = run(tool("cuobjdump"), "-sass", "-res-usage", path)
    functions = re.findall(r"Function : (\S+)\n(.*?)\.{10}", text, flags=re.S)
    usage = dict(re.findall(r"Function (\S+):\n(.*)", text))
    assert functions
    return {stable(name): (body.split(), sorted(usage[name].split())) for name, body in functions}


def instructions(path):
    """The disassembly without the encodings and the scheduling that only they show."""
    return {
        name: ([word for word in words if not re.fullmatch(r"0x\w{16}", word)], usage)
        for name, (words, usage) in disassembly(path).items()
    }


def resources(path, function="work"):
    usage = dict(re.findall(r"Function (\S+):\n(.*)", run(tool("cuobjdump"), "-res-usage", path)))[function]
    return {key: int(value) for key, value in re.findall(r"(\S+):(\d+)", usage)}


def as_relocatable(path):
    """nvlink takes a finished cubin once it is labelled as relocatable."""
    elf = Elf(path)
    types = [
        (r"\.nv\.global\.init$", 0x70000008),
        (r"\.nv\.global$", 0x70000007),
        (r"\.nv\.shared\.reserved", 0x70000015),
        (r"\.nv\.shared\.", 0x7000000A),
        *((rf"\.nv\.constant{bank}", 0x70000064 + bank) for bank in range(5)),
    ]
    for section in elf.sections:
        new = next((kind for pattern, kind in types if re.match(pattern, section.name)), section.type)
        elf.put(section.header_at + 4, "<I", new)
    return elf.put(16, "<H", 1).put(32, "<Q", 0).put(56, "<H", 0)


def refinalized(path, arch):
    """The code that nvlink makes from the Mercury sections. A stale capsule crashes it."""
    with tempfile.TemporaryDirectory() as scratch:
        result = Path(scratch, "out.cubin")
        run(tool("nvlink"), f"-arch={arch}", as_relocatable(path).save(Path(scratch, "in.cubin")), "-o", result)
        elf = Elf(result)
    code = {stable(s.name): elf.data(s.name) for s in elf.sections if s.name.startswith(".text.")}
    assert code
    return code
