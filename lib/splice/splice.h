/* Replaces functions of one cubin with those of another, as a rebuild or a relink would have. */
#pragma once

#include "splice/pairing.h"

#define LINK_WHOLE_MODULE "link the edit with the program's other files (nvcc -dlink -cubin), and splice that"

struct splice_pair {
    uint32_t target, donor; /* function ids */
    bool exact_size;
    bool separate;  /* a device function's callers were compiled in other files */
    bool own_block; /* the kernel will not be launched with the program's block, so the caller checks its bounds */
};

/* Refuses two modules between which no function can move. */
bool splice_check_modules(const struct cubin *target, const struct cubin *donor, struct error *err);

/*
 * Returns a new graph in the pairing's arena, which borrows from both modules and keeps the target's function ids.
 * Neither module changes. On refusal, `culprit` is the pair at fault, or `count` if no single one is.
 */
struct cubin *splice_functions(struct pairing *pairing, const struct splice_pair *pairs, size_t count, size_t *culprit,
                               struct error *err);

/*
 * Why a device function of the donor has no namesake, if the target tells: it was cloned, or copied into kernels.
 * Fills `err` and returns true if so.
 */
bool splice_explain_copies(struct arena *arena, const struct cubin *target, const char *name, struct error *err);
