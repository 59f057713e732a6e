#include "timing/quantiles.h"

#include <stdlib.h>

struct point {
    uint64_t ns, weight;
};

static int compare_floats(const void *left, const void *right)
{
    const float a = *(const float *)left, b = *(const float *)right;

    return (a > b) - (a < b);
}

struct quantiles quantiles_of(float *microseconds, size_t count)
{
    struct quantiles quantiles = {0};

    qsort(microseconds, count, sizeof *microseconds, compare_floats);
    for (size_t i = 0; count && i < QUANTILES; i++)
        quantiles.ns[i] = max64((uint64_t)(NS_PER_US * microseconds[(2 * i + 1) * count / QUANTILES / 2] + 0.5), 1);
    return quantiles;
}

static int compare_points(const void *left, const void *right)
{
    const struct point *a = left, *b = right;

    return (a->ns > b->ns) - (a->ns < b->ns);
}

struct quantiles quantiles_merge(struct arena *arena, const struct weighted_quantiles *parts, size_t count)
{
    struct arena *scratch = arena_child(arena);
    struct point *points = ARENA_NEW(scratch, struct point, count * QUANTILES);
    struct quantiles merged = {0};
    double launches = 0, passed = 0;
    size_t used = 0, filled = 0;

    for (const struct weighted_quantiles *part = parts; part < parts + count; part++) {
        if (!part->quantiles->ns[0])
            continue;
        launches += (double)part->launches;
        for (size_t i = 0; i < QUANTILES; i++)
            points[used++] = (struct point){part->quantiles->ns[i], part->launches};
    }
    qsort(points, used, sizeof *points, compare_points);
    for (size_t i = 0; i < used; i++)
        for (passed += (double)points[i].weight; filled < QUANTILES && passed >= ((double)filled + 0.5) * launches;)
            merged.ns[filled++] = points[i].ns;
    arena_release(scratch);
    return merged;
}
