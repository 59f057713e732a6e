#include "code/diff_modules.h"

#include "base/hash.h"
#include "base/output.h"
#include "code/absence.h"
#include "cubin/names.h"
#include "fatbin/scan.h"
#include "rules/template.h"

/* A cubin of one input. It is unpacked again when it is compared, so that two libraries fit in memory. */
struct module {
    struct unit unit; /* without its contents */
    uint64_t hash;
    text_list keys; /* "arch name-key" of the selected functions */
    struct module *partner;
    size_t votes; /* how many names it shares with the module that find_partner() is given */
    bool pinned;  /* it has code that the other input was built to replace */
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
    text_list hashed;     /* the name keys of the functions that -f picks by their hash */
    struct uncompiled uncompiled;
    identity_list pins; /* that `build` left in it */
    const struct side_of_diff *other;
};

static bool is_pinned(struct identifier *identifier, uint32_t function, const identity_list *pins)
{
    for (size_t i = 0; i < pins->count; i++)
        if (function_has_identity(identifier, function, pins->items[i]))
            return true;
    return false;
}

static bool index_module(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct side_of_diff *side = context;
    struct module *module = ARENA_NEW(side->arena, struct module, 1);
    struct identifier identifier = {.arena = scratch, .cubin = unit->cubin};

    (void)err;
    *module =
        (struct module){.unit = {unit->located, unit->entry, .arch = unit->arch}, .hash = hash_bytes(unit->contents)};

    void **same = table_slot(side->arena, &side->by_hash, span_of(&module->hash, sizeof module->hash));
    if (*same)
        return true;
    *same = module;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = function_at(unit->cubin, id)->name;

        if (!filter_selects(side->filter, name) || name_is_padding(name))
            continue;

        const char *key =
            arena_printf(side->arena, "%u %s", side->ignores_arch ? 0 : unit->arch.sm, name_key(scratch, name));
        void **holders = table_slot(side->arena, &side->by_key, span_of_text(key));
        if (!*holders)
            *holders = ARENA_NEW(side->arena, module_list, 1);
        LIST_PUSH(side->arena, *(module_list *)*holders, module);
        LIST_PUSH(side->arena, module->keys, key);
        module->pinned |=
            table_get(&side->other->by_key, span_of_text(key)) && is_pinned(&identifier, id, &side->other->pins);
    }
    LIST_PUSH(side->arena, side->modules, module);
    return true;
}

/* The module of the other input that shares the most names. One that is there unchanged is spoken for. */
static struct module *find_partner(const struct module *module, const struct side_of_diff *own,
                                   const struct side_of_diff *other)
{
    struct module *best = NULL;

    for (size_t i = 0; i < module->keys.count; i++) {
        const module_list *holders = table_get(&other->by_key, span_of_text(module->keys.items[i]));

        for (size_t j = 0; holders && j < holders->count; j++)
            holders->items[j]->votes = 0;
    }
    for (size_t i = 0; i < module->keys.count; i++) {
        const module_list *holders = table_get(&other->by_key, span_of_text(module->keys.items[i]));

        for (size_t j = 0; holders && j < holders->count; j++) {
            struct module *holder = holders->items[j];

            holder->votes++;
            if (!holder->partner && !table_get(&own->by_hash, span_of(&holder->hash, sizeof holder->hash)) &&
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

static bool *none_paired(struct arena *arena, const struct unit *unit)
{
    return ARENA_NEW(arena, bool, unit->cubin->functions.count);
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
            bool *paired_a = none_paired(scratch, &a), *paired_b = none_paired(scratch, &b);

            partner->partner = module;
            module->partner = partner;
            compare_units(c, scratch, &a, paired_a, &b, paired_b);
            report_alone(c, scratch, &a, paired_a, &other->uncompiled);
            report_alone(c, scratch, &b, paired_b, &own->uncompiled);
        } else {
            report_alone(c, scratch, &a, NULL, &other->uncompiled);
        }
        arena_release(scratch);
    }
    return true;
}

/* A patch may hold both sm_120 and sm_120a code. */
static bool is_better_served(const struct module *holder, const struct module *patch, const struct side_of_diff *whole)
{
    const module_list *siblings = &whole->other->modules;

    for (size_t i = 0; arch_rank(patch->unit.arch) != arch_rank(holder->unit.arch) && i < siblings->count; i++)
        if (arch_rank(siblings->items[i]->unit.arch) == arch_rank(holder->unit.arch))
            return true;
    return false;
}

/* Those that share a name with the patch's module; or if the patch is pinned to some of them, those. */
static module_list modules_under(struct arena *arena, const struct module *patch, const struct side_of_diff *whole)
{
    module_list all = {0}, pinned = {0};
    struct table seen = {0};

    for (size_t i = 0; i < patch->keys.count; i++) {
        const module_list *holders = table_get(&whole->by_key, span_of_text(patch->keys.items[i]));

        for (size_t j = 0; holders && j < holders->count; j++) {
            struct module *holder = holders->items[j];

            if (is_better_served(holder, patch, whole) ||
                !table_add(arena, &seen, span_of(&holder->hash, sizeof holder->hash)))
                continue;
            LIST_PUSH(arena, all, holder);
            if (holder->pinned)
                LIST_PUSH(arena, pinned, holder);
        }
    }
    return pinned.count ? pinned : all;
}

static bool compare_patch(struct comparing *c, const struct side_of_diff *patch, bool patch_is_first, struct error *err)
{
    struct arena *scratch = arena_child(c->arena);

    for (size_t i = 0; i < patch->modules.count; i++) {
        const module_list targets = modules_under(c->arena, patch->modules.items[i], patch->other);
        struct unit edit = patch->modules.items[i]->unit;

        if (!reopen(c->arena, &edit, err))
            return false;

        bool *paired = none_paired(c->arena, &edit);
        for (size_t j = 0; j < targets.count; j++) {
            struct unit target = targets.items[j]->unit;

            if (!reopen(scratch, &target, err))
                return false;
            if (targets.count > 1)
                print_line("%s:", located_name(scratch, target.located));
            if (patch_is_first)
                compare_units(c, scratch, &edit, paired, &target, none_paired(scratch, &target));
            else
                compare_units(c, scratch, &target, none_paired(scratch, &target), &edit, paired);
            arena_release(scratch);
        }
        report_alone(c, c->arena, &edit, paired, &patch->other->uncompiled);
    }
    return true;
}

static bool is_one_image(const struct input *input)
{
    return input->bytes.data && !input->images.items[0].number;
}

static bool read_pins(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct side_of_diff *side = context;
    const struct template *note;

    if (!template_from_note(scratch, unit->cubin, &note, err))
        return failed_in(err, "%s", unit->located->path);
    for (size_t i = 0; note && i < note->pin.hashes.count; i++)
        LIST_PUSH(side->arena, side->pins, note->pin.hashes.items[i]);
    return true;
}

static bool is_patch(const struct side_of_diff *side)
{
    return (side->pins.count && !side->other->pins.count) ||
           (is_one_image(&side->input) && !is_one_image(&side->other->input));
}

static bool list_uncompiled(struct side_of_diff *side, struct error *err)
{
    text_list names = {0};

    side->uncompiled.path = side->input.path;
    /* A dump keeps PTX beside the cubin that was compiled from it. */
    for (size_t i = 0; side->input.bytes.data && i < side->input.images.count; i++) {
        const struct image *image = &side->input.images.items[i].image;
        bool compiled = false;

        FOR_EACH_ENTRY (entry, image)
            compiled |= entry->header.kind == ENTRY_CUBIN;
        FOR_EACH_ENTRY (entry, image)
            if (!compiled && entry->header.kind == ENTRY_PTX &&
                !entry_function_names(side->arena, entry, false, &names, err))
                return failed_in(err, "%s", side->input.path);
    }
    for (size_t i = 0; i < names.count; i++)
        table_add(side->arena, &side->uncompiled.keys, span_of_text(name_key(side->arena, names.items[i])));
    return true;
}

static bool open_side(struct side_of_diff *side, const char *path, struct error *err)
{
    return input_open(side->arena, path, false, &side->input, err) && list_uncompiled(side, err) &&
           (!is_one_image(&side->input) ||
            input_walk(side->arena, &side->input, &(struct walk){.visit = read_pins, .context = side}, err));
}

static bool find_hashed(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct side_of_diff *side = context;

    (void)err;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = function_at(unit->cubin, id)->name;

        if (!filter_selects(side->filter, name) && filter_selects_function(side->filter, unit->cubin, id))
            LIST_PUSH(side->arena, side->hashed, arena_strdup(side->arena, name_key(scratch, name)));
    }
    return true;
}

/* The patterns, and the names that their hashes have in either side. */
static struct filter *widened(const struct filter *given, const struct side_of_diff *a, const struct side_of_diff *b)
{
    struct filter *filter = ARENA_NEW(given->arena, struct filter, 1);

    *filter = filter_new(given->arena, &given->patterns);
    for (size_t i = 0; i < a->hashed.count; i++)
        table_add(given->arena, &filter->keys, span_of_text(a->hashed.items[i]));
    for (size_t i = 0; i < b->hashed.count; i++)
        table_add(given->arena, &filter->keys, span_of_text(b->hashed.items[i]));
    return filter;
}

/* A hash picks modules in the input that has it, and stands for a name in the other. `sides[0]` is any patch. */
static bool index_sides(struct comparing *c, struct side_of_diff *const sides[2], struct arch arch, struct error *err)
{
    struct filter *given = c->filter;
    const struct walk asked = {.arch = arch, .filter = given};

    for (size_t i = 0; given->has_hashes && i < 2; i++)
        if (!input_walk(c->arena, &sides[i]->input, &(struct walk){arch, given, false, find_hashed, sides[i]}, err))
            return false;
    if (given->has_hashes)
        c->filter = widened(given, sides[0], sides[1]);
    for (size_t i = 0; i < 2; i++) {
        const struct walk walk = {arch, sides[i]->hashed.count && !sides[i]->other->hashed.count ? given : c->filter,
                                  false, index_module, sides[i]};

        sides[i]->filter = c->filter;
        if (!input_walk(c->arena, &sides[i]->input, &walk, err))
            return false;
    }
    return absence_check_patterns(c->arena, &sides[0]->input, &asked, err) &&
           absence_check_patterns(c->arena, &sides[1]->input, &asked, err) &&
           filter_check_all_matched(given, "the pair of files", err) &&
           (sides[0]->modules.count || sides[1]->modules.count ||
            absence_explain_nothing(c->arena, &sides[0]->input, &asked, err));
}

bool compare_files(struct comparing *c, const char *first, const char *second, struct arch arch, struct error *err)
{
    struct side_of_diff a = {.arena = c->arena, .filter = c->filter}, b = a;

    a.other = &b;
    b.other = &a;
    if (!open_side(&a, first, err) || !open_side(&b, second, err))
        return false;
    a.ignores_arch = b.ignores_arch = is_cubin(a.input.bytes) && is_cubin(b.input.bytes);

    const bool second_is_patch = is_patch(&b);
    struct side_of_diff *const sides[] = {second_is_patch ? &b : &a, second_is_patch ? &a : &b};
    struct side_of_diff *patch = is_patch(sides[0]) ? sides[0] : NULL;
    if (!index_sides(c, sides, arch, err))
        return false;
    if (patch && !patch->modules.count)
        return absence_explain_nothing(c->arena, &patch->input, &(struct walk){.arch = arch, .filter = c->filter}, err);
    return patch ? compare_patch(c, patch, patch == &a, err)
                 : compare_modules(c, &a, &b, err) && compare_modules(c, &b, &a, err);
}
