/* The state of one cut. Ids are the whole module's unless it says otherwise. */
#pragma once

#include "splice/reach.h"

/* A global variable, string or table that keeps its storage. */
struct piece {
    uint32_t symbol;
    uint64_t start, size;
    uint64_t new_start;
};

typedef LIST(struct piece) piece_list;

struct cutter {
    struct arena *arena;
    const struct cubin *whole, *program;
    struct reach reach;
    piece_list initialised, zeroed; /* in order of `start` */
    id_list sections;               /* those that stay */
    uint32_t *section_index;        /* section -> its id in `part`, or 0 */
    uint32_t *symbol_index;         /* likewise */
    struct cubin *part;
    struct table strings; /* text -> its offset in the part's string table */
    bool certain;         /* cleared by anything that is not understood; the whole module is then used instead */
};

static inline struct section *kept_section(const struct cutter *c, uint32_t id)
{
    return section_at(c->part, c->section_index[id]);
}

/* ---- cut_records.c ---- */

/* The offset of `text` among the part's symbol names, which are added on first need. */
uint32_t cut_string(struct cutter *c, const char *text);

/* Leaves out the records about what is gone, and gives the others the part's symbols and offsets. */
void cut_records(struct cutter *c);
