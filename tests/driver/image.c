/* Reads what a load call is given, as a loader would: it picks the entry, checks it, and lays out its variables. */
#include "driver.h"

#include <elf.h>
#include <lz4.h>
#include <zstd.h>

#define WRAPPER 0x466243b1u
#define FATBIN 0xba55ed50u

static uint64_t number_at(const uint8_t *bytes, size_t offset, size_t size)
{
    uint64_t value = 0;

    memcpy(&value, bytes + offset, size);
    return value;
}

static bool opens_with(const uint8_t *bytes, uint32_t magic)
{
    return strnlen((const char *)bytes, 4) == 4 && number_at(bytes, 0, 4) == magic;
}

static bool runs_on(unsigned sm, bool specific, unsigned device)
{
    return specific ? sm == device : sm / 10 == device / 10 && sm <= device;
}

static size_t cubin_size(const uint8_t *bytes)
{
    const Elf64_Ehdr *header = (const void *)bytes;

    return header->e_phnum ? header->e_phoff + header->e_phnum * sizeof(Elf64_Phdr)
                           : header->e_shoff + header->e_shnum * sizeof(Elf64_Shdr);
}

static CUresult unpack(struct CUmod_st *module, const uint8_t *entry)
{
    const uint8_t *payload = entry + number_at(entry, 4, 4);
    const uint64_t flags = number_at(entry, 40, 8), packed = number_at(entry, 16, 4);
    const size_t size = number_at(entry, (flags & 0xa000) ? 56 : 8, 8);

    module->cubin = malloc(size);
    module->cubin_size = size;
    if (flags & 0x8000)
        return ZSTD_decompress(module->cubin, size, payload, packed) == size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
    if (flags & 0x2000)
        return LZ4_decompress_safe((const char *)payload, (char *)module->cubin, (int)packed, (int)size) == (int)size
                   ? CUDA_SUCCESS
                   : CUDA_ERROR_INVALID_IMAGE;
    memcpy(module->cubin, payload, size);
    return packed ? CUDA_ERROR_INVALID_IMAGE : CUDA_SUCCESS;
}

static CUresult pick_entry(struct CUmod_st *module, const uint8_t *fatbin, unsigned device)
{
    const uint8_t *best = NULL, *entry = fatbin + 16, *end = fatbin + module->lent_size;
    unsigned best_rank = 0;
    bool has_ptx = false;

    for (; entry < end; entry += number_at(entry, 4, 4) + number_at(entry, 8, 8)) {
        const unsigned kind = (unsigned)number_at(entry, 0, 2), sm = (unsigned)number_at(entry, 28, 4);
        const bool specific = number_at(entry, 40, 8) & 0x100000;

        if (number_at(entry, 4, 4) < 64 || (entry - fatbin) % 8)
            return CUDA_ERROR_INVALID_IMAGE;
        has_ptx |= kind == 1 && sm <= device;
        if (kind == 2 && runs_on(sm, specific, device) && sm * 2 + specific > best_rank) {
            best = entry;
            best_rank = sm * 2 + specific;
        }
    }
    return entry != end ? CUDA_ERROR_INVALID_IMAGE
           : best       ? unpack(module, best)
           : has_ptx    ? CUDA_SUCCESS
                        : CUDA_ERROR_NO_BINARY_FOR_GPU;
}

struct elf {
    const uint8_t *bytes;
    Elf64_Shdr *sections;
    unsigned count;
    const Elf64_Sym *symbols;
    size_t symbol_count;
    const char *section_names, *symbol_names;
};

static const char *section_name(const struct elf *elf, unsigned index)
{
    return index < elf->count ? elf->section_names + elf->sections[index].sh_name : "";
}

static bool open_elf(struct elf *elf, size_t size)
{
    const Elf64_Ehdr *header = (const void *)elf->bytes;

    if (size < sizeof *header || cubin_size(elf->bytes) > size || header->e_shstrndx >= header->e_shnum)
        return false;
    elf->count = header->e_shnum;
    elf->sections =
        memcpy(malloc(elf->count * sizeof(Elf64_Shdr)), elf->bytes + header->e_shoff, elf->count * sizeof(Elf64_Shdr));
    elf->section_names = (const char *)elf->bytes + elf->sections[header->e_shstrndx].sh_offset;
    for (const Elf64_Shdr *s = elf->sections + 1; s < elf->sections + elf->count; s++) {
        if (s->sh_link >= elf->count ||
            (s->sh_type == SHT_PROGBITS &&
             (s->sh_offset + s->sh_size > size || (s->sh_addralign && s->sh_offset % s->sh_addralign))))
            return false;
        if (s->sh_type == SHT_SYMTAB) {
            elf->symbols = (const void *)(elf->bytes + s->sh_offset);
            elf->symbol_count = s->sh_size / sizeof(Elf64_Sym);
            elf->symbol_names = (const char *)elf->bytes + elf->sections[s->sh_link].sh_offset;
        }
    }
    return elf->symbols;
}

static unsigned registers_of(const struct elf *elf, size_t symbol)
{
    for (unsigned i = 1; i < elf->count; i++) {
        const uint8_t *at = elf->bytes + elf->sections[i].sh_offset, *end = at + elf->sections[i].sh_size;

        for (; strcmp(section_name(elf, i), ".nv.info") == 0 && at < end;
             at += 4 + (at[0] == 4 ? number_at(at, 2, 2) : 0))
            if (at[1] == 0x2f && number_at(at, 4, 4) == symbol)
                return (unsigned)number_at(at, 8, 4);
    }
    return 0;
}

static void add_kernel(struct CUmod_st *module, const struct elf *elf, size_t index, unsigned sm)
{
    const Elf64_Sym *symbol = &elf->symbols[index];
    const Elf64_Shdr *text = &elf->sections[symbol->st_shndx];
    struct CUfunc_st *kernel = calloc(1, sizeof *kernel);

    *kernel = (struct CUfunc_st){module,
                                 elf->symbol_names + symbol->st_name,
                                 fnv_hash(elf->bytes + text->sh_offset, text->sh_size),
                                 (unsigned)text->sh_size,
                                 registers_of(elf, index),
                                 .next = module->functions};
    for (unsigned i = 1; i < elf->count; i++)
        if (elf->sections[i].sh_type == SHT_NOBITS && elf->sections[i].sh_info == symbol->st_shndx &&
            elf->sections[i].sh_size)
            kernel->shared = (unsigned)elf->sections[i].sh_size - (sm >= 90 ? 1024 : 0);
    module->functions = kernel;
}

static void add_variable(struct CUmod_st *module, const struct elf *elf, const Elf64_Sym *symbol, uint64_t *address)
{
    const Elf64_Shdr *home = &elf->sections[symbol->st_shndx];
    uint8_t *memory = calloc(1, symbol->st_size + 1);

    if (home->sh_type == SHT_PROGBITS)
        memcpy(memory, elf->bytes + home->sh_offset + symbol->st_value, symbol->st_size);
    if (strcmp(section_name(elf, symbol->st_shndx), ".nv.constant3") == 0) {
        free(memory);
        module->constants = module->cubin + home->sh_offset;
        module->constants_size = home->sh_size;
        memory = module->constants + symbol->st_value;
    }
    *address = (uint64_t)memory;
    module->variables[module->variable_count++] =
        (struct variable){elf->symbol_names + symbol->st_name, memory, symbol->st_size};
}

static CUresult read_symbols(struct CUmod_st *module, const struct elf *elf, unsigned sm, uint64_t *addresses)
{
    CUresult result = CUDA_SUCCESS;

    module->variables = calloc(elf->symbol_count, sizeof *module->variables);
    for (size_t i = 1; i < elf->symbol_count; i++) {
        const Elf64_Sym *symbol = &elf->symbols[i];
        const char *home = section_name(elf, symbol->st_shndx);

        if (symbol->st_shndx >= elf->count && symbol->st_shndx != SHN_ABS)
            return CUDA_ERROR_INVALID_IMAGE;
        if (symbol->st_shndx == SHN_UNDEF &&
            strncmp(elf->symbol_names + symbol->st_name, ".nv.reservedSmem.", 17) == 0 &&
            getenv("TEST_DRIVER_RESERVED_SYMBOLS"))
            result = CUDA_ERROR_NOT_FOUND;
        if (ELF64_ST_TYPE(symbol->st_info) == STT_FUNC && (symbol->st_other & 0x10) && symbol->st_shndx)
            add_kernel(module, elf, i, sm);
        if (ELF64_ST_TYPE(symbol->st_info) == STT_OBJECT &&
            (strncmp(home, ".nv.global", 10) == 0 || strcmp(home, ".nv.constant3") == 0))
            add_variable(module, elf, symbol, &addresses[i]);
    }
    return result;
}

static CUresult relocate(struct CUmod_st *module, const struct elf *elf, const uint64_t *addresses)
{
    for (unsigned i = 1; i < elf->count; i++)
        if (strcmp(section_name(elf, i), ".nv.constant4") == 0) {
            module->addresses = (void *)(module->cubin + elf->sections[i].sh_offset);
            module->address_count = elf->sections[i].sh_size / 8;
        }
    for (const Elf64_Shdr *s = elf->sections + 1; s < elf->sections + elf->count; s++)
        for (size_t at = 0; (s->sh_type == SHT_REL || s->sh_type == SHT_RELA) && at < s->sh_size; at += s->sh_entsize) {
            const uint64_t offset = number_at(elf->bytes, s->sh_offset + at, 8),
                           symbol = number_at(elf->bytes, s->sh_offset + at + 12, 4);

            if (symbol >= elf->symbol_count || s->sh_info >= elf->count || offset >= elf->sections[s->sh_info].sh_size)
                return CUDA_ERROR_INVALID_IMAGE;
            if (module->addresses && strcmp(section_name(elf, s->sh_info), ".nv.constant4") == 0)
                module->addresses[offset / 8] = addresses[symbol];
        }
    return CUDA_SUCCESS;
}

static CUresult read_cubin(struct CUmod_st *module, unsigned device)
{
    const Elf64_Ehdr *header = (const void *)module->cubin;
    const unsigned sm = (header->e_ident[EI_ABIVERSION] == 7 ? header->e_flags : header->e_flags >> 8) & 0xff;
    struct elf elf = {.bytes = module->cubin};
    CUresult result = !open_elf(&elf, module->cubin_size) ? CUDA_ERROR_INVALID_IMAGE
                      : runs_on(sm, false, device)        ? CUDA_SUCCESS
                                                          : CUDA_ERROR_NO_BINARY_FOR_GPU;
    uint64_t *addresses = calloc(elf.symbol_count + 1, sizeof *addresses);

    if (result == CUDA_SUCCESS)
        result = read_symbols(module, &elf, sm, addresses);
    if (result == CUDA_SUCCESS)
        result = relocate(module, &elf, addresses);
    free(addresses);
    free(elf.sections);
    return result;
}

CUresult module_read(struct CUmod_st *module, const void *image, unsigned sm)
{
    const uint8_t *bytes = opens_with(image, WRAPPER) ? (const uint8_t *)number_at(image, 8, 8) : image;
    CUresult result = CUDA_SUCCESS;

    module->lent = bytes;
    if (opens_with(bytes, FATBIN)) {
        module->lent_size = 16 + number_at(bytes, 8, 8);
        result = getenv("TEST_DRIVER_UNCHECKED") ? CUDA_SUCCESS : pick_entry(module, bytes, sm);
    } else if (opens_with(bytes, 0x464c457f)) {
        if (cubin_size(bytes) > (size_t)1 << 28)
            return CUDA_ERROR_INVALID_IMAGE;
        module->lent_size = module->cubin_size = cubin_size(bytes);
        module->cubin =
            getenv("TEST_DRIVER_UNCHECKED") ? NULL : memcpy(malloc(module->cubin_size), bytes, module->cubin_size);
    } else {
        module->lent_size = strlen((const char *)bytes);
        result = strstr((const char *)bytes, ".version") ? CUDA_SUCCESS : CUDA_ERROR_INVALID_IMAGE;
    }
    return result == CUDA_SUCCESS && module->cubin ? read_cubin(module, sm) : result;
}
