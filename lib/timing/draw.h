/* Coins that depend only on a seed and a number, so that any thread can toss the same one again. */
#pragma once

#include <stdint.h>

/* SplitMix64. */
static inline uint64_t draw_bits(uint64_t seed, uint64_t number)
{
    uint64_t x = seed + number * UINT64_C(0x9e3779b97f4a7c15);

    x = (x ^ x >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    x = (x ^ x >> 27) * UINT64_C(0x94d049bb133111eb);
    return x ^ x >> 31;
}

/* From 0 up to 1. */
static inline double draw_fraction(uint64_t seed, uint64_t number)
{
    return (double)(draw_bits(seed, number) >> 11) / (double)(UINT64_C(1) << 53);
}
