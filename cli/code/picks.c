#include "code/picks.h"

#include "base/output.h"
#include "code/stub.h"
#include "cubin/names.h"
#include "rules/template.h"

static bool is_new(struct picks *picks, struct span key)
{
    return !table_get(&picks->seen, key) &&
           table_add(picks->arena, &picks->seen, span_of(arena_copy(picks->arena, key), key.size));
}

static void add_pin(struct picks *picks, const struct unit *unit, struct identifier *identifier, uint32_t id)
{
    struct arena *scratch = identifier->arena;
    const char *pin = identity_text(scratch, function_identity(identifier, id));
    const char *name = function_at(unit->cubin, id)->name;
    const char *place = arena_printf(scratch, "%u %s", arch_rank(unit->arch), name_key(scratch, name));

    if (is_new(picks, span_of_text(arena_printf(scratch, "%s %s", pin, place))) && !is_new(picks, span_of_text(place)))
        picks->twice = arena_strdup(picks->arena, name);
    if (is_new(picks, span_of_text(pin)))
        LIST_PUSH(picks->arena, picks->pins,
                  arena_printf(picks->arena, "\"%s\"  # %s, in %s", pin, arch_name(unit->arch).text,
                               located_name(scratch, unit->located)));
}

bool picks_add_unit(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct picks *picks = context;
    struct identifier identifier = {.arena = scratch, .cubin = unit->cubin};

    (void)err;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const struct function *function = function_at(unit->cubin, id);

        if (!filter_selects_function(picks->filter, unit->cubin, id))
            continue;
        picks->count++;
        add_pin(picks, unit, &identifier, id);
        if (!is_new(picks, span_of_text(name_key(scratch, function->name))))
            continue;
        LIST_PUSH(picks->arena, picks->globs, glob_for_name(picks->arena, function->name));
        if (function->kernel)
            LIST_PUSH(picks->arena, picks->kernels, arena_strdup(picks->arena, function->name));
        if (function->kernel && !picks->first.cubin)
            picks->first = unit_keep(picks->arena, unit);
    }
    return true;
}

void picks_print_template(const struct picks *picks)
{
    print_line("templates:");
    print_line("  - replacement: replacement.cubin  # your file, in the watched directory");
    print_line("    functions:");
    for (size_t i = 0; i < picks->globs.count; i++)
        print_line("      - %s", text_quoted(picks->arena, picks->globs.items[i]));
    print_line("    code:");
    for (size_t i = 0; i < picks->pins.count; i++)
        print_line("      - %s", picks->pins.items[i]);
    if (picks->twice)
        print_message(NAME_FORMAT " has several bodies for one architecture, and this template replaces them all; "
                                  "delete the pins of those that you do not mean",
                      demangle(picks->arena, picks->twice));
}

bool picks_print_stub(const struct picks *picks, struct error *err)
{
    if (picks->kernels.count != 1)
        return refuse(err, "--stub needs one kernel, and there are %zu; pick one with -f: %s", picks->kernels.count,
                      text_join(picks->arena, &picks->kernels, 4));

    const struct cubin *cubin = picks->first.cubin;
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (text_equal(function_at(cubin, id)->name, picks->kernels.items[0]))
            print_stub(picks->arena, cubin, function_at(cubin, id));
    return true;
}
