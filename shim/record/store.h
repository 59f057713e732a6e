/* Writes one record into the directory, which several processes may share. Nothing shows there before the commit. */
#pragma once

#include "record/record.h"

struct record_store {
    struct arena *arena; /* its release removes what was not committed */
    const char *directory, *staging;
    text_list staged; /* blocks */
    uint64_t staged_bytes;
};

struct record_store *record_store_open(struct arena *arena, const char *directory, struct error *err);

/* Stages it, unless an equal one is stored. */
bool record_store_block(struct record_store *store, struct span contents, struct block_id *id, struct error *err);

/* Gives the record the next free number. */
bool record_store_commit(struct record_store *store, const struct record *record, unsigned *number, struct error *err);

void record_store_remove(struct record_store *store, unsigned number);
