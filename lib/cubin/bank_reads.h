/* Finds a function's reads of bank 3 or 4, and moves them: in its instructions and in its Mercury capsule alike. */
#pragma once

#include "cubin/cubin.h"
#include "cubin/sass.h"

/* No read is wider, so data that moves by a multiple of this stays aligned for all of them. */
#define WIDEST_BANK_READ 32u

struct bank_read {
    struct constant_operand operand;
    unsigned width;       /* bytes */
    size_t instruction;   /* offset in the code */
    size_t capsule_field; /* offset in the capsule of its copy of the operand's offset; 0 without Mercury */
};

typedef LIST(struct bank_read) bank_read_list;

/* False unless every instruction that may read the bank is a known one, and the capsule lists the very same reads. */
bool bank_reads_find(struct arena *arena, const struct cubin *cubin, const struct function *function, unsigned bank,
                     bank_read_list *reads);

/* Adds `shift` to its offset. False if the instruction cannot hold the sum, or the read would be misaligned. */
bool bank_read_move(struct cubin *cubin, const struct function *function, const struct bank_read *read, int64_t shift);
