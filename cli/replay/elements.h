/* The types that a buffer's elements can have. */
#pragma once

#include "base/arena.h"

struct element_type {
    const char *name;
    unsigned size;
    unsigned fraction_bits; /* 0 for an integer */
    bool is_signed;
    double tolerance;     /* what reordering a sum can cost, as a part of the value */
    const char *spelling; /* a pattern for its C++ types, as the demangler writes them */
};

extern const struct element_type element_types[];
extern const size_t element_type_count;

/* NULL if there is none of that name. */
const struct element_type *element_type_named(const char *name);

/* What a parameter such as `float4 const*` points to, through that many stars. NULL if that is no number. */
const struct element_type *element_type_behind(struct arena *arena, const char *declared, unsigned stars);

static inline bool element_is_real(const struct element_type *type)
{
    return type && type->fraction_bits;
}

/* Without a type, one byte. */
double element_value(const struct element_type *type, const uint8_t *at);

/* The distance between 1 and the next number, and the least number that has all its digits. */
double element_epsilon(const struct element_type *type);
double element_least_normal(const struct element_type *type);
