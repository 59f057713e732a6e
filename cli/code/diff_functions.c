#include "code/diff_functions.h"

#include "base/output.h"
#include "code/absence.h"
#include "code/disassembly.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "splice/pairing.h"

void report_alone(struct comparing *c, struct arena *arena, const struct unit *unit, const bool *paired,
                  const struct uncompiled *other)
{
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = function_at(unit->cubin, id)->name;

        if ((paired && paired[id]) || !filter_selects(c->filter, name) || name_is_padding(name))
            continue;
        print_line("%s (%s): %s", demangle(arena, name), arch_name(unit->arch).text,
                   table_get(&other->keys, span_of_text(name_key(arena, name)))
                       ? arena_printf(arena, "not compared: %s has it " ONLY_AS_PTX, other->path)
                       : arena_printf(arena, "only in %s", located_name(arena, unit->located)));
        c->differences++;
    }
}

static void add_change(struct arena *arena, struct buffer *text, const char *what, uint32_t before, uint32_t after)
{
    if (before != after)
        buffer_printf(arena, text, "; %u -> %u %s", before, after, what);
}

static void report_change(struct comparing *c, struct arena *arena, const struct unit *a, const struct function *ours,
                          const struct unit *b, const struct function *theirs, const char *difference)
{
    const struct resources before = function_resources(a->cubin, ours), after = function_resources(b->cubin, theirs);
    struct buffer changes = {0};
    struct error err;

    add_change(arena, &changes, "bytes", before.code_size, after.code_size);
    add_change(arena, &changes, "registers", before.registers, after.registers);
    add_change(arena, &changes, "bytes of stack", before.stack, after.stack);
    add_change(arena, &changes, "bytes shared", before.shared, after.shared);
    add_change(arena, &changes, "threads in the largest block", before.largest_block, after.largest_block);
    print_coloured(YELLOW, "%s (%s): differs in %s%s", demangle(arena, ours->name), arch_name(a->arch).text, difference,
                   buffer_text(arena, &changes));
    c->differences++;
    if (!c->brief && !span_equal(function_code(a->cubin, ours), function_code(b->cubin, theirs)) &&
        !print_instruction_diff(arena, a, ours, b, theirs, &err)) {
        print_message("no instruction diff: %s", err.text);
        c->brief = true;
    }
}

void compare_units(struct comparing *c, struct arena *arena, const struct unit *a, bool *paired_a, const struct unit *b,
                   bool *paired_b)
{
    struct pairing pairing = pairing_begin(arena, a->cubin, b->cubin);
    const char *module_data = pairing_variable_difference(&pairing);

    if (!arch_fits(a->arch, b->arch) || !arch_fits(b->arch, a->arch)) {
        print_line("the architecture differs: %s and %s", arch_name(a->arch).text, arch_name(b->arch).text);
        c->differences++;
    }
    if (module_data) {
        print_line("module data (%s): %s", arch_name(a->arch).text, module_data);
        c->differences++;
    }
    for (uint32_t id = 1; id < b->cubin->functions.count; id++) {
        const uint32_t namesake = pairing_namesake(&pairing, id);

        if (!namesake || namesake == AMBIGUOUS || !filter_selects(c->filter, function_at(b->cubin, id)->name))
            continue;
        paired_a[namesake] = paired_b[id] = true;
        if (pairing_compare(&pairing, id)->likeness == LIKENESS_CHANGED)
            report_change(c, arena, a, function_at(a->cubin, namesake), b, function_at(b->cubin, id),
                          pairing_compare(&pairing, id)->difference);
    }
}
