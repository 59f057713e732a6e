#include "splice/housing.h"

#include "base/text.h"
#include "cubin/define_symbols.h"
#include "cubin/records.h"
#include "cubin/write.h"

#define THE_KERNEL 1u /* function id */

bool is_lone_kernel(const struct cubin *cubin)
{
    if (cubin->header.e_type != ET_EXEC || cubin->functions.count != THE_KERNEL + 1 ||
        !function_at(cubin, THE_KERNEL)->kernel || function_at(cubin, THE_KERNEL)->foreign_section)
        return false;
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if ((section->flags & SHF_ALLOC) && !section->owner && section->role != ROLE_RESERVED_SHARED)
            return false;
    }
    return true;
}

struct housing {
    struct cubin *cubin;
    const struct cubin *donor;
    uint32_t *counterpart; /* donor section -> ours, or 0 */
};

static uint32_t add_like(struct cubin *cubin, const struct section *model, struct span contents)
{
    return cubin_add_section(cubin, model->name,
                             (struct section){.bytes = buffer_borrow(contents),
                                              .flags = model->flags,
                                              .type = model->type,
                                              .alignment = model->alignment,
                                              .entry_size = model->entry_size,
                                              .role = model->role,
                                              .side = model->side});
}

static void add_string_tables(struct housing *h)
{
    const uint32_t symbol_names = cubin_symbol_names(h->donor);
    const struct section empty = {
        .bytes = buffer_borrow(span_of("", 1)), .type = SHT_STRTAB, .alignment = 1, .role = ROLE_OTHER};

    /* This one holds its own name, so it must be there before it can be named. */
    h->cubin->section_names = (uint32_t)h->cubin->sections.count;
    LIST_PUSH(h->cubin->arena, h->cubin->sections, empty);

    struct section *names = section_at(h->cubin, h->cubin->section_names);
    names->name = ".shstrtab";
    names->name_offset = (uint32_t)names->bytes.size;
    buffer_append(h->cubin->arena, &names->bytes, span_of(names->name, strlen(names->name) + 1));
    h->counterpart[symbol_names] = cubin_add_section(h->cubin, ".strtab", empty);
}

/* The records about the module as a whole; those about a function come with it. */
static struct span module_attributes(const struct housing *h, uint32_t section)
{
    struct buffer records = {0};
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, h->donor, section)
        if (attribute_types[attribute.id].kind == ATTRIBUTE_PLAIN || attribute.format != FORMAT_SIZED)
            buffer_append(h->cubin->arena, &records, attribute.record);
    return buffer_span(records);
}

/* The passes fill these, but make only sections that hold data. */
static void add_module_section(struct housing *h, uint32_t id)
{
    const struct section *model = section_at(h->donor, id);
    const bool toolkit_note = model->type == SHT_NOTE && text_starts_with(model->name, TOOLKIT_NOTE_PREFIX);
    const enum role role = model->role;

    if (model->owner || !(toolkit_note || role == ROLE_COMPAT || role == ROLE_INFO || role == ROLE_SYMBOLS ||
                          role == ROLE_CALLGRAPH || role == ROLE_PROTOTYPES || role == ROLE_FRAMES))
        return;

    struct span contents = span_of(NULL, 0);
    if (toolkit_note || role == ROLE_COMPAT)
        contents = section_bytes(h->donor, id);
    else if (role == ROLE_INFO)
        contents = module_attributes(h, id);
    h->counterpart[id] = add_like(h->cubin, model, contents);
    if (!toolkit_note)
        h->cubin->module[model->side][role] = h->counterpart[id];
}

static void link_module_sections(const struct housing *h)
{
    for (uint32_t id = 1; id < h->donor->sections.count; id++) {
        const struct section *model = section_at(h->donor, id);
        struct section *section = section_at(h->cubin, h->counterpart[id]);

        if (!h->counterpart[id])
            continue;
        section->link = h->counterpart[model->link];
        section->info = section_info_is_section(model) ? h->counterpart[model->info] : 0;
    }
    h->cubin->flagged_note = h->counterpart[h->donor->flagged_note];
}

static void add_kernel(struct cubin *cubin, const struct cubin *target)
{
    const struct function *kernel = function_at(target, THE_KERNEL);
    const uint32_t old_code = kernel->own[SASS][ROLE_CODE], old_info = kernel->own[SASS][ROLE_INFO];
    const uint32_t code = add_like(cubin, section_at(target, old_code), section_bytes(target, old_code));
    struct symbol_entry entry[SIDES] = {symbol_at(target, kernel->symbol)->entry[SASS]};

    section_at(cubin, code)->link = cubin->module[SASS][ROLE_SYMBOLS];
    section_at(cubin, code)->info = kernel->symbol;
    if (old_info) {
        const uint32_t info = add_like(cubin, section_at(target, old_info), section_bytes(target, old_info));

        section_at(cubin, info)->link = cubin->module[SASS][ROLE_SYMBOLS];
        section_at(cubin, info)->info = code;
    }
    while (cubin->symbols.count < target->symbols.count)
        cubin_add_symbol(cubin);
    entry[MERCURY] = (struct symbol_entry){.info = entry[SASS].info, .other = entry[SASS].other};
    entry[SASS].section = code;
    cubin_set_symbol(cubin, kernel->symbol, kernel->name, entry);
}

/* Those of the sections that we added, and the reserved ones, to which no code refers. */
static void add_module_symbols(const struct housing *h)
{
    for (uint32_t id = 1; id < h->donor->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(h->donor, id);
        const bool reserved = symbol_is_undefined(symbol) && symbol_is_reserved_shared(symbol);
        struct symbol_entry entry[SIDES];

        FOR_EACH_SIDE (side) {
            entry[side] = symbol->entry[side];
            entry[side].section =
                entry[side].section < h->donor->sections.count ? h->counterpart[entry[side].section] : 0;
        }
        if (reserved || (symbol_type(symbol) == STT_SECTION && entry[SASS].section))
            cubin_set_symbol(h->cubin, cubin_add_symbol(h->cubin), symbol->name, entry);
    }
    FOR_EACH_SIDE (side)
        if (h->cubin->module[side][ROLE_SYMBOLS])
            section_at(h->cubin, h->cubin->module[side][ROLE_SYMBOLS])->info = cubin_end_of_locals(h->cubin, side);
}

struct cubin *house_lone_kernel(struct arena *arena, const struct cubin *target, const struct cubin *donor,
                                struct error *err)
{
    struct housing h = {ARENA_NEW(arena, struct cubin, 1), donor, ARENA_NEW(arena, uint32_t, donor->sections.count)};

    *h.cubin = (struct cubin){
        .arena = arena, .header = donor->header, .style.segments = donor->style.segments, .ordered_sections = 1};
    LIST_PUSH(arena, h.cubin->sections, (struct section){.name = "", .role = ROLE_OTHER});
    LIST_PUSH(arena, h.cubin->symbols, (struct symbol){.name = ""});
    add_string_tables(&h);
    for (uint32_t id = 1; id < donor->sections.count; id++)
        add_module_section(&h, id);
    link_module_sections(&h);
    add_kernel(h.cubin, target);
    add_module_symbols(&h);
    return cubin_reread(arena, h.cubin, err);
}
