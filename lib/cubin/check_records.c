/* Checks every index that a cubin's attributes, relocations and call graph hold, so that other code may trust them. */
#include "cubin/records.h"

static void note_resource(struct cubin *cubin, const struct attribute *attribute)
{
    const uint32_t id = symbol_function(cubin, attribute_word(attribute, 0)), value = attribute_word(attribute, 1);
    struct function *function = function_at(cubin, id);

    if (id && attribute->id == ATTR_REGCOUNT)
        function->registers = value;
    else if (id && attribute->id == ATTR_FRAME_SIZE)
        function->frame = value;
    else if (id && attribute->id == ATTR_MIN_STACK_SIZE)
        function->stack = value;
}

static bool check_attributes(struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);
    struct span rest = section_bytes(cubin, id);
    struct attribute attribute;

    while (attribute_next(&rest, &attribute)) {
        const size_t symbols = section->role == ROLE_INFO ? attribute_symbol_count(&attribute) : 0;

        if (attribute.format < FORMAT_NONE || attribute.format > FORMAT_SIZED)
            return false;
        for (size_t i = 0; i < symbols; i++)
            if (attribute_word(&attribute, i) >= cubin->symbols.count)
                return false;
        if (symbols && id == cubin->module[SASS][ROLE_INFO])
            note_resource(cubin, &attribute);
    }
    return rest.size == 0;
}

bool relocation_points_to_copy(const struct cubin *cubin, const struct section *section,
                               const struct relocation *relocation)
{
    const struct symbol *symbol = symbol_at(cubin, relocation->symbol);

    return (section->role == ROLE_GLOBAL_INIT || section->role == ROLE_CONSTANTS) && section->side == MERCURY &&
           relocation->type == R_MERCURY_PROG_REL64 && symbol->owner && symbol_type(symbol) == STT_FUNC &&
           !symbol_function(cubin, relocation->symbol);
}

static bool check_relocations(struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);
    const bool loaded = (section->flags & SHF_ALLOC) || section->role == ROLE_CODE;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, id) {
        if (relocation.symbol >= cubin->symbols.count)
            return false;

        /* A pointer from outside into the middle of a function would dangle once that is replaced. */
        const uint32_t owner = symbol_at(cubin, relocation.symbol)->owner;
        if (loaded && owner && owner != section->owner && !symbol_function(cubin, relocation.symbol) &&
            !relocation_points_to_copy(cubin, section, &relocation))
            function_at(cubin, owner)->foreign_section = id;
    }
    return true;
}

static bool check_call_graph(const struct cubin *cubin)
{
    const struct span prototypes = section_bytes(cubin, cubin->module[SASS][ROLE_PROTOTYPES]);
    struct call_row row;

    FOR_EACH_CALL_ROW (row, cubin)
        if (row.group < CALLS || row.group >= CALL_GROUPS || row.function >= cubin->symbols.count ||
            (call_row_names_symbol(&row) && row.other >= cubin->symbols.count))
            return false;
    if (prototypes.size % CALL_ROW_BYTES)
        return false;
    for (size_t at = 0; at < prototypes.size; at += CALL_ROW_BYTES)
        if (load32(prototypes.data + at) >= cubin->symbols.count)
            return false;
    return true;
}

bool cubin_check_records(struct cubin *cubin, struct error *err)
{
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if ((section->role == ROLE_INFO || section->role == ROLE_COMPAT) && !check_attributes(cubin, id))
            return invalid(err, "section " NAME_FORMAT " holds a malformed attribute", section->name);
        if ((section->relocations[FORM_REL] || section->relocations[FORM_RELA]) && !check_relocations(cubin, id))
            return invalid(err, "a relocation of " NAME_FORMAT " names a symbol that does not exist", section->name);
    }
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);
        const struct section *home = symbol_section(cubin, symbol);

        if (home->side == MERCURY && symbol_type(symbol) != STT_SECTION && home->role >= ROLE_CONSTANTS &&
            home->role <= ROLE_GLOBAL)
            return invalid(err, "variable " NAME_FORMAT " lies in the Mercury section " NAME_FORMAT, symbol->name,
                           home->name);
    }
    return check_call_graph(cubin) || invalid(err, "its call graph is malformed");
}
