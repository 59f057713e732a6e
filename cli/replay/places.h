/* Divides all mapped memory among the launch's pointers. Each has what lies between it and the next. */
#pragma once

#include "replay/memory.h"
#include "replay/replay.h"

struct place {
    uint64_t start, end;
    struct record_pointer pointer;   /* without a source if none leads here */
    const struct element_type *type; /* NULL if it is not known */
    bool ignored;
    bool in_variable;
    bool may_be_output; /* no declaration says `const`, and it holds no pointers */
    bool outside;       /* of the recorded memory */

    /* What the original's runs have shown. */
    uint64_t written_start, written_end; /* equal if it writes nothing here */
    double typical, typical_change;      /* sizes of the values that it writes, and of their changes */
    bool in_place;                       /* what it writes depends on what was there */
    bool underflows;                     /* it writes numbers so small that some may be subnormal */
    double noise;                        /* its largest error against itself */
};

typedef LIST(struct place) place_list;

place_list places_find(struct arena *arena, const struct record *record, const struct memory *memory,
                       const struct criteria *criteria);

/* Whether what the user wrote names it: "2" stands for "2.16" too. */
bool source_is_named(const char *source, const char *name);

/* Such as "parameter 2" or "the variable counter". */
const char *place_name(struct arena *arena, const struct place *place);
