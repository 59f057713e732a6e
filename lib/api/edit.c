/* Each edit is written out and read back, which checks it and gives the caller true indices. */
#include "api/api.h"
#include "base/limits.h"
#include "cubin/notes.h"
#include "cubin/write.h"

struct edit {
    cubinsplice_cubin *cubin;
    bool (*change)(struct cubin *graph, struct edit *edit, struct error *err);
    const void *item;
    size_t index;
    uint32_t added_section;
};

static bool apply(struct arena *arena, void *context, struct error *err)
{
    struct edit *edit = context;
    struct arena *scratch = arena_child(arena);
    struct cubin *graph = cubin_clone(scratch, edit->cubin->graph, 1);
    struct layout layout;

    if (!graph->layout_understood)
        return refuse(err, "the cubin is not laid out as ptxas and nvlink do it");
    if (!edit->change(graph, edit, err) || !cubin_lay_out(scratch, graph, &layout, err))
        return false;

    uint8_t *image = arena_alloc(arena, layout.size);
    cubin_emit(graph, &layout, image);
    if (edit->added_section)
        edit->index = layout.index[edit->added_section];
    arena_release(scratch);
    return api_adopt(arena, edit->cubin, span_of(image, layout.size), err);
}

static cubinsplice_status run_edit(struct edit *edit, size_t *index, cubinsplice_error *error)
{
    struct error err;

    if (!edit->cubin || !edit->item)
        return api_status(invalid(&err, "an argument is NULL"), CUBINSPLICE_OK, &err, error);

    struct arena *old = edit->cubin->current, *fresh = &edit->cubin->arenas[old == &edit->cubin->arenas[0]];
    const bool ok = arena_run(fresh, apply, edit, &err);
    arena_release(ok ? old : fresh);
    if (ok && index)
        *index = edit->index;
    return api_status(ok, CUBINSPLICE_OK, &err, error);
}

static bool add_section(struct cubin *graph, struct edit *edit, struct error *err)
{
    const cubinsplice_section *given = edit->item;
    const struct section section = {.bytes = buffer_borrow(span_of(given->data, given->size)),
                                    .flags = given->flags,
                                    .type = given->type,
                                    .link = given->link,
                                    .info = given->info,
                                    .alignment = given->alignment,
                                    .role = ROLE_OTHER,
                                    .side = (given->flags & SHF_MERCURY) ? MERCURY : SASS};

    if (!given->name || (!given->data && given->size && !section_is_memory_only(&section)))
        return invalid(err, "the section has no name or no data");
    if (cubin_find_section(graph, given->name))
        return invalid(err, "there is a section " NAME_FORMAT " already", given->name);
    if (given->link >= graph->sections.count ||
        (section_info_is_section(&section) && given->info >= graph->sections.count) ||
        given->size > LIMIT_IMAGE_BYTES || (given->alignment & (given->alignment - 1)))
        return invalid(err, "the section's link, info, size or alignment is impossible");
    edit->added_section = cubin_add_section(graph, given->name, section);
    return true;
}

static bool add_symbol(struct cubin *graph, struct edit *edit, struct error *err)
{
    const cubinsplice_symbol *given = edit->item;
    const uint32_t section = given->section == SHN_ABS ? SPECIAL_SECTION(SHN_ABS) : given->section;
    struct symbol_entry entry[SIDES] = {
        {given->value, given->size, 0, section, (uint8_t)ELF64_ST_INFO(given->binding, given->type), given->other}};

    if (!given->name || (given->section != SHN_ABS && section >= graph->sections.count))
        return invalid(err, "the symbol has no name, or its section does not exist");
    /* The two tables must stay parallel. A twin in code would need a Mercury offset, which only ptxas knows. */
    if (given->section == SHN_ABS || !section_holds_code(section_at(graph, section)))
        entry[MERCURY] = entry[SASS];
    for (uint32_t id = 1; section && id < graph->sections.count; id++)
        if (section_at(graph, id)->alias_of == section)
            entry[MERCURY].section = id;
    edit->index = cubin_add_symbol(graph);
    cubin_set_symbol(graph, (uint32_t)edit->index, given->name, entry);
    cubin_close_symbol_tables(graph, edit->cubin->graph);
    return true;
}

static bool add_note(struct cubin *graph, struct edit *edit, struct error *err)
{
    const cubinsplice_note *given = edit->item;

    if (!given->section || !given->owner || (!given->data && given->size) || given->size > LIMIT_IMAGE_BYTES)
        return invalid(err, "the note has no section, owner or data");
    return cubin_add_note(graph, given->section,
                          &(struct note){span_of_text(given->owner), given->type, span_of(given->data, given->size)},
                          err);
}

cubinsplice_status cubinsplice_add_section(cubinsplice_cubin *cubin, const cubinsplice_section *section, size_t *index,
                                           cubinsplice_error *error)
{
    return run_edit(&(struct edit){cubin, add_section, .item = section}, index, error);
}

cubinsplice_status cubinsplice_add_symbol(cubinsplice_cubin *cubin, const cubinsplice_symbol *symbol, size_t *index,
                                          cubinsplice_error *error)
{
    return run_edit(&(struct edit){cubin, add_symbol, .item = symbol}, index, error);
}

cubinsplice_status cubinsplice_add_note(cubinsplice_cubin *cubin, const cubinsplice_note *note,
                                        cubinsplice_error *error)
{
    return run_edit(&(struct edit){cubin, add_note, .item = note}, NULL, error);
}
