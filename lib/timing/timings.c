#include "timing/timings.h"

#include "base/hash.h"
#include "timing/draw.h"

#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define SIZE_CLASS_BITS 3u /* eight classes for each doubling */
/* Timing a launch more than doubles its cost on the host, so the profile times a shape's launches ever more rarely. */
#define ALWAYS_TIMED_LAUNCHES 32.0
#define ALWAYS_TIMED_US 10000.0
#define RAREST_TIMING (1.0 / 256)

struct group {
    struct group_key key;
    uint64_t seed, draws, launches, samples;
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
    /* Without the device, so that ranks on different devices toss the same coins. */
    group->seed = hash_more(timings->seed, span_of(key, offsetof(struct group_key, device)));
    HASH_ADD(hh, timings->groups, key, sizeof *key, group);
    if (!group->hh.tbl) {
        free(group);
        return NULL;
    }
    timings->group_count++;
    return group;
}

static struct group *find_group(struct timings *timings, struct group_key key)
{
    struct group *group = timings->latest;

    if (group && memcmp(&group->key, &key, sizeof key) == 0)
        return group;
    HASH_FIND(hh, timings->groups, &key, sizeof key, group);
    if (!group && !key.size_class && timings->group_count >= MOST_SHAPES) {
        key.size_class = size_class_of(&key.shape);
        key.shape = (struct launch_shape){0};
        HASH_FIND(hh, timings->groups, &key, sizeof key, group);
    }
    return timings->latest = group ? group : add_group(timings, &key);
}

/* The chance does not depend on this launch's own time, so weighing a timed launch by its inverse adds no bias. */
static double chance_of_timing(const struct group *group)
{
    const double by_count = ALWAYS_TIMED_LAUNCHES / (double)group->draws;
    const double by_length = group->timed ? group->weighted_us / group->weight / ALWAYS_TIMED_US : 0;
    const double chance = by_count > by_length ? by_count : by_length;

    return chance > 1 ? 1 : chance > RAREST_TIMING ? chance : RAREST_TIMING;
}

bool timings_take_turn(struct timings *turns, const struct launch_shape *shape, int device, struct turn *turn)
{
    struct group *group = find_group(turns, (struct group_key){*shape, .device = device});

    if (!group)
        return false;

    /* Launches come in pairs that share a coin. One bit of it says which arm goes first, and the other arm follows. */
    const uint64_t ordinal = group->draws++, coin = draw_bits(group->seed, ordinal / 2);
    *turn = (struct turn){group->key, coin, (ordinal ^ coin >> 32) & 1 ? REPLACEMENT : ORIGINAL, ordinal};
    return true;
}

static struct ticket count_launches(struct timings *timings, struct group_key key, uint32_t launches)
{
    struct group *group = find_group(timings, key);

    if (!group)
        return (struct ticket){0};
    group->launches += launches;
    timings->launches += launches;
    return (struct ticket){timings, group, .to_time = true, .nodes = max32(key.nodes, 1), .counted = launches};
}

struct ticket timings_compare(struct timings *comparison, const struct turn *turn)
{
    struct ticket ticket =
        count_launches(comparison, turn->key, max32(turn->key.nodes, 1) * max32(turn->key.rivals, 1));

    ticket.to_time &= !turn->key.apart;
    ticket.side = turn->side;
    ticket.coin = turn->coin;
    return ticket;
}

struct ticket timings_profile(struct timings *profile, const struct launch_shape *shape)
{
    struct ticket ticket = count_launches(profile, (struct group_key){.shape = *shape}, 1);

    if (!ticket.group)
        return ticket;

    const uint64_t ordinal = ticket.group->draws++;
    const double chance = chance_of_timing(ticket.group);
    ticket.to_time = draw_fraction(ticket.group->seed, ordinal) < chance;
    ticket.stands_for = (float)(1 / chance);
    return ticket;
}

bool timings_count(struct timings *profile, const struct launch_shape *shape, uint64_t launches)
{
    struct group *group = find_group(profile, (struct group_key){.shape = *shape});

    if (group) {
        group->launches += launches;
        profile->launches += launches;
    }
    return group;
}

struct ticket timings_sample(struct timings *profile, const struct launch_shape *shape, uint32_t nodes,
                             float stands_for)
{
    struct ticket ticket = count_launches(profile, (struct group_key){.shape = *shape}, 0);

    ticket.nodes = nodes;
    ticket.stands_for = stands_for;
    return ticket;
}

void timings_cancel(const struct ticket *ticket)
{
    ticket->group->launches -= ticket->counted;
    ticket->timings->launches -= ticket->counted;
}

void timings_add(const struct ticket *ticket, float microseconds)
{
    struct group *group = ticket->group;

    ticket->timings->timed++;
    group->samples++;
    if (group->pairs) {
        pairs_add(group->pairs, ticket->coin, ticket->side, microseconds / (float)ticket->nodes);
        return;
    }
    group->timed += ticket->nodes;
    group->weight += (double)ticket->stands_for * ticket->nodes;
    group->weighted_us += (double)ticket->stands_for * microseconds;
}

uint64_t timings_timed_like(const struct ticket *ticket)
{
    return ticket->group->samples;
}

struct estimate timings_estimate(const struct timings *comparison)
{
    struct estimate sum = {0};

    for (const struct group *group = comparison->groups; group; group = group->hh.next) {
        const struct estimate part = pairs_estimate(group->pairs, group->launches, max32(group->key.nodes, 1));

        estimate_add(&sum, &part);
    }
    return sum;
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
            shape.estimate = pairs_estimate(&copy->pairs[i], group->launches, max32(group->key.nodes, 1));
            for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++)
                shape.quantiles[side] = pairs_quantiles(&copy->pairs[i], side);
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
