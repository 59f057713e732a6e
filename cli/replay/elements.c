#include "replay/elements.h"

#include <fnmatch.h>
#include <math.h>
#include <strings.h>

#define VECTOR "?([1-4]|4_16a|4_32a)"

/* The narrow types round a sum of floats once, so they get two units of their last place. */
const struct element_type element_types[] = {
    {"f32", 4, 23, true, 1e-5, "@(float" VECTOR "|*::complex<float>)"},
    {"f16", 2, 10, true, 2e-3, "@(__half?(2)?(_raw)|_Float16|c10::Half|cutlass::half_t)"},
    {"bf16", 2, 7, true, 1.6e-2, "@(__nv_bfloat16?(2)?(_raw)|c10::BFloat16|cutlass::bfloat16_t)"},
    {"f64", 8, 52, true, 1e-12, "@(double" VECTOR "|*::complex<double>)"},
    {"i8", 1, 0, true, 0, "@(char" VECTOR "|signed char)"},
    {"u8", 1, 0, false, 0, "@(uchar[1-4]|unsigned char|bool)"},
    {"i16", 2, 0, true, 0, "short" VECTOR},
    {"u16", 2, 0, false, 0, "@(ushort[1-4]|unsigned short)"},
    {"i32", 4, 0, true, 0, "int" VECTOR},
    {"u32", 4, 0, false, 0, "@(uint[1-4]|unsigned int)"},
    {"i64", 8, 0, true, 0, "long?(?( )long)" VECTOR},
    {"u64", 8, 0, false, 0, "@(ulong?(long)" VECTOR "|unsigned long?( long))"},
};

const size_t element_type_count = COUNT_OF(element_types);

const struct element_type *element_type_named(const char *name)
{
    static const char *const others[][2] = {{"float", "f32"}, {"half", "f16"}, {"bfloat16", "bf16"}, {"double", "f64"}};

    for (size_t i = 0; i < COUNT_OF(others); i++)
        name = strcasecmp(name, others[i][0]) == 0 ? others[i][1] : name;
    for (size_t i = 0; i < element_type_count; i++)
        if (strcasecmp(name, element_types[i].name) == 0)
            return &element_types[i];
    return NULL;
}

const struct element_type *element_type_behind(struct arena *arena, const char *declared, unsigned stars)
{
    static const char qualifiers[] = "*( const| volatile| restrict)";

    for (size_t i = 0; i < element_type_count; i++) {
        const char *pattern = arena_printf(arena, "%s%s", element_types[i].spelling, qualifiers);

        for (unsigned star = 0; star < stars; star++)
            pattern = arena_printf(arena, "%s[*]%s", pattern, qualifiers);
        if (fnmatch(pattern, declared, FNM_EXTMATCH) == 0)
            return &element_types[i];
    }
    return NULL;
}

static int exponent_bias(const struct element_type *type)
{
    return (1 << (8 * type->size - type->fraction_bits - 2)) - 1;
}

static double real_value(const struct element_type *type, uint64_t bits)
{
    const uint64_t one = UINT64_C(1) << type->fraction_bits, fraction = bits & (one - 1);
    const int bias = exponent_bias(type), exponent = (int)(bits >> type->fraction_bits) & (2 * bias + 1);
    const double magnitude = exponent == 2 * bias + 1
                                 ? (fraction ? NAN : INFINITY)
                                 : ldexp((double)(exponent ? one + fraction : fraction),
                                         (exponent ? exponent : 1) - bias - (int)type->fraction_bits);

    return bits >> (8 * type->size - 1) ? -magnitude : magnitude;
}

double element_value(const struct element_type *type, const uint8_t *at)
{
    uint64_t bits = 0;

    if (!type)
        return *at;
    memcpy(&bits, at, type->size);
    if (type->fraction_bits)
        return real_value(type, bits);

    const unsigned unused = 64 - 8 * type->size;
    return type->is_signed ? (double)((int64_t)(bits << unused) >> unused) : (double)bits;
}

double element_epsilon(const struct element_type *type)
{
    return ldexp(1, -(int)type->fraction_bits);
}

double element_least_normal(const struct element_type *type)
{
    return ldexp(1, 1 - exponent_bias(type));
}
