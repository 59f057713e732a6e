#include "code/filter.h"

#include "base/buffer.h"
#include "base/hash.h"
#include "cubin/names.h"

#include <fnmatch.h>
#include <libiberty/demangle.h>

/* The demangler recurses on the name, and back-references can make its output grow exponentially. */
#define LONGEST_DEMANGLED_INPUT 8192u
#define LONGEST_DEMANGLED_OUTPUT (1u << 20)

#define CHOICES_LISTED 4

struct demangling {
    struct arena *arena;
    struct buffer text;
    jmp_buf too_long;
};

static void append(const char *piece, size_t size, void *context)
{
    struct demangling *d = context;

    if (d->text.size > LONGEST_DEMANGLED_OUTPUT)
        longjmp(d->too_long, 1);
    buffer_append(d->arena, &d->text, span_of(piece, size));
}

static const char *demangle_with(struct arena *arena, const char *volatile name, volatile int options)
{
    struct demangling d = {.arena = arena};

    if (!name_is_mangled(name) || strlen(name) > LONGEST_DEMANGLED_INPUT || setjmp(d.too_long))
        return name;
    return cplus_demangle_v3_callback(name_without_static_prefix(name), options | DMGL_ANSI | DMGL_NO_RECURSE_LIMIT,
                                      append, &d)
               ? buffer_text(arena, &d.text)
               : name;
}

const char *demangle(struct arena *arena, const char *name)
{
    return demangle_with(arena, name, DMGL_PARAMS);
}

bool pattern_may_be_hash(const char *pattern)
{
    struct handle unused;

    return handle_parse(pattern, &unused);
}

void patterns_split(struct arena *arena, const text_list *patterns, text_list *hashes, text_list *names)
{
    for (size_t i = 0; i < patterns->count; i++) {
        text_list *list = pattern_may_be_hash(patterns->items[i]) ? hashes : names;

        LIST_PUSH(arena, *list, patterns->items[i]);
    }
}

struct filter filter_new(struct arena *arena, const text_list *patterns)
{
    struct filter filter = {.arena = arena,
                            .patterns = *patterns,
                            .hashes = ARENA_NEW(arena, struct hash_search, patterns->count),
                            .matched = ARENA_NEW(arena, bool, patterns->count),
                            .suggestions = ARENA_NEW(arena, struct suggestion, patterns->count)};

    for (size_t i = 0; i < patterns->count; i++) {
        filter.suggestions[i].word = arena_text(arena, name_base(patterns->items[i]));
        filter.hashes[i].is_hash = handle_parse(patterns->items[i], &filter.hashes[i].handle);
        filter.has_hashes |= filter.hashes[i].is_hash;
    }
    return filter;
}

/* People write `float *` where the demangler writes `float*`. */
static const char *without_spaces(struct arena *arena, const char *text)
{
    char *copy = arena_strdup(arena, text), *end = copy;

    for (; *text; text++)
        if (*text != ' ')
            *end++ = *text;
    *end = '\0';
    return copy;
}

static bool matches(struct arena *arena, const char *pattern, const char *name)
{
    if (fnmatch(pattern, name, 0) == 0 || text_equal(name_key(arena, pattern), name_key(arena, name)) ||
        span_equal(span_of_text(pattern), name_base(name)))
        return true;
    /* Nothing more could match, and demangling a library's names takes seconds. */
    if (!name_is_mangled(name) || name_is_mangled(pattern) || !strpbrk(pattern, "*?[:<( "))
        return false;

    const char *wanted = without_spaces(arena, pattern), *whole = without_spaces(arena, demangle(arena, name));
    const char *without_result = whole + (text_starts_with(whole, "void") ? strlen("void") : 0);
    /* In a parameter list, a star is a pointer. */
    if (strchr(pattern, '(') && wanted[0] != '*')
        return text_equal(wanted, whole) || text_equal(wanted, without_result);

    const char *bare = without_spaces(arena, demangle_with(arena, name, 0));
    return fnmatch(wanted, whole, 0) == 0 || fnmatch(wanted, bare, 0) == 0 ||
           (text_starts_with(bare, wanted) && bare[strlen(wanted)] == '<');
}

bool filter_selects(struct filter *filter, const char *name)
{
    static bool answers[] = {false, true};
    const bool *known = filter_selects_all(filter) ? &answers[true] : table_get(&filter->answers, span_of_text(name));

    if (known)
        return *known;
    name = arena_strdup(filter->arena, name);

    struct arena *scratch = arena_child(filter->arena);
    bool selected = table_get(&filter->keys, span_of_text(name_key(scratch, name)));
    for (size_t i = 0; i < filter->patterns.count; i++) {
        if (matches(scratch, filter->patterns.items[i], name))
            selected = filter->matched[i] = true;
        else if (!filter->matched[i])
            suggestion_offer(&filter->suggestions[i], name_base(name), name);
    }
    arena_release(scratch);
    *table_slot(filter->arena, &filter->answers, span_of_text(name)) = &answers[selected];
    return selected;
}

static void add_choice(struct arena *arena, struct choices *choices, const char *key, const char *pattern,
                       const char *function)
{
    if (table_get(&choices->seen, span_of_text(key)))
        return;
    table_add(arena, &choices->seen, span_of_text(arena_strdup(arena, key)));
    LIST_PUSH(arena, choices->patterns, arena_strdup(arena, pattern));
    LIST_PUSH(arena, choices->functions, arena_strdup(arena, function));
}

static const char *choices_text(struct arena *arena, const struct choices *choices)
{
    text_list texts = short_names(arena, &choices->functions, SHORT_NAME_WIDTH);

    for (size_t i = 0; i < texts.count; i++)
        texts.items[i] = arena_printf(arena, "%s for %s", choices->patterns.items[i], texts.items[i]);
    return text_join(arena, &texts, CHOICES_LISTED);
}

/* `meaning` is the same for all the functions that one whole hash, or one name, would select. */
static void note_meaning(struct filter *filter, struct hash_search *search, const char *meaning, const char *name)
{
    add_choice(filter->arena, &search->choices, meaning, meaning, name);
}

static void note_name(struct filter *filter, struct hash_search *search, struct arena *scratch, const char *name)
{
    struct handle with_name = search->handle;

    with_name.name = handle_name_part(scratch, name);
    add_choice(filter->arena, &search->by_name, name_key(scratch, name), handle_text(scratch, &with_name), name);
}

static bool selects_by_hash(struct filter *filter, size_t pattern, const struct cubin *cubin, uint32_t function)
{
    struct hash_search *search = &filter->hashes[pattern];
    const char *name = function_at(cubin, function)->name, *text = filter->patterns.items[pattern];
    struct identity found;

    /* As a glob, the name can no longer be taken for a hash. */
    if (span_equal(span_of_text(text), name_base(name))) {
        note_meaning(filter, search, arena_printf(cubin->arena, "'[%c]%s'", text[0], text + 1), name);
        return true;
    }
    if (!handle_selects(&search->handle, &(struct identifier){.arena = cubin->arena, .cubin = cubin}, function, &found))
        return false;
    note_meaning(filter, search, identity_text(cubin->arena, found), name);
    note_name(filter, search, cubin->arena, name);
    return true;
}

bool filter_selects_function(struct filter *filter, const struct cubin *cubin, uint32_t function)
{
    bool selected = filter_selects(filter, function_at(cubin, function)->name);

    for (size_t i = 0; filter && i < filter->patterns.count; i++)
        if (filter->hashes[i].is_hash && selects_by_hash(filter, i, cubin, function))
            selected = filter->matched[i] = true;
    return selected;
}

bool filter_refuse_shared_code(const struct filter *filter, size_t pattern, const char *where, struct error *err)
{
    return refuse(err, "in %s, %s is the code of functions of several names; give a name, or one of: %s", where,
                  filter->patterns.items[pattern], choices_text(filter->arena, &filter->hashes[pattern].by_name));
}

bool filter_check_handles(const struct filter *filter, const char *where, struct error *err)
{
    for (size_t i = 0; i < filter->patterns.count; i++) {
        const struct hash_search *search = &filter->hashes[i];

        if (search->choices.patterns.count > 1)
            return refuse(err, "in %s, %s could mean several functions; give one of: %s", where,
                          filter->patterns.items[i], choices_text(filter->arena, &search->choices));
        /* A whole hash asks for all that have the code, but a handle was copied from one kernel's row. */
        if (filter->replaces && search->handle.code.digits < HASH_DIGITS && search->by_name.patterns.count > 1)
            return filter_refuse_shared_code(filter, i, where, err);
    }
    return true;
}

bool filter_check_all_matched(const struct filter *filter, const char *where, struct error *err)
{
    if (!filter_check_handles(filter, where, err))
        return false;
    for (size_t i = 0; i < filter->patterns.count; i++) {
        const struct hash_search *search = &filter->hashes[i];
        struct suggestion suggestion = filter->suggestions[i];

        if (filter->matched[i])
            continue;
        if (search->is_hash && !suggestion.best)
            return refuse(err,
                          "%s has no function with the code hash %s; a hash belongs to one build for one architecture, "
                          "and `cubinshim run --profile --dump DIR` saves the code that a profile names",
                          where, filter->patterns.items[i]);
        if (suggestion.best)
            suggestion.best = demangle(filter->arena, suggestion.best);
        return refuse(err, "%s has no function " NAME_FORMAT "%s", where, filter->patterns.items[i],
                      suggestion_text(filter->arena, &suggestion));
    }
    return true;
}
