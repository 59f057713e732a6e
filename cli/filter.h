/* Picks functions by the names that a person types: mangled or not, whole or by glob. */
#pragma once

#include "base/table.h"
#include "base/text.h"

/* The name itself if it is not mangled, or too long to demangle safely. */
const char *demangle(struct arena *arena, const char *name);

struct filter {
    struct arena *arena;
    text_list patterns; /* none selects everything */
    struct table keys;  /* if not empty, it selects these name keys instead */
    bool *matched;
    struct suggestion *suggestions;
    struct table answers; /* a name comes once for each architecture */
};

struct filter filter_new(struct arena *arena, const text_list *patterns);
static inline bool filter_selects_all(const struct filter *filter)
{
    return !filter || (!filter->patterns.count && !filter->keys.entries);
}

bool filter_selects(struct filter *filter, const char *name);

/* Refuses, with a suggestion, if a pattern has selected nothing. `where` names what was searched. */
bool filter_check_all_matched(const struct filter *filter, const char *where, struct error *err);
