#include "base/hash.h"
#include "command.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "disassembly.h"
#include "output.h"
#include "splice/pairing.h"

enum { FLAG_FUNCTION, FLAG_ARCH, FLAG_BRIEF };

/* A cubin of one input. It is unpacked again when it is compared, so that two libraries fit in memory. */
struct module {
    struct unit unit; /* without its contents */
    uint64_t hash;
    text_list keys; /* "arch name-key" of the selected functions */
    struct module *partner;
    size_t votes;
};

typedef LIST(struct module *) module_list;

struct side_of_diff {
    struct arena *arena;
    struct filter *filter;
    bool ignores_arch;
    struct input input;
    module_list modules;
    struct table by_key;  /* -> module_list */
    struct table by_hash; /* -> module */
};

struct comparing {
    struct arena *arena;
    struct filter *filter;
    bool brief;
    size_t differences;
};

static bool index_module(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct side_of_diff *side = context;
    struct module *module = ARENA_NEW(side->arena, struct module, 1);

    (void)err;
    *module =
        (struct module){.unit = {unit->located, unit->entry, .arch = unit->arch}, .hash = hash_bytes(unit->contents)};

    void **same = table_slot(side->arena, &side->by_hash, span_of(&module->hash, sizeof module->hash));
    if (*same)
        return true;
    *same = module;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = function_at(unit->cubin, id)->name;

        if (!filter_selects(side->filter, name))
            continue;

        const char *key =
            arena_printf(side->arena, "%u %s", side->ignores_arch ? 0 : unit->arch.sm, name_key(scratch, name));
        void **holders = table_slot(side->arena, &side->by_key, span_of_text(key));
        if (!*holders)
            *holders = ARENA_NEW(side->arena, module_list, 1);
        LIST_PUSH(side->arena, *(module_list *)*holders, module);
        LIST_PUSH(side->arena, module->keys, key);
    }
    LIST_PUSH(side->arena, side->modules, module);
    return true;
}

/* The module of the other input that shares the most names. One that is there unchanged is spoken for. */
static struct module *find_partner(const struct module *module, const struct side_of_diff *own,
                                   const struct side_of_diff *other)
{
    struct module *best = NULL;

    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 0; i < module->keys.count; i++) {
            const module_list *holders = table_get(&other->by_key, span_of_text(module->keys.items[i]));

            for (size_t j = 0; holders && j < holders->count; j++) {
                struct module *holder = holders->items[j];

                holder->votes = pass ? holder->votes + 1 : 0;
                if (pass && !holder->partner &&
                    !table_get(&own->by_hash, span_of(&holder->hash, sizeof holder->hash)) &&
                    (!best || holder->votes > best->votes))
                    best = holder;
            }
        }
    return best;
}

static bool reopen(struct arena *arena, struct unit *unit, struct error *err)
{
    if (!entry_unpack(arena, unit->entry, &unit->contents, err) ||
        !(unit->cubin = cubin_read(arena, unit->contents, err)))
        return false;
    cubin_index_names(unit->cubin);
    return true;
}

static void report_alone(struct comparing *c, struct arena *arena, const struct unit *unit, const bool *paired)
{
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = function_at(unit->cubin, id)->name;

        if ((paired && paired[id]) || !filter_selects(c->filter, name))
            continue;
        print_line("%s (%s): only in %s", demangle(arena, name), arch_name(unit->arch).text,
                   located_name(arena, unit->located));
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

static void compare_units(struct comparing *c, struct arena *arena, const struct unit *a, const struct unit *b)
{
    struct pairing pairing = pairing_begin(arena, a->cubin, b->cubin);
    bool *paired_a = ARENA_NEW(arena, bool, a->cubin->functions.count),
         *paired_b = ARENA_NEW(arena, bool, b->cubin->functions.count);
    struct error err;

    if (!arch_fits(a->arch, b->arch) || !arch_fits(b->arch, a->arch)) {
        print_line("the architecture differs: %s and %s", arch_name(a->arch).text, arch_name(b->arch).text);
        c->differences++;
    }
    if (!pairing_check_variables(&pairing, &err)) {
        print_line("module data (%s): %.*s", arch_name(a->arch).text, (int)strcspn(err.text, ";"), err.text);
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
    report_alone(c, arena, a, paired_a);
    report_alone(c, arena, b, paired_b);
}

static bool compare_modules(struct comparing *c, const struct side_of_diff *own, const struct side_of_diff *other,
                            struct error *err)
{
    struct arena *scratch = arena_child(c->arena);

    for (size_t i = 0; i < own->modules.count; i++) {
        struct module *module = own->modules.items[i];

        if (module->partner || table_get(&other->by_hash, span_of(&module->hash, sizeof module->hash)))
            continue;

        struct module *partner = find_partner(module, own, other);
        struct unit a = module->unit, b = partner ? partner->unit : a;
        if (!reopen(scratch, &a, err) || (partner && !reopen(scratch, &b, err)))
            return false;
        if (partner) {
            partner->partner = module;
            module->partner = partner;
            compare_units(c, scratch, &a, &b);
        } else {
            report_alone(c, scratch, &a, NULL);
        }
        arena_release(scratch);
    }
    return true;
}

static bool diff(const struct invocation *call, int *status)
{
    struct filter filter = filter_new(call->arena, &call->values[FLAG_FUNCTION]);
    struct comparing c = {call->arena, &filter, flag_value(call, FLAG_BRIEF), 0};
    struct side_of_diff sides[2] = {{.arena = call->arena, .filter = &filter},
                                    {.arena = call->arena, .filter = &filter}};
    struct walk walk = {.filter = &filter, .visit = index_module};
    bool two_cubins = true;

    for (size_t i = 0; i < 2; i++) {
        if (!input_open(call->arena, call->operands.items[i], false, &sides[i].input, call->err))
            return false;
        two_cubins &= is_cubin(sides[i].input.bytes);
    }
    for (size_t i = 0; i < 2; i++) {
        sides[i].ignores_arch = two_cubins;
        walk.context = &sides[i];
        if (!flag_arch(call, FLAG_ARCH, &walk.arch) || !input_walk(call->arena, &sides[i].input, &walk, call->err))
            return false;
    }
    if (!filter_check_all_matched(&filter, "the pair of files", call->err))
        return false;
    if (!sides[0].modules.count && !sides[1].modules.count)
        return invalid(call->err, "neither file holds a cubin of that kind, and PTX is not compared");
    if (!compare_modules(&c, &sides[0], &sides[1], call->err) || !compare_modules(&c, &sides[1], &sides[0], call->err))
        return false;
    *status = c.differences ? EXIT_REFUSED : EXIT_DONE;
    return true;
}

const struct command diff_command = {
    .name = "diff",
    .usage = "A B [-f NAME]... [--arch SM] [--brief]",
    .summary = "Say which functions differ between two files, and in what",
    .details =
        "It shows the instructions too, where nvdisasm is installed. The exit status is 1 if anything differs.\n\n"
        "Examples:\n"
        "  cubinshim diff app.cubin fast.cubin\n"
        "  cubinshim diff dump patches/fast.cubin -f saxpy\n",
    .flags = {{"function", 'f', "NAME", "only this function: mangled, demangled or a glob"},
              {"arch", 0, "SM", "only this architecture"},
              {"brief", 'q', NULL, "leave the instructions out"}},
    .fewest_operands = 2,
    .most_operands = 2,
    .run = diff,
};
