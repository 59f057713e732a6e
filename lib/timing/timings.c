#include "timing/timings.h"

#include "timing/draw.h"

#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define SIZE_CLASS_BITS 3u /* eight classes for each doubling */
/* Timing a launch more than doubles its cost on the host, so the profile times a shape's launches ever more rarely. */
#define ALWAYS_TIMED_LAUNCHES 32.0
#define ALWAYS_TIMED_US 10000.0
#define RAREST_TIMING (1.0 / 256)

struct group_key {
    struct launch_shape shape; /* all zeros for a class of sizes */
    uint32_t size_class;
    int device;
};

struct group {
    struct group_key key;
    uint64_t seed, draws, launches;
    struct pairs *pairs; /* when comparing */
    /* The profile's sample, in which a launch weighs as many as it stands for. */
    uint64_t timed;
    double weight, weighted_us;
    UT_hash_handle hh;
};

/* The top bits of a float are a logarithmic scale. */
static uint32_t size_class_of(const struct launch_shape *shape)
{
    float threads = 1;
    uint32_t bits;

    for (size_t i = 0; i < COUNT_OF(shape->grid); i++)
        threads *= (float)shape->grid[i] * (float)shape->block[i];
    memcpy(&bits, &threads, sizeof bits);
    return 1 + (bits >> (__FLT_MANT_DIG__ - 1 - SIZE_CLASS_BITS));
}

static struct group *add_group(struct timings *timings, const struct group_key *key)
{
    struct group *group = calloc(1, sizeof *group + (timings->compares ? sizeof *group->pairs : 0));

    if (!group)
        return NULL;
    group->key = *key;
    group->pairs = timings->compares ? (struct pairs *)(group + 1) : NULL;
    group->seed = draw_bits(timings->seed, timings->group_count);
    HASH_ADD(hh, timings->groups, key, sizeof *key, group);
    if (!group->hh.tbl) {
        free(group);
        return NULL;
    }
    timings->group_count++;
    return group;
}

static struct group *find_group(struct timings *timings, const struct launch_shape *shape, int device)
{
    struct group_key key = {*shape, .device = device};
    struct group *group = timings->latest;

    if (group && memcmp(&group->key, &key, sizeof key) == 0)
        return group;
    HASH_FIND(hh, timings->groups, &key, sizeof key, group);
    if (!group && timings->group_count >= MOST_SHAPES) {
        key = (struct group_key){.size_class = size_class_of(shape), .device = device};
        HASH_FIND(hh, timings->groups, &key, sizeof key, group);
    }
    return timings->latest = group ? group : add_group(timings, &key);
}

/* It is settled before the launch, so weighing by its inverse is fair. */
static double chance_of_timing(const struct group *group)
{
    const double by_count = ALWAYS_TIMED_LAUNCHES / (double)group->draws;
    const double by_length = group->timed ? group->weighted_us / group->weight / ALWAYS_TIMED_US : 0;
    const double chance = by_count > by_length ? by_count : by_length;

    return chance > 1 ? 1 : chance > RAREST_TIMING ? chance : RAREST_TIMING;
}

bool timings_draw(struct timings *timings, const struct launch_shape *shape, int device, struct ticket *ticket)
{
    struct group *group = find_group(timings, shape, device);

    *ticket = (struct ticket){.group = group};
    if (!group)
        return false;

    const uint64_t number = group->draws++;
    group->launches++;
    timings->launches++;
    if (timings->compares) {
        ticket->to_time = true;
        ticket->pair = number / 2;
        ticket->side = (number ^ draw_bits(group->seed, ticket->pair)) & 1 ? REPLACEMENT : ORIGINAL;
    } else {
        const double chance = chance_of_timing(group);

        ticket->to_time = draw_fraction(group->seed, number) < chance;
        ticket->stands_for = (float)(1 / chance);
    }
    return true;
}

void timings_cancel(struct timings *timings, const struct ticket *ticket)
{
    ticket->group->launches--;
    timings->launches--;
}

void timings_add(struct timings *timings, const struct ticket *ticket, float microseconds)
{
    struct group *group = ticket->group;

    timings->timed++;
    if (group->pairs) {
        pairs_add(group->pairs, ticket->pair, ticket->side, microseconds);
        return;
    }
    group->timed++;
    group->weight += ticket->stands_for;
    group->weighted_us += (double)ticket->stands_for * microseconds;
}

void timings_free(struct timings *timings)
{
    struct group *group = timings->groups;

    HASH_CLEAR(hh, timings->groups);
    for (struct group *next; group; group = next) {
        next = group->hh.next;
        free(group);
    }
}

struct timings_copy timings_copy_reserve(struct arena *arena, size_t groups, bool compares)
{
    return (struct timings_copy){ARENA_NEW(arena, struct group, groups),
                                 compares ? ARENA_NEW(arena, struct pairs, groups) : NULL, groups};
}

void timings_copy_fill(struct timings_copy *copy, const struct timings *timings)
{
    size_t count = 0;

    for (const struct group *group = timings->groups; group && count < copy->count; group = group->hh.next) {
        if (copy->pairs)
            copy->pairs[count] = *group->pairs;
        copy->groups[count++] = *group;
    }
    copy->count = count;
}

shape_list timings_copy_shapes(struct arena *arena, struct timings_copy *copy)
{
    shape_list shapes = {0};

    for (size_t i = 0; i < copy->count; i++) {
        const struct group *group = &copy->groups[i];
        struct shape_result shape = {.shape = group->key.shape};

        if (copy->pairs) {
            shape.estimate = pairs_conclude(&copy->pairs[i], group->launches, shape.quantiles);
        } else {
            shape.estimate =
                (struct estimate){group->launches, group->timed, .unknown = group->timed ? 0 : group->launches};
            shape.estimate.totals.a = group->timed ? group->weighted_us / group->weight * (double)group->launches : 0;
        }
        if (group->launches)
            LIST_PUSH(arena, shapes, shape);
    }
    shapes_merge_equal(arena, &shapes);
    return shapes;
}
