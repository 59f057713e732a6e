#include "cubin/define_symbols.h"

#include "base/text.h"

bool symbol_is_reserved_shared(const struct symbol *symbol)
{
    return text_starts_with(symbol->name, RESERVED_SYMBOL_PREFIX);
}

bool symbol_is_defined_by_loader(const struct symbol *symbol)
{
    static const char *const system_calls[] = {"vprintf", "malloc", "free", "__assertfail"};

    for (size_t i = 0; i < COUNT_OF(system_calls); i++)
        if (text_equal(symbol->name, system_calls[i]))
            return true;
    return symbol_is_reserved_shared(symbol) || text_starts_with(symbol->name, "__cuda_syscall");
}

void cubin_define_symbol(struct cubin *cubin, uint32_t id, uint32_t section)
{
    struct symbol_entry *entry = &symbol_at(cubin, id)->entry[SASS];

    entry->info = (uint8_t)ELF64_ST_INFO(STB_GLOBAL, ELF64_ST_TYPE(entry->info));
    entry->section = section;
}

unsigned cubin_define_reserved_symbols(struct cubin *cubin)
{
    unsigned defined = 0;

    for (uint32_t id = 1; id < cubin->symbols.count; id++)
        if (symbol_is_undefined(symbol_at(cubin, id)) && symbol_is_reserved_shared(symbol_at(cubin, id))) {
            cubin_define_symbol(cubin, id, SPECIAL_SECTION(SHN_ABS));
            defined++;
        }
    return defined;
}
