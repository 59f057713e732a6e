#include "doctor/damage.h"

#include "base/file.h"
#include "base/text.h"

#include <elf.h>

bool is_named_as_module(const char *path)
{
    return text_ends_with_any_case(path, ".cubin") || text_ends_with_any_case(path, ".fatbin");
}

bool is_named_as_ptx(const char *path)
{
    return text_ends_with_any_case(path, ".ptx");
}

bool is_named_as_library(const char *path)
{
    for (const char *at = path_base_name(path); (at = strstr(at, ".so"));) {
        at += strlen(".so");
        if (!at[strspn(at, ".0123456789")])
            return true;
    }
    return false;
}

/* A file of debugging information may keep the segments of its program, but its section table is there. */
static bool lacks_loaded_bytes(struct span bytes, const Elf64_Ehdr *header)
{
    Elf64_Phdr segment;

    if (header->e_shnum && span_holds(bytes, header->e_shoff, header->e_shnum * sizeof(Elf64_Shdr)))
        return false;
    if (!span_holds(bytes, header->e_phoff, header->e_phnum * sizeof segment))
        return true;
    for (size_t i = 0; i < header->e_phnum; i++) {
        memcpy(&segment, bytes.data + header->e_phoff + i * sizeof segment, sizeof segment);
        if (segment.p_type == PT_LOAD && segment.p_filesz && !span_holds(bytes, segment.p_offset, segment.p_filesz))
            return true;
    }
    return false;
}

const char *find_damage(const char *path, struct span bytes)
{
    static const Elf64_Ehdr zeros;
    const bool is_gpu_code = is_named_as_module(path) || is_named_as_ptx(path);
    const bool is_named = is_gpu_code || is_named_as_library(path);
    Elf64_Ehdr header = zeros;

    /* Container images keep empty files where the driver's libraries are mounted, such as libcuda.so.580.95. */
    if (!bytes.size)
        return is_gpu_code || text_ends_with_any_case(path, ".so") ? "it is empty" : NULL;
    memcpy(&header, bytes.data, min64(bytes.size, sizeof header));
    if (is_named && memcmp(&header, &zeros, sizeof header) == 0)
        return "it has zeros where its header should be";
    if (memcmp(header.e_ident, ELFMAG, SELFMAG) != 0)
        return NULL;
    if (bytes.size < sizeof header)
        return is_named ? "it is cut short" : NULL;

    const bool is_loadable = header.e_ident[EI_CLASS] == ELFCLASS64 && header.e_machine != EM_CUDA &&
                             (header.e_type == ET_EXEC || header.e_type == ET_DYN);
    return is_loadable && lacks_loaded_bytes(bytes, &header) ? "it is cut short" : NULL;
}
