/* The little that we read from machine code, sm_75 and later. Tests hold it against nvdisasm. */
#pragma once

#include "base/span.h"

#define INSTRUCTION_BYTES 16u

/* A field in an instruction's first 64 bits. */
struct field {
    unsigned shift, width;
};

static inline uint64_t field_mask(struct field field)
{
    return ((UINT64_C(1) << field.width) - 1) << field.shift;
}

static inline uint64_t field_get(uint64_t word, struct field field)
{
    return (word & field_mask(field)) >> field.shift;
}

static inline uint64_t field_set(uint64_t word, struct field field, uint64_t value)
{
    return (word & ~field_mask(field)) | ((value << field.shift) & field_mask(field));
}

#define FIELD_OPCODE ((struct field){0, 12})
#define FIELD_OPERATION ((struct field){0, 9}) /* the opcode without the form of its operands */
#define FIELD_BANK ((struct field){54, 5})
#define FIELD_IMMEDIATE ((struct field){32, 32})

/* An operand c[bank][offset] or c[bank][register + offset]. */
struct constant_operand {
    struct field offset_field;
    uint32_t offset;
    bool indexed;
};

bool sass_constant_operand(uint64_t word, unsigned bank, struct constant_operand *operand);

/* How many bytes of its constant operand the instruction reads; 0 if it is not known to have such an operand. */
unsigned sass_constant_width(const uint8_t *instruction, unsigned sm);

bool sass_reads_bank(struct span code, unsigned bank);

/* Whether it makes a generic pointer to __constant__ data, which it could then store. */
bool sass_takes_constant_address(struct span code, unsigned sm);

/* A guess at the instruction that loads the index of the indexed operand at `at`: the nearest MOV before it. */
bool sass_find_index_move(struct span code, size_t at, size_t *move);

/* Whether the load of a constant at `at` fetches the address that a later instruction calls. */
bool sass_loads_callee(struct span code, size_t at);

/* Whether it calls through a register, relative to its own start: how whole-program code calls a function pointer. */
bool sass_calls_through_table(struct span code);

/* Whether it has the wait of a programmatic dependent launch (griddepcontrol.wait). */
bool sass_waits_for_previous_grid(struct span code);
