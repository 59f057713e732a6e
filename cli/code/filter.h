/* Picks functions by what a person types: a name, mangled or not, a glob, or a code hash. */
#pragma once

#include "base/table.h"
#include "base/text.h"
#include "cubin/identity.h"

/* The name itself if it is not mangled, or too long to demangle safely. */
const char *demangle(struct arena *arena, const char *name);

/* For a line that people read: `scale<256>`, without parameters, and cut if it is long. */
const char *short_name(struct arena *arena, const char *name);

/* Adds each pattern to one of the lists. A hash belongs to one file's code, and a name can be sought in any. */
void patterns_split(struct arena *arena, const text_list *patterns, text_list *hashes, text_list *names);

struct filter {
    struct arena *arena;
    text_list patterns;      /* none selects everything */
    struct table keys;       /* if not empty, it selects these name keys instead */
    struct identity *hashes; /* by pattern; zeros where it is none */
    bool has_hashes;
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

/* Refuses, with a suggestion, if a pattern has selected nothing. `where` names what was searched. */
bool filter_check_all_matched(const struct filter *filter, const char *where, struct error *err);
