/* The functions and variables of a PTX file, and which uses which: enough to tell what an edit has left alone. */
#pragma once

#include "base/table.h"

struct ptx_item {
    const char *name;
    uint64_t hash;      /* of its text, without line numbers and the numbering of labels and strings */
    uint32_t alignment; /* a variable's, or 0 */
    bool function, kernel, visible, calls_indirectly;
    LIST(struct ptx_item *) uses;
    size_t index;
};

struct ptx_outline {
    LIST(struct ptx_item *) items;
    struct table by_key;
    uint64_t hash_of_rest; /* what belongs to no item */
    bool has_extern_variables;
    bool has_functions_in_data;
};

struct ptx_outline ptx_outline(struct arena *arena, struct span ptx);

/* NULL if it has none of that name. */
const struct ptx_item *ptx_outline_find(struct arena *arena, const struct ptx_outline *outline, const char *name);

/* Those of `functions` that differ, or use something that does. An `assert` that only moved is no difference. */
text_list ptx_changed_functions(struct arena *arena, const struct ptx_outline *before, const struct ptx_outline *after,
                                const text_list *functions);

bool ptx_functions_reach(struct arena *arena, const struct ptx_outline *outline, const text_list *functions,
                         const struct ptx_item *item);
