#include "api/api.h"
#include "cubin/function.h"
#include "cubin/names.h"

cubinsplice_info cubinsplice_get_info(const cubinsplice_cubin *cubin)
{
    if (!cubin)
        return (cubinsplice_info){0};

    const struct cubin *graph = cubin->graph;
    return (cubinsplice_info){
        .sm = graph->arch.sm,
        .arch_specific = graph->arch.suffix == 'a',
        .abi = cubin_abi(graph),
        .relocatable = cubin_is_relocatable(graph),
        .has_mercury = cubin_has_mercury(graph),
        .size = cubin->image.size,
        .function_count = graph->functions.count - 1,
        .section_count = graph->sections.count,
        .symbol_count = graph->symbols.count,
        .note_count = cubin->notes.count,
    };
}

static cubinsplice_status check_index(const cubinsplice_cubin *cubin, const void *result, size_t index, size_t count)
{
    if (!cubin || !result)
        return CUBINSPLICE_INVALID;
    return index < count ? CUBINSPLICE_OK : CUBINSPLICE_NOT_FOUND;
}

cubinsplice_status cubinsplice_get_function(const cubinsplice_cubin *cubin, size_t index,
                                            cubinsplice_function *function)
{
    const cubinsplice_status status = check_index(cubin, function, index, cubinsplice_get_info(cubin).function_count);

    if (status)
        return status;

    const struct function *found = function_at(cubin->graph, (uint32_t)index + 1);
    const struct resources needs = function_resources(cubin->graph, found);
    *function = (cubinsplice_function){found->name,     found->kernel,   function_code_hash(cubin->graph, found),
                                       needs.code_size, needs.registers, needs.stack,
                                       needs.shared};
    return status;
}

cubinsplice_status cubinsplice_find_function(const cubinsplice_cubin *cubin, const char *name,
                                             cubinsplice_function *function)
{
    if (!cubin || !name)
        return CUBINSPLICE_INVALID;
    for (const struct namesake *n = table_get(&cubin->graph->names, span_of_text(name)); n; n = n->next)
        if (symbol_function(cubin->graph, n->symbol))
            return cubinsplice_get_function(cubin, symbol_function(cubin->graph, n->symbol) - 1, function);
    return CUBINSPLICE_NOT_FOUND;
}

cubinsplice_status cubinsplice_get_section(const cubinsplice_cubin *cubin, size_t index, cubinsplice_section *section)
{
    const cubinsplice_status status = check_index(cubin, section, index, cubinsplice_get_info(cubin).section_count);

    if (status)
        return status;

    const struct section *found = section_at(cubin->graph, (uint32_t)index);
    *section = (cubinsplice_section){found->name, found->type,      found->flags,      found->link,
                                     found->info, found->alignment, found->bytes.data, found->bytes.size};
    return status;
}

cubinsplice_status cubinsplice_get_symbol(const cubinsplice_cubin *cubin, size_t index, cubinsplice_symbol *symbol)
{
    const cubinsplice_status status = check_index(cubin, symbol, index, cubinsplice_get_info(cubin).symbol_count);

    if (status)
        return status;

    const struct symbol *found = symbol_at(cubin->graph, (uint32_t)index);
    const struct symbol_entry *entry = &found->entry[SASS];
    *symbol = (cubinsplice_symbol){found->name,
                                   entry->value,
                                   entry->size,
                                   entry->section >= SPECIAL_SECTION(0) ? entry->section - SPECIAL_SECTION(0)
                                                                        : entry->section,
                                   ELF64_ST_BIND(entry->info),
                                   ELF64_ST_TYPE(entry->info),
                                   entry->other};
    return status;
}

cubinsplice_status cubinsplice_get_note(const cubinsplice_cubin *cubin, size_t index, cubinsplice_note *note)
{
    const cubinsplice_status status = check_index(cubin, note, index, cubinsplice_get_info(cubin).note_count);

    if (!status)
        *note = cubin->notes.items[index];
    return status;
}
