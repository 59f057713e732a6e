/* Judges a state against the original's. docs/replay.md gives the rules. */
#pragma once

#include "replay/reference.h"

/* How one place differs. Counts are of its elements, or without a type, of bytes. */
struct tally {
    uint64_t unequal, wrong;
    uint64_t untouched; /* of the wrong ones: they are as they were before */
    double error;       /* the largest, as a part of the value or of the typical one */
    uint64_t worst;     /* the address of the worst wrong one, or else of the worst */
    double worst_error;
};

struct tally compare_place(const struct reference *reference, const struct place *place, struct state got);

/* Sets the verdict to IDENTICAL, CLOSE or DIFFERS, with the reason. */
void compare_states(struct arena *arena, const struct reference *reference, struct state got, struct finding *finding);

/*
 * Sets it to DIFFERS if a kernel that gave these two from the two starting states skips what the original overwrites.
 */
void compare_coverage(struct arena *arena, const struct reference *reference, struct state got,
                      struct state got_scrambled, struct finding *finding);

/* "--type 2=f32" or the like, for that place. */
const char *type_flag(struct arena *arena, const struct place *place, const char *type);
