/* Picks functions by what a person types: a name, mangled or not, a glob, a code hash, or a profile's handle. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "cubin/handle.h"
#include "cubin/short_name.h"

/* The name itself if it is not mangled, or too long to demangle safely. */
const char *demangle(struct arena *arena, const char *name);

/* A pin, a code hash or a handle. It may be a function's name as well, and a filter tries both. */
bool pattern_may_be_hash(const char *pattern);

/* Adds each pattern to one of the lists. A hash belongs to one file's code, and a name can be sought in any. */
void patterns_split(struct arena *arena, const text_list *patterns, text_list *hashes, text_list *names);

/* What to type instead of a pattern, and a function that each would select. */
struct choices {
    struct table seen;
    text_list patterns, functions;
};

struct hash_search {
    bool is_hash;
    struct handle handle;
    struct choices choices; /* one for each meaning that was met; a second makes the pattern ambiguous */
    struct choices by_name; /* one for each name that has the code */
};

struct filter {
    struct arena *arena;
    text_list patterns;         /* none selects everything */
    struct table keys;          /* if not empty, it selects these name keys instead */
    struct hash_search *hashes; /* by pattern */
    bool has_hashes;
    bool replaces; /* what it selects is to be replaced, so a handle must not fit kernels of several names */
    bool *matched;
    struct suggestion *suggestions;
    struct table answers; /* a name comes once for each architecture */
};

struct filter filter_new(struct arena *arena, const text_list *patterns);
static inline bool filter_selects_all(const struct filter *filter)
{
    return !filter || (!filter->patterns.count && !filter->keys.entries);
}

/* By name alone. */
bool filter_selects(struct filter *filter, const char *name);

/* By name or by hash. */
bool filter_selects_function(struct filter *filter, const struct cubin *cubin, uint32_t function);

/* Refuses, with the choices, if a handle has turned out to be ambiguous. `where` names what was searched. */
bool filter_check_handles(const struct filter *filter, const char *where, struct error *err);

/* Always false. It offers a handle for each name that has the code of that pattern. */
bool filter_refuse_shared_code(const struct filter *filter, size_t pattern, const char *where, struct error *err);

/* Refuses, with a suggestion, if a pattern has selected nothing, or is an ambiguous handle. `where` names what was
 * searched. */
bool filter_check_all_matched(const struct filter *filter, const char *where, struct error *err);
