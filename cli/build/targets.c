/* Finds out which functions the source has, and where the target has them. */
#include "base/hash.h"
#include "build/build.h"
#include "fatbin/ptx.h"
#include "splice/splice.h"

#include <stdlib.h>

#define MOST_MODULES_PER_SITE 64u
#define OLDEST_SM_OF_CUDA_13 75u

struct module_search {
    struct build *b;
    struct filter filter; /* of the target's functions: --as, or else the code hashes among -f */
    struct table seen;
    text_list names; /* those that it selects */
};

static bool list_module(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct module_search *search = context;
    struct arena *arena = search->b->arena;
    const uint64_t hash = hash_bytes(unit->contents);

    (void)scratch, (void)err;
    if (!table_add(arena, &search->seen, span_of(arena_copy(arena, span_of(&hash, sizeof hash)), sizeof hash)))
        return true;

    struct listed_module listed = {{unit->located, unit->entry, .arch = unit->arch},
                                   .recipe = cubin_recipe(arena, unit->cubin)};
    if (!listed.unit.arch.suffix)
        listed.unit.arch.suffix = listed.recipe.arch.suffix;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        const char *name = arena_strdup(arena, function_at(unit->cubin, id)->name);

        LIST_PUSH(arena, listed.functions, name);
        if (function_at(unit->cubin, id)->kernel)
            LIST_PUSH(arena, listed.kernels, name);
        if (!search->filter.patterns.count || !filter_selects_function(&search->filter, unit->cubin, id))
            continue;
        listed.named = true;
        if (!text_is_among(name, &search->names))
            LIST_PUSH(arena, search->names, name);
    }
    LIST_PUSH(arena, search->b->modules, listed);
    return true;
}

static bool has_all(struct arena *arena, const struct listed_module *module, const struct choices *wanted)
{
    struct table met = {0};
    size_t count = 0;

    for (size_t i = 0; i < module->functions.count; i++) {
        const struct span key = span_of_text(name_key(arena, module->functions.items[i]));

        count += table_get(&wanted->seen, key) && table_add(arena, &met, key);
    }
    return count == wanted->functions.count;
}

/* A replacement is built for one module, so of a whole hash's functions in several, some would be left out. */
static bool check_one_module_each(const struct module_search *search)
{
    const struct build *b = search->b;

    for (size_t i = 0; i < search->filter.patterns.count; i++) {
        const struct choices *wanted = &search->filter.hashes[i].by_name;
        bool together = wanted->functions.count < 2;

        for (size_t j = 0; !together && j < b->modules.count; j++)
            together = b->modules.items[j].named && has_all(b->arena, &b->modules.items[j], wanted);
        if (!together)
            return filter_refuse_shared_code(&search->filter, i, b->target.path, b->err);
    }
    return true;
}

/* Takes the next identifier off a mangled name, well enough for a guess. */
static bool next_identifier(const char **name, struct span *identifier)
{
    char *text;

    *name += strcspn(*name, "123456789");

    const size_t length = strtoul(*name, &text, 10);
    *identifier = span_of(text, strnlen(text, length));
    *name = text + identifier->size;
    return identifier->size;
}

static size_t count_shared_words(struct arena *scratch, const struct listed_module *module, const struct table *words)
{
    struct table met = {0};
    size_t count = 0;

    for (size_t i = 0; i < module->functions.count; i++) {
        const char *rest = module->functions.items[i];
        struct span word = span_of_text(rest);

        do
            count += table_get(words, word) && table_add(scratch, &met, word);
        while (next_identifier(&rest, &word));
    }
    return count;
}

/*
 * The source's functions are known only once it is compiled, and how to compile it only once their module is. This
 * finds the module whose names share most words with the source. A wrong guess costs one more compile.
 */
static const struct listed_module *guess_module(const struct build *b)
{
    struct arena *scratch = arena_child(b->arena);
    struct span rest = b->translator.texts[b->original ? ORIGINAL : EDITED];
    const struct listed_module *best = NULL;
    struct table words = {0};
    uint64_t best_score = 0;

    for (struct span word; ptx_next_token(&rest, &word);)
        table_add(b->arena, &words, word);
    for (const struct listed_module *module = b->modules.items; module < b->modules.items + b->modules.count;
         module++) {
        /*
         * In falling order of weight: the user named it, it shares most words, it has code, and it is the newest, since
         * a source that needs some feature compiles there.
         */
        const uint64_t score = (uint64_t)module->named << 63 |
                               (uint64_t)count_shared_words(scratch, module, &words) << 16 |
                               (uint64_t)(module->functions.count > 0) << 15 | arch_rank(module->unit.arch);

        if (!best || score > best_score) {
            best = module;
            best_score = score;
        }
        arena_release(scratch);
    }
    return best;
}

static void offer_function(struct build *b, const char *name, bool kernel)
{
    if (kernel)
        LIST_PUSH(b->arena, b->kernels, name);
    if (filter_selects(&b->filter, name)) {
        LIST_PUSH(b->arena, b->functions, name);
        b->has_kernels |= kernel;
    }
}

static void offer_finished_functions(struct build *b, const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);

        if (!name_is_padding(function->name) && !text_is_among(function->name, &b->functions))
            offer_function(b, function->name, function->kernel);
    }
}

static bool list_compiled_functions(struct build *b, const struct compilation *how)
{
    const struct translation *translation;
    struct span name;
    bool kernel;

    translator_start(&b->translator, how);
    if (!(translation = translator_get(&b->translator, EDITED, how, b->err))) {
        if (how->virtual_arch.sm < OLDEST_SM_OF_CUDA_13)
            error_add_way_out(
                b->err,
                arena_printf(b->arena,
                             "the program's PTX is for compute_%u, which CUDA 13 lacks, so give the program's own "
                             "compiler with --nvcc, or `-- -arch=compute_75`",
                             how->virtual_arch.sm));
        return false;
    }
    b->functions.count = b->kernels.count = 0;
    b->has_kernels = false;
    for (struct span rest = translation->ptx; ptx_next_function(&rest, &name, &kernel);)
        if (ptx_function_has_body(rest))
            offer_function(b, arena_text(b->arena, name), kernel);
    return true;
}

static bool find_functions(struct build *b, const text_list *patterns)
{
    b->filter = filter_new(b->arena, patterns);
    if (b->finished) {
        for (size_t i = 0; i < b->files[EDITED].donors.count && b->files[EDITED].donors.items[i].cubin; i++)
            offer_finished_functions(b, b->files[EDITED].donors.items[i].cubin);
        return filter_check_all_matched(&b->filter, b->source, b->err);
    }
    b->has_kernels = true;

    struct compilation how = build_compilation(b, guess_module(b));
    if (!list_compiled_functions(b, &how))
        return false;
    /* A device function that no kernel calls is kept only under -rdc. */
    how.relocatable = true;
    if ((!b->has_kernels || !filter_check_all_matched(&b->filter, b->source, b->err)) &&
        !list_compiled_functions(b, &how))
        return false;
    if (!b->functions.count && !b->filter.answers.entries)
        return refuse(
            b->err,
            "%s yields no kernel. A template is compiled only where it is used, so add an explicit instantiation, "
            "such as `template __global__ void kernel<float>(float *);`",
            b->source);
    return filter_check_all_matched(&b->filter, b->source, b->err);
}

static bool resolve_stand_in(struct build *b, const char *as, text_list names)
{
    if (b->functions.count != 1 || !b->has_kernels) {
        text_list kernels = {0};

        for (size_t i = 0; i < b->functions.count; i++)
            if (text_is_among(b->functions.items[i], &b->kernels))
                LIST_PUSH(b->arena, kernels, b->functions.items[i]);
        if (kernels.count != 1)
            return refuse(b->err, "--as needs one kernel, and %s has these; pick one with -f: %s", b->source,
                          text_join(b->arena, &b->functions, 6));
        b->functions = kernels;
    }
    if (names.count != 1 && !text_is_among(as, &names))
        return refuse(b->err, "--as " NAME_FORMAT " could be any of %s; give one's exact name", as,
                      text_join(b->arena, &names, 4));
    b->stand_in = b->functions.items[0];
    b->functions.items[0] = names.count == 1 ? names.items[0] : as;
    return !b->finished || text_equal(b->stand_in, b->functions.items[0]) ||
           refuse(b->err,
                  "%s: --as cannot rename a kernel that is compiled already; give it the name " NAME_FORMAT
                  ", or build from its source or PTX",
                  b->source, b->functions.items[0]);
}

static void consider_module(const struct build *b, const struct listed_module *module, build_site_list *sites)
{
    size_t namesakes = 0, at = 0;

    for (size_t i = 0; i < module->functions.count; i++)
        namesakes += build_wants(b, module->functions.items[i]);
    while (at < sites->count && arch_rank(sites->items[at].arch) != arch_rank(module->unit.arch))
        at++;
    if (!namesakes)
        return;
    if (at == sites->count)
        LIST_PUSH(b->arena, *sites, (struct build_site){.arch = module->unit.arch});

    struct build_site *site = &sites->items[at];
    if (namesakes > site->namesakes)
        *site = (struct build_site){.arch = module->unit.arch, .namesakes = namesakes};
    if (namesakes < site->namesakes || site->modules.count == MOST_MODULES_PER_SITE)
        return;

    /* Of a fatbin's sm_120 and sm_120f code, only the second ever runs. */
    const size_t count = site->modules.count;
    if (!count || site->modules.items[count - 1]->unit.located != module->unit.located)
        LIST_PUSH(b->arena, site->modules, module);
    else if (arch_is_preferred(module->unit.arch, site->modules.items[count - 1]->unit.arch))
        site->modules.items[count - 1] = module;
}

static bool find_copies(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    const struct build *b = context;

    for (size_t i = 0; i < b->functions.count; i++)
        if (splice_explain_copies(scratch, unit->cubin, b->functions.items[i], err))
            return failed_in(err, NAME_FORMAT, demangle(scratch, b->functions.items[i]));
    return true;
}

/* Always false. */
static bool explain_absence(struct build *b)
{
    struct filter filter = filter_new(b->arena, &(text_list){b->functions.items, 1, 1});

    if (!b->has_kernels &&
        !input_walk(b->arena, &b->target, &(struct walk){b->only_arch, NULL, false, find_copies, b}, b->err))
        return false;
    for (const struct listed_module *module = b->modules.items; module < b->modules.items + b->modules.count;
         module++) {
        if (!build_check_signatures(b, module))
            return false;
        for (size_t i = 0; i < module->functions.count; i++)
            filter_selects(&filter, module->functions.items[i]);
    }
    filter_check_all_matched(&filter, b->target.path, b->err);
    return refuse(
        b->err, "%s %s", arena_printf(b->arena, "%s%s", b->err->text, filter.suggestions[0].best ? "" : "."),
        b->has_kernels
            ? "--as NAME lets a kernel stand in for one of another name"
            : "A device function that was inlined has no name left, so replace the kernels that use it, each with an "
              "explicit instantiation if it is a template");
}

void build_add_functions(struct build *b, struct span ptx)
{
    struct span name;
    bool kernel;

    while (!b->stand_in && ptx_next_function(&ptx, &name, &kernel)) {
        const char *function = arena_text(b->arena, name);

        if (ptx_function_has_body(ptx) && filter_selects(&b->filter, function) &&
            table_add(b->arena, &b->wanted, span_of_text(name_key(b->arena, function))))
            offer_function(b, function, kernel);
    }
}

bool build_find_sites(struct build *b, build_site_list *sites)
{
    const text_list *patterns = &b->patterns;
    const char *as = b->as;
    text_list in_source = {0}, in_target = {0};

    if (as) {
        in_source = *patterns;
        LIST_PUSH(b->arena, in_target, as);
    } else {
        patterns_split(b->arena, patterns, &in_target, &in_source);
    }

    const bool only_named = !in_source.count || as;
    struct module_search search = {b, .filter = filter_new(b->arena, &in_target)};
    search.filter.replaces = true;
    if (!input_walk(b->arena, &b->target, &(struct walk){b->only_arch, NULL, false, list_module, &search}, b->err))
        return false;
    if (!b->modules.count)
        return refuse(b->err,
                      "%s has no cubin%s%s; build against a dump from `cubinshim run --dump DIR`, which holds what the "
                      "driver compiles",
                      b->target.path, b->only_arch.sm ? " for " : "",
                      b->only_arch.sm ? arch_name(b->only_arch).text : "");
    for (size_t i = 0; !as && i < search.names.count; i++)
        LIST_PUSH(b->arena, in_source, glob_for_name(b->arena, search.names.items[i]));
    if (!filter_check_all_matched(&search.filter, b->target.path, b->err) || !check_one_module_each(&search) ||
        !find_functions(b, &in_source) || (as && !resolve_stand_in(b, as, search.names)))
        return false;
    b->picked = patterns->count || as;
    for (size_t i = 0; i < b->functions.count; i++)
        table_add(b->arena, &b->wanted, span_of_text(name_key(b->arena, b->functions.items[i])));
    for (size_t i = 0; i < b->modules.count; i++)
        if (b->modules.items[i].named || !in_target.count || !only_named)
            consider_module(b, &b->modules.items[i], sites);
    return sites->count || explain_absence(b);
}
