#include "cubin/define_symbols.h"

#include "base/text.h"

bool symbol_is_reserved_shared(const struct symbol *symbol)
{
    return text_starts_with(symbol->name, RESERVED_SYMBOL_PREFIX);
}

static bool is_defined_by_loader(const char *name)
{
    static const char *const system_calls[] = {"vprintf", "malloc", "free", "__assertfail"};

    for (size_t i = 0; i < COUNT_OF(system_calls); i++)
        if (text_equal(name, system_calls[i]))
            return true;
    return text_starts_with(name, RESERVED_SYMBOL_PREFIX) || text_starts_with(name, "__cuda_syscall");
}

bool symbol_is_defined_by_loader(const struct symbol *symbol)
{
    return is_defined_by_loader(symbol->name);
}

/* Driver 595.45 loads a kernel that calls any of these. libcudadevrt reaches the driver through the `cnp` calls. */
bool name_is_supplied_by_driver(const char *name)
{
    static const char *const calls[] = {"cudaGraphLaunch",
                                        "cudaGraphSetConditional",
                                        "cudaGraphKernelNodeSetEnabled",
                                        "cudaGraphKernelNodeSetGridDim",
                                        "cudaGraphKernelNodeSetParam",
                                        "cudaGraphKernelNodeUpdatesApply",
                                        "__profile"};

    for (size_t i = 0; i < COUNT_OF(calls); i++)
        if (text_equal(name, calls[i]))
            return true;
    return is_defined_by_loader(name) || text_starts_with(name, "cnp");
}

void cubin_define_symbol(struct cubin *cubin, uint32_t id, uint32_t section)
{
    struct symbol_entry *entry = &symbol_at(cubin, id)->entry[SASS];

    entry->info = (uint8_t)ELF64_ST_INFO(STB_GLOBAL, ELF64_ST_TYPE(entry->info));
    entry->section = section;
}

bool symbol_is_misdefined(const struct symbol *symbol)
{
    return symbol->entry[SASS].section == SPECIAL_SECTION(SHN_ABS) && symbol_is_reserved_shared(symbol);
}

uint32_t cubin_reserved_section(struct cubin *cubin)
{
    uint32_t *id = &cubin->module[SASS][ROLE_RESERVED_SHARED];
    const struct section empty = {.type = cubin_is_relocatable(cubin) ? SHT_CUDA_RESERVED_SHARED : SHT_NOBITS,
                                  .flags = SHF_WRITE | SHF_ALLOC,
                                  .alignment = 1,
                                  .role = ROLE_RESERVED_SHARED};

    if (!*id)
        *id = cubin_add_section(cubin, RESERVED_SECTION_NAME, empty);
    return *id;
}

unsigned cubin_define_reserved_symbols(struct cubin *cubin)
{
    unsigned defined = 0;

    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if ((symbol_is_undefined(symbol) && symbol_is_reserved_shared(symbol)) || symbol_is_misdefined(symbol)) {
            cubin_define_symbol(cubin, id, cubin_reserved_section(cubin));
            defined++;
        }
    }
    return defined;
}
