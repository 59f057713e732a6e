#include "splice/share_state.h"

#include "cubin/call_graph.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/sass.h"
#include "splice/function_pointers.h"
#include "splice/pairing.h"

static bool is_state(const struct cubin *cubin, const struct symbol *symbol)
{
    return symbol_is_variable(cubin, symbol) && !name_is_compiler_data(symbol->name) && !name_is_padding(symbol->name);
}

bool state_is_global(const struct cubin *cubin, uint32_t id)
{
    const struct symbol *symbol = symbol_at(cubin, id);
    const enum role role = symbol_section(cubin, symbol)->role;

    return state_is_imported(cubin, id) ||
           ((role == ROLE_GLOBAL || role == ROLE_GLOBAL_INIT) && is_state(cubin, symbol));
}

bool state_is_constant(const struct cubin *cubin, uint32_t id)
{
    const struct symbol *symbol = symbol_at(cubin, id);

    return symbol_section(cubin, symbol)->role == ROLE_CONSTANTS && is_state(cubin, symbol);
}

bool state_is_programs(const struct cubin *cubin, uint32_t id, const struct cubin *program)
{
    return (state_is_global(cubin, id) || state_is_constant(cubin, id)) &&
           table_get(&program->names, span_of_text(symbol_at(cubin, id)->name));
}

/* A Mercury capsule has its own copy of the field, which we cannot write. */
static bool can_bind_in_code(const struct cubin *cubin, struct span code, const struct relocation *relocation)
{
    return !cubin_has_mercury(cubin) &&
           (relocation->type == R_CUDA_ABS32_LO_32 || relocation->type == R_CUDA_ABS32_HI_32) &&
           span_holds(code, relocation->offset, sizeof(uint64_t)) &&
           (relocation->form == FORM_RELA || !field_get(load64(code.data + relocation->offset), FIELD_IMMEDIATE)) &&
           !(symbol_at(cubin, relocation->symbol)->entry[SASS].other & STO_CUDA_MANAGED);
}

static bool check_function(struct arena *arena, const struct cubin *cubin, uint32_t id, struct error *err)
{
    const struct function *function = function_at(cubin, id);
    struct relocation relocation;

    if (function_uses_pointers(arena, cubin, id))
        return refuse(err, "it uses function pointers, which a second module cannot share");
    if (cubin->module[SASS][ROLE_CONSTANTS] &&
        sass_takes_constant_address(function_code(cubin, function), cubin->arch.sm))
        return refuse(err, "it takes the address of __constant__ data, of which a second module has only a copy");
    FOR_EACH_RELOCATION (relocation, cubin, function->own[SASS][ROLE_CODE])
        if (state_is_global(cubin, relocation.symbol) &&
            !can_bind_in_code(cubin, function_code(cubin, function), &relocation))
            return refuse(err, "it is linked code, which has the address of " NAME_FORMAT " in its instructions",
                          symbol_at(cubin, relocation.symbol)->name);
    if (sass_reads_bank(function_code(cubin, function), BANK_ADDRESSES))
        FOR_EACH_RELOCATION (relocation, cubin, cubin->module[SASS][ROLE_ADDRESSES])
            if (symbol_at(cubin, relocation.symbol)->entry[SASS].other & STO_CUDA_MANAGED)
                return refuse(err,
                              "its module has the managed variable " NAME_FORMAT ", which a second module cannot share",
                              symbol_at(cubin, relocation.symbol)->name);
    return true;
}

bool state_check_shareable(struct arena *arena, const struct cubin *cubin, uint32_t kernel, struct error *err)
{
    struct call_graph calls = call_graph_build(arena, cubin);
    id_list reached = {0};

    if (cubin_is_relocatable(cubin))
        return refuse(err, "it is relocatable code, which has its addresses in its instructions");
    call_graph_reach(&calls, kernel, &reached);
    for (size_t i = 0; i < reached.count; i++)
        if (!check_function(arena, cubin, reached.items[i], err))
            return false;
    return true;
}

static bool is_pointer(const struct relocation *relocation)
{
    return relocation->type == R_CUDA_64 || relocation->type == R_CUDA_G64 || relocation->type == R_MERCURY_ABS64 ||
           relocation->type == R_MERCURY_G64;
}

static bool bind_in_section(struct cubin *cubin, uint32_t id, const uint64_t *addresses, struct error *err)
{
    struct section *section = section_at(cubin, id);
    struct relocation_cursor all = relocations_of(cubin, id);
    struct relocation relocation;

    relocations_clear(cubin, id);
    while (relocation_next(&all, &relocation)) {
        if (!addresses[relocation.symbol]) {
            relocation_add(cubin, id, &relocation);
            continue;
        }
        /* A twin has the same bytes, and only loses the relocation. */
        if (section->alias_of)
            continue;
        if (!span_holds(buffer_span(section->bytes), relocation.offset, sizeof(uint64_t)) || !is_pointer(&relocation))
            return refuse(err, "a pointer in " NAME_FORMAT " is not understood", section->name);

        uint8_t *field = buffer_edit(cubin->arena, &section->bytes) + relocation.offset;
        store64(field, addresses[relocation.symbol] +
                           (relocation.form == FORM_RELA ? (uint64_t)relocation.addend : load64(field)));
    }
    return true;
}

/* What cannot be bound is left to the loader: state_check_shareable() has shown that no swapped kernel reaches it. */
static void bind_in_code(struct cubin *cubin, uint32_t id, const uint64_t *addresses)
{
    struct relocation_cursor all = relocations_of(cubin, id);
    struct relocation relocation;

    relocations_clear(cubin, id);
    while (relocation_next(&all, &relocation)) {
        if (!addresses[relocation.symbol] || !can_bind_in_code(cubin, section_bytes(cubin, id), &relocation)) {
            relocation_add(cubin, id, &relocation);
            continue;
        }

        const uint64_t address = addresses[relocation.symbol] + (uint64_t)relocation.addend;
        uint8_t *word = buffer_edit(cubin->arena, &section_at(cubin, id)->bytes) + relocation.offset;
        store64(word, field_set(load64(word), FIELD_IMMEDIATE,
                                relocation.type == R_CUDA_ABS32_HI_32 ? address >> 32 : (uint32_t)address));
    }
}

/* The loader would not know where they are. */
static bool remove_imports(struct cubin *cubin, struct error *err)
{
    const struct cubin *before = cubin_clone(cubin->arena, cubin, 0);
    struct relocation relocation;

    for (uint32_t id = 1; id < cubin->sections.count; id++)
        FOR_EACH_RELOCATION (relocation, cubin, id)
            if (state_is_imported(cubin, relocation.symbol))
                return refuse(err, "the address of " NAME_FORMAT " cannot be written into " NAME_FORMAT,
                              symbol_at(cubin, relocation.symbol)->name, section_at(cubin, id)->name);
    for (uint32_t id = 1; id < cubin->symbols.count; id++)
        if (state_is_imported(cubin, id))
            cubin_blank_symbol(cubin, id);
    cubin_close_symbol_tables(cubin, before);
    return true;
}

bool state_bind_addresses(struct cubin *cubin, const uint64_t *addresses, struct error *err)
{
    static const enum role holders[] = {ROLE_ADDRESSES, ROLE_GLOBAL_INIT, ROLE_CONSTANTS};

    for (uint32_t id = 1; !cubin_has_mercury(cubin) && id < cubin->functions.count; id++)
        bind_in_code(cubin, function_at(cubin, id)->own[SASS][ROLE_CODE], addresses);
    FOR_EACH_SIDE (side)
        for (size_t i = 0; i < COUNT_OF(holders); i++)
            if (cubin->module[side][holders[i]] &&
                !bind_in_section(cubin, cubin->module[side][holders[i]], addresses, err))
                return false;
    return remove_imports(cubin, err);
}
