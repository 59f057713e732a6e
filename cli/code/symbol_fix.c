#include "code/symbol_fix.h"

#include "cubin/define_symbols.h"
#include "cubin/write.h"

static bool is_wanted(struct symbol_fix *f, const struct symbol *symbol)
{
    bool wanted = !f->names.count && symbol_is_reserved_shared(symbol);

    for (size_t i = 0; i < f->names.count; i++)
        if (text_equal(f->names.items[i], symbol->name))
            wanted = f->found[i] = true;
    return wanted;
}

static uint32_t wanted_section(const struct symbol_fix *f, struct cubin *cubin)
{
    if (f->index == SHN_ABS)
        return SPECIAL_SECTION(SHN_ABS);
    return f->index ? (uint32_t)f->index : cubin_reserved_section(cubin);
}

static bool define(struct symbol_fix *f, const struct unit *unit, uint32_t id, struct error *err)
{
    struct arena *arena = f->arena;
    const struct symbol *symbol = symbol_at(unit->cubin, id);
    const uint32_t section = wanted_section(f, unit->cubin);

    if (!f->index && !symbol_is_reserved_shared(symbol))
        return refuse(err, NAME_FORMAT " is not a reserved shared-memory symbol; say with --shndx where it belongs",
                      symbol->name);
    if (symbol->entry[SASS].section == section)
        return true;
    cubin_define_symbol(unit->cubin, id, section);
    LIST_PUSH(arena, f->changed,
              arena_printf(arena, "%s (%s): now global in %s, with its value %#zx", symbol->name,
                           arch_name(unit->arch).text,
                           f->index == SHN_ABS ? "SHN_ABS" : section_at(unit->cubin, section)->name,
                           (size_t)symbol->entry[SASS].value));
    f->misdefined |= symbol_is_misdefined(symbol);
    return true;
}

static bool fix_cubin(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct symbol_fix *f = context;
    struct arena *arena = f->arena;
    struct cubin *cubin = unit->cubin;
    struct entry_change change = {unit->entry, {0}};
    const size_t before = f->changed.count;

    if (f->index != SHN_ABS && f->index >= cubin->sections.count)
        return invalid(err, "--shndx %lu: the cubin has only %zu sections", f->index, cubin->sections.count);
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if (!symbol_is_undefined(symbol) && !symbol_is_misdefined(symbol))
            continue;
        LIST_PUSH(arena, f->undefined, arena_strdup(arena, symbol->name));
        if (is_wanted(f, symbol) && !define(f, unit, id, err))
            return false;
    }
    if (f->changed.count == before)
        return true;
    if (!cubin->layout_understood)
        return refuse(err, "%s: it is not laid out as ptxas and nvlink do it", located_name(scratch, unit->located));
    if (!cubin_write(arena, cubin, &change.cubin, err))
        return false;
    LIST_PUSH(arena, f->changes, change);
    return true;
}

static bool check_names_found(const struct symbol_fix *f, const char *path, struct error *err)
{
    for (size_t i = 0; i < f->names.count; i++) {
        struct suggestion suggestion = {.word = f->names.items[i]};

        for (size_t j = 0; j < f->undefined.count; j++)
            suggestion_offer(&suggestion, span_of_text(f->undefined.items[j]), f->undefined.items[j]);
        if (!f->found[i])
            return refuse(err, "%s has no undefined symbol " NAME_FORMAT "%s", path, f->names.items[i],
                          suggestion_text(f->arena, &suggestion));
    }
    return true;
}

bool symbol_fix_apply(struct symbol_fix *f, const struct input *input, struct span *result, struct error *err)
{
    f->found = ARENA_NEW(f->arena, bool, f->names.count);
    *result = input->bytes;
    return input_walk(f->arena, input, &(struct walk){.visit = fix_cubin, .context = f}, err) &&
           check_names_found(f, input->path, err) &&
           (!f->changes.count || image_rewrite(f->arena, &input->images.items[0].image, &f->changes, result, err));
}
