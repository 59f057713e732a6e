/* Fits the __constant__ data of finished code into a module that lays its own out otherwise. */
#pragma once

#include "splice/pairing.h"

struct constant_place {
    uint32_t symbol;     /* the donor's */
    uint64_t start, end; /* in the donor's bank */
    int64_t shift;       /* from there to the result's */
    bool shared;         /* the target has it too */
};

struct constant_places {
    LIST(struct constant_place) list;
    uint64_t new_shift;   /* of all those that the target lacks */
    uint32_t first_moved; /* a donor symbol with a shift, or 0 */
};

/* A variable in bank 3, other than padding. */
bool symbol_is_constant(const struct cubin *cubin, uint32_t id);

/* Gives each constant of the donor its namesake's place, or a free one. False if there is no room. */
bool constants_place(const struct pairing *pairing, struct constant_places *places);

/* Makes a body of the donor, now in `cubin`, read them there. False if that cannot be shown to be exact. */
bool constants_move_reads(const struct constant_places *places, struct cubin *cubin, const struct function *function);

/* Whether the donor would still fit if another file had taken the places of the constants that it adds. */
bool new_constants_can_move(const struct pairing *pairing);
