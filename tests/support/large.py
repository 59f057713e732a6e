"""Modules of 100 MB with the kernel `work`. Compiling that much takes too long, so small ones are enlarged."""

import random
import struct
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from support.elf import (
    CAPSULE,
    EXECUTABLE,
    INFO_LINK,
    LOADED,
    MERCURY,
    MERCURY_RELA,
    NOBITS,
    PARAM_CBANK,
    RELA,
    WRITABLE,
    Elf,
)
from support.kernels import kernel
from support.toolkit import cached, cubin, run, tool

SIZE = 100 << 20
FILLER = "filler00000"
# Each instruction has an immediate, which is given other bits in each copy so that the module packs as real code does.
FILLER_BODY = "float v = in[i];\n#pragma unroll\nfor (int j = 0; j < 1400; j++) v = v * v + (j + 0.5f);\nout[i] = v;"
FFMA_IMMEDIATE = 0x423
SECTION_HEADER, SEGMENT, SYMBOL, RELOCATION = map(struct.Struct, ["<IIQQQQIIQQ", "<IIQQQQQQ", "<IBBHQQ", "<QIIq"])
SECTION_FLAGS = {4: LOADED, 5: LOADED | EXECUTABLE, 6: LOADED | WRITABLE}  # by their segment's


def with_table(body: str = "original", arch: str = "sm_121", size: int = SIZE) -> Path:
    """It has `__device__ unsigned table[size / 4]`, with the same contents whatever the body, which may read it."""
    reader = kernel("out[i] = table[n];", "reader")
    small = cubin(f"__device__ unsigned table[{size // 4}] = {{1}};\n{reader}{kernel(body)}", arch)

    def make(path: Path) -> None:
        elf = Elf(small)
        start = elf.by_name[".nv.global.init"].offset + elf.symbol("table").value
        elf.bytes[start : start + size : 4] = random.Random(1).randbytes(size // 4)
        elf.save(path)

    return cached("table.cubin", (small, size), make)


def with_many_kernels(body: str = "original", arch: str = "sm_121", size: int = SIZE) -> Path:
    """For sm_90 and later. The others, some 4,000 at the full size, are filler00000, filler00001 and so on."""
    small = cubin(kernel(FILLER_BODY, FILLER) + kernel(body), arch)
    return cached("kernels.cubin", (small, size), lambda path: path.write_bytes(Enlargement(Elf(small), size).file()))


def packed(module: Path, arch: str = "sm_121") -> Path:
    """A compressed fatbin of that cubin."""
    image = f"--image3=kind=elf,sm={arch.removeprefix('sm_')},file={module}"
    return cached(
        "module.fatbin",
        (module, arch),
        lambda path: run(tool("fatbinary"), f"--create={path}", "--compress-all", image),
    )


@dataclass
class Part:
    """A section, with the small module's indices."""

    index: int
    copy: int
    header: list[int]
    data: bytearray


class Enlargement:
    """Copies of the filler's sections follow their models, and copies of its symbols and records come last."""

    def __init__(self, elf: Elf, size: int) -> None:
        self.elf = elf
        self.own = {section.index for section in elf.sections if section.name.endswith(FILLER)}
        self.copies = range(1, size // sum(elf.sections[index].size for index in self.own) + 1)
        self.symbols = elf.symbols()
        self.own_symbols = [symbol.index for symbol in self.symbols if symbol.section in self.own]
        self.models = {
            s.name: Part(
                s.index, 0, list(SECTION_HEADER.unpack_from(elf.bytes, s.header_at)), bytearray(elf.data(s.name))
            )
            for s in elf.sections
        }
        self.parts = [
            replace(model, copy=copy, header=model.header[:], data=model.data[:]) if copy else model
            for model in self.models.values()
            for copy in [0, *(self.copies if model.index in self.own else [])]
        ]
        self.places = {(part.index, part.copy): place for place, part in enumerate(self.parts)}

    def section(self, index: int, copy: int) -> int:
        return self.places[index, copy if index in self.own else 0]

    def symbol(self, index: int, copy: int) -> int:
        if not copy or index not in self.own_symbols:
            return index
        return len(self.symbols) + (copy - 1) * len(self.own_symbols) + self.own_symbols.index(index)

    def add_name(self, table: str, name: str, copy: int) -> int:
        strings = self.models[table].data
        offset = len(strings)
        strings += name.replace(FILLER, f"filler{copy:05}").encode() + b"\0"
        return offset

    def extend_symbols(self, table: str) -> None:
        rows = list(SYMBOL.iter_unpack(self.models[table].data))
        rows += [(0,) * 6] * (len(self.symbols) - len(rows))
        entries = [(row, 0) for row in rows] + [(rows[i], copy) for copy in self.copies for i in self.own_symbols]
        strings, data = self.elf.by_name[".strtab"].offset, bytearray()
        for (name, info, other, section, value, size), copy in entries:
            name = self.add_name(".strtab", self.elf.string(strings + name), copy) if copy and name else name
            data += SYMBOL.pack(name, info, other, self.section(section, copy), value, size)
        self.models[table].data = data
        self.models[table].header[7] = len(entries)

    def extend_attributes(self, name: str) -> None:
        for at, _, form, value in self.elf.attributes(name):
            if form == 4 and (symbol := int.from_bytes(value[:4], "little")) in self.own_symbols:
                for copy in self.copies:
                    record = self.elf.bytes[at : at + 4] + struct.pack("<I", self.symbol(symbol, copy)) + value[4:]
                    self.models[name].data += record

    def extend_frames(self, name: str, relocations_name: str) -> None:
        """The filler has one record: a CIE and an FDE."""
        frames, relocations = self.models[name].data, self.models[relocations_name].data
        rows = list(RELOCATION.iter_unpack(relocations))
        starts = [0]
        while starts[-1] < len(frames):
            starts.append(starts[-1] + 12 + struct.unpack_from("<Q", frames, starts[-1] + 4)[0])
        pointer = next(offset for offset, _, symbol, _ in rows if symbol in self.own_symbols)
        entry = max(i for i, start in enumerate(starts) if start <= pointer)
        start, description, end = starts[entry - 1 : entry + 2]
        for copy in self.copies:
            shift = len(frames) - start
            frames += frames[start:end]
            struct.pack_into("<Q", frames, description + shift + 12, start + shift)
            for offset, kind, symbol, addend in rows:
                if start <= offset < end and symbol in self.own_symbols:
                    relocations += RELOCATION.pack(offset + shift, kind, self.symbol(symbol, copy), addend)

    def renumber(self, part: Part) -> None:
        model, header, copy = self.elf.sections[part.index], part.header, part.copy
        header[0] = self.add_name(".shstrtab", model.name, copy) if copy else header[0]
        header[6] = self.section(model.link, copy)
        if model.flags & EXECUTABLE or model.type == CAPSULE:
            header[7] = self.symbol(model.info, copy)
        elif model.flags & INFO_LINK:
            header[7] = self.section(model.info, copy)
        if model.type == CAPSULE:
            struct.pack_into("<I", part.data, 0, self.section(struct.unpack_from("<I", part.data)[0], copy))
        elif copy and model.type in (RELA, MERCURY_RELA):
            rows = RELOCATION.iter_unpack(bytes(part.data))
            part.data[:] = b"".join(RELOCATION.pack(at, kind, self.symbol(i, copy), add) for at, kind, i, add in rows)
        elif copy and ".nv.info." in model.name:
            for at, identifier, _, value in self.elf.attributes(model.name):
                if identifier == PARAM_CBANK:
                    bank = self.symbol(int.from_bytes(value[:4], "little"), copy)
                    struct.pack_into("<I", part.data, at - model.offset + 4, bank)

    def vary_code(self) -> None:
        model, chance = self.models[f".text.{FILLER}"], random.Random(1)
        words = [word for word, _ in struct.iter_unpack("<QQ", model.data)]
        mask = sum(0xFFFF << 128 * i + 32 for i, word in enumerate(words) if word & 0xFFF == FFMA_IMMEDIATE)
        code, size = int.from_bytes(model.data, "little"), len(model.data)
        for part in self.parts:
            if part.index == model.index and part.copy:
                part.data[:] = (code ^ chance.getrandbits(8 * size) & mask).to_bytes(size, "little")

    def lay_out(self) -> bytearray:
        file, stored = self.elf.bytes[:64], {}
        for part in self.parts[1:]:
            model, header = self.elf.sections[part.index], part.header
            original = stored.get((model.offset, model.size)) if model.size and not part.copy else None
            if original and model.type != NOBITS:
                header[4] = original
                continue
            file += bytes(-len(file) % max(header[8], 1))
            header[4] = len(file)
            if model.type != NOBITS:
                stored[model.offset, model.size] = header[4]
                header[5] = len(part.data)
                file += part.data
        return file + bytes(-len(file) % 8)

    def segments(self, table: int) -> Iterator[bytes]:
        """Each starts and ends with the same kind of section as before."""
        (old_table,), (count,) = (
            struct.unpack_from("<Q", self.elf.bytes, 32),
            struct.unpack_from("<H", self.elf.bytes, 56),
        )
        for kind, flags, start, _, _, stored, size, alignment in SEGMENT.iter_unpack(
            self.elf.bytes[old_table : old_table + count * SEGMENT.size]
        ):
            inside = [
                part.header
                for part in self.parts
                if (model := self.elf.sections[part.index]).flags & (MERCURY | WRITABLE | LOADED | EXECUTABLE)
                == SECTION_FLAGS[flags]
                and start <= model.offset <= start + stored
                and (model.type == NOBITS or model.offset + model.size <= start + stored)
            ]
            if start == old_table:
                yield SEGMENT.pack(kind, flags, table, 0, 0, stored, size, alignment)
            else:
                length = inside[-1][4] + (0 if inside[-1][1] == NOBITS else inside[-1][5]) - inside[0][4]
                yield SEGMENT.pack(kind, flags, inside[0][4], 0, 0, length, length + size - stored, alignment)

    def file(self) -> bytearray:
        for prefix in ("", ".nv.merc") if ".nv.merc.symtab" in self.models else ("",):
            self.extend_symbols(f"{prefix}.symtab")
            self.extend_attributes(f"{prefix}.nv.info")
            self.extend_frames(f"{prefix}.debug_frame", f"{prefix}.rela.debug_frame")
        for part in self.parts[1:]:
            self.renumber(part)
        self.vary_code()
        file = self.lay_out()
        table = len(file)
        file += b"".join(SECTION_HEADER.pack(*part.header) for part in self.parts)
        struct.pack_into("<QQ", file, 32, len(file), table)
        struct.pack_into("<H", file, 60, len(self.parts))
        return file + b"".join(self.segments(len(file)))
