/* Finds out which functions the source has, and where the target has them. */
#include "base/hash.h"
#include "build.h"
#include "cubin/names.h"
#include "fatbin/ptx.h"
#include "output.h"
#include "splice/splice.h"

#define MOST_MODULES_PER_SITE 64u

typedef LIST(struct arch) arch_list;

/* Newest first: a source that needs some feature compiles there. */
static arch_list target_architectures(const struct build *b)
{
    arch_list found = {0};

    for (size_t i = 0; i < b->target.images.count; i++)
        FOR_EACH_ENTRY (entry, &b->target.images.items[i].image) {
            size_t at = 0;

            while (at < found.count && arch_rank(found.items[at]) > arch_rank(entry->arch))
                at++;
            if (entry->header.kind != ENTRY_CUBIN || (b->only_arch.sm && b->only_arch.sm != entry->arch.sm) ||
                (at < found.count && arch_rank(found.items[at]) == arch_rank(entry->arch)))
                continue;
            LIST_PUSH(b->arena, found, entry->arch);
            memmove(&found.items[at + 1], &found.items[at], (found.count - 1 - at) * sizeof *found.items);
            found.items[at] = entry->arch;
        }
    return found;
}

static void list_functions(struct build *b, struct span ptx, struct filter *filter)
{
    struct span name;
    bool kernel;

    b->functions.count = 0;
    b->has_kernels = false;
    while (ptx_next_function(&ptx, &name, &kernel))
        if (ptx_function_has_body(ptx) && filter_selects(filter, arena_text(b->arena, name))) {
            LIST_PUSH(b->arena, b->functions, arena_text(b->arena, name));
            b->has_kernels |= kernel;
        }
}

/* A device function that no kernel calls is kept only under -rdc. */
static bool find_functions(struct build *b, const arch_list *architectures, const text_list *patterns)
{
    struct filter filter = filter_new(b->arena, patterns);
    struct span ptx;
    size_t i = 0;

    while (i < architectures->count &&
           !toolchain_to_ptx(&b->tools, b->source, architectures->items[i], false, &ptx, b->err))
        i++;
    if (i == architectures->count)
        return false;
    if (!ptx_target(ptx).sm)
        return invalid(b->err, "%s: not PTX, which starts with .version and .target", b->source);
    list_functions(b, ptx, &filter);
    if (!b->has_kernels || !filter_check_all_matched(&filter, b->source, b->err)) {
        if (!toolchain_to_ptx(&b->tools, b->source, architectures->items[i], true, &ptx, b->err))
            return false;
        list_functions(b, ptx, &filter);
    }
    if (!b->functions.count && !filter.answers.entries)
        return refuse(
            b->err,
            "%s yields no kernel. A template is compiled only where it is used, so add an explicit instantiation, "
            "such as `template __global__ void kernel<float>(float *);`",
            b->source);
    return filter_check_all_matched(&filter, b->source, b->err);
}

struct search {
    struct build *b;
    struct filter filter;
    site_list *sites;
    struct table seen;
    text_list names;
};

static bool collect_name(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct search *s = context;

    (void)scratch, (void)err;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = function_at(unit->cubin, id)->name;

        if (filter_selects(&s->filter, name) &&
            table_add(s->b->arena, &s->seen, span_of_text(name = arena_strdup(s->b->arena, name))))
            LIST_PUSH(s->b->arena, s->names, name);
    }
    return true;
}

static bool resolve_stand_in(struct build *b, const char *as)
{
    struct search s = {b, .filter =
                              filter_new(b->arena, &(text_list){arena_copy(b->arena, span_of(&as, sizeof as)), 1, 1})};

    if (b->functions.count != 1 || !b->has_kernels)
        return refuse(b->err, "--as needs one kernel, and %s has these; pick one with -f: %s", b->source,
                      text_join(b->arena, &b->functions, 6));
    if (!input_walk(b->arena, &b->target, &(struct walk){b->only_arch, &s.filter, false, collect_name, &s}, b->err) ||
        !filter_check_all_matched(&s.filter, b->target.path, b->err))
        return false;
    if (table_get(&s.seen, span_of_text(as)))
        s.names = s.filter.patterns;
    if (s.names.count != 1)
        return refuse(b->err, "--as " NAME_FORMAT " could be any of %s; give one's exact name", as,
                      text_join(b->arena, &s.names, 4));
    b->stand_in = b->functions.items[0];
    b->functions = s.names;
    return true;
}

static bool consider_module(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct search *s = context;
    struct arena *arena = s->b->arena;
    const uint64_t hash = hash_bytes(unit->contents);
    size_t namesakes = 0, at = 0;

    (void)scratch, (void)err;
    if (!table_add(arena, &s->seen, span_of(arena_copy(arena, span_of(&hash, sizeof hash)), sizeof hash)))
        return true;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++)
        namesakes += filter_selects(&s->filter, function_at(unit->cubin, id)->name);
    while (at < s->sites->count && arch_rank(s->sites->items[at].arch) != arch_rank(unit->arch))
        at++;
    if (at == s->sites->count && namesakes)
        LIST_PUSH(arena, *s->sites, (struct site){.arch = unit->arch});

    struct site *site = namesakes ? &s->sites->items[at] : NULL;
    if (site && namesakes > site->namesakes)
        *site = (struct site){.arch = unit->arch, .namesakes = namesakes};
    if (site && namesakes == site->namesakes && site->modules.count < MOST_MODULES_PER_SITE)
        LIST_PUSH(arena, site->modules, unit_keep(arena, unit));
    return true;
}

static bool find_copies(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct search *s = context;

    for (size_t i = 0; i < s->b->functions.count; i++)
        if (splice_explain_copies(scratch, unit->cubin, s->b->functions.items[i], err))
            return failed_in(err, NAME_FORMAT, demangle(scratch, s->b->functions.items[i]));
    return true;
}

/* Always false. */
static bool explain_absence(struct build *b)
{
    struct search s = {b, .filter = filter_new(b->arena, &(text_list){b->functions.items, 1, 1})};

    if ((!b->has_kernels &&
         !input_walk(b->arena, &b->target, &(struct walk){b->only_arch, NULL, false, find_copies, &s}, b->err)) ||
        !input_walk(b->arena, &b->target, &(struct walk){b->only_arch, &s.filter, false, collect_name, &s}, b->err))
        return false;
    filter_check_all_matched(&s.filter, b->target.path, b->err);
    return refuse(
        b->err, "%s %s", arena_printf(b->arena, "%s%s", b->err->text, s.filter.suggestions[0].best ? "" : "."),
        b->has_kernels
            ? "--as NAME lets a kernel stand in for one of another name"
            : "A device function that was inlined has no name left, so replace the kernels that use it, each with an "
              "explicit instantiation if it is a template");
}

bool build_find_sites(struct build *b, const text_list *patterns, const char *as, site_list *sites)
{
    struct search s = {b, filter_new(b->arena, &(text_list){0}), .sites = sites};
    const arch_list architectures = target_architectures(b);

    if (!architectures.count)
        return refuse(b->err,
                      "%s has no cubin%s%s; build against a dump from `cubinshim run --dump DIR`, which holds what the "
                      "driver compiles",
                      b->target.path, b->only_arch.sm ? " for " : "",
                      b->only_arch.sm ? arch_name(b->only_arch).text : "");
    if (!find_functions(b, &architectures, patterns) || (as && !resolve_stand_in(b, as)))
        return false;
    b->picked = patterns->count || as;
    for (size_t i = 0; i < b->functions.count; i++)
        table_add(b->arena, &s.filter.keys, span_of_text(name_key(b->arena, b->functions.items[i])));
    return input_walk(b->arena, &b->target, &(struct walk){b->only_arch, &s.filter, false, consider_module, &s},
                      b->err) &&
           (sites->count || explain_absence(b));
}
