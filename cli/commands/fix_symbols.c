#include "base/command.h"
#include "base/output.h"
#include "code/input.h"
#include "cubin/define_symbols.h"
#include "cubin/write.h"

#include <stdlib.h>

enum { FLAG_SHNDX, FLAG_OUTPUT };

struct fixing {
    const struct invocation *call;
    unsigned long index; /* from --shndx: SHN_ABS or a section's; 0 without it */
    bool *found;         /* by operand */
    text_list changed, undefined;
    change_list changes;
    bool misdefined;
};

static bool is_wanted(struct fixing *f, const struct symbol *symbol)
{
    const text_list *operands = &f->call->operands;
    bool wanted = operands->count == 1 && symbol_is_reserved_shared(symbol);

    for (size_t i = 1; i < operands->count; i++)
        if (text_equal(operands->items[i], symbol->name))
            wanted = f->found[i] = true;
    return wanted;
}

static bool define(struct fixing *f, const struct unit *unit, uint32_t id, struct error *err)
{
    struct arena *arena = f->call->arena;
    const struct symbol *symbol = symbol_at(unit->cubin, id);
    const uint32_t section = f->index == SHN_ABS ? SPECIAL_SECTION(SHN_ABS)
                             : f->index          ? (uint32_t)f->index
                                                 : cubin_reserved_section(unit->cubin);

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
    struct fixing *f = context;
    struct arena *arena = f->call->arena;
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

static bool check_names_found(const struct fixing *f, struct error *err)
{
    const text_list *operands = &f->call->operands;

    for (size_t i = 1; i < operands->count; i++) {
        struct suggestion suggestion = {.word = operands->items[i]};

        for (size_t j = 0; j < f->undefined.count; j++)
            suggestion_offer(&suggestion, span_of_text(f->undefined.items[j]), f->undefined.items[j]);
        if (!f->found[i])
            return refuse(err, "%s has no undefined symbol " NAME_FORMAT "%s", operands->items[0], operands->items[i],
                          suggestion_text(f->call->arena, &suggestion));
    }
    return true;
}

static bool fix_symbols(const struct invocation *call, int *status)
{
    const char *output = flag_required(call, FLAG_OUTPUT), *index = flag_value(call, FLAG_SHNDX);
    char *end = "";
    struct fixing f = {call, index ? strtoul(index, &end, 0) : 0,
                       .found = ARENA_NEW(call->arena, bool, call->operands.count)};
    struct input input;

    (void)status;
    if (*end || (index && f.index == SHN_UNDEF))
        return invalid(call->err, "--shndx " NAME_FORMAT " is not a section's index", index);
    if (!output || !input_open(call->arena, call->operands.items[0], false, &input, call->err))
        return false;
    if (!input.bytes.data || input.images.items[0].number || input.images.items[0].image.kind == IMAGE_PTX)
        return invalid(
            call->err,
            "%s: not a cubin or a fatbin; use `cubinshim extract` first, or `cubinshim run --fix-smem always`",
            input.path);

    struct span result = input.bytes;
    if (!input_walk(call->arena, &input, &(struct walk){.visit = fix_cubin, .context = &f}, call->err) ||
        !check_names_found(&f, call->err) ||
        (f.changes.count &&
         !image_rewrite(call->arena, &input.images.items[0].image, &f.changes, &result, call->err)) ||
        !write_output(call->arena, output, result, call->err))
        return false;
    for (size_t i = 0; i < f.changed.count; i++)
        print_line("%s", f.changed.items[i]);
    if (f.misdefined)
        print_message("the driver answers a kernel's cubin with CUDA_ERROR_INVALID_IMAGE if these symbols are in "
                      "SHN_ABS; leave out --shndx to get one that loads");
    if (!f.changed.count)
        print_message("%s has no undefined reserved symbol, so the output is a copy", input.path);
    return true;
}

const struct command fix_symbols_command = {
    .name = "fix-symbols",
    .usage = "CUBIN [NAME...] [--shndx N] -o OUT",
    .summary = "Define undefined symbols, as the shim's retry on GB10 does",
    .details = "Without names it takes the reserved shared-memory symbols, .nv.reservedSmem.*. A fatbin will do too.\n"
               "It also moves those that are in SHN_ABS, which the driver refuses.\n\n"
               "Examples:\n"
               "  cubinshim fix-symbols kernel.cubin -o fixed.cubin\n"
               "  cubinshim fix-symbols kernel.cubin .nv.reservedSmem.cap --shndx 14 -o fixed.cubin\n",
    .flags = {{"shndx", 0, "N", "define them in this section (0xfff1 is SHN_ABS) instead of " RESERVED_SECTION_NAME},
              {"output", 'o', "OUT", "the file to write"}},
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = fix_symbols,
};
