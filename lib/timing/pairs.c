#include "timing/pairs.h"

#include "timing/draw.h"

static void give_up_waiting(struct pairs *pairs, struct half_pair *half)
{
    struct arm_times *arm = &pairs->arms[half->side];

    if (!half->waiting)
        return;
    half->waiting = false;
    arm->lone++;
    arm->lone_sum += half->us;
    arm->lone_squares += (double)half->us * half->us;
}

void pairs_add(struct pairs *pairs, uint64_t pair, enum arm_side side, float microseconds)
{
    struct half_pair *half = &pairs->open[pair % OPEN_PAIRS];
    struct arm_times *arm = &pairs->arms[side];
    const uint64_t seen = arm->count++, place = seen < KEPT_TIMES ? seen : draw_bits(side, seen) % (seen + 1);

    if (place < KEPT_TIMES)
        arm->kept[place] = microseconds;
    if (!half->waiting || half->pair != pair || half->side == side) {
        give_up_waiting(pairs, half);
        *half = (struct half_pair){pair, microseconds, (uint8_t)side, .waiting = true};
        return;
    }

    const double a = side == ORIGINAL ? microseconds : half->us, b = side == ORIGINAL ? half->us : microseconds;
    half->waiting = false;
    pairs->whole++;
    sums_add(&pairs->of_whole, (struct sums){a, b, a * a, a * b, b * b}, 1);
}

/*
 * A lone launch counts as half a pair of this shape's means, plus what it differs from its own arm's. That is right on
 * average whatever the means are, and they are 0 where there is no pair. `a` is the arm that ran.
 */
static struct sums sums_of_lone(const struct arm_times *arm, double own_mean, double other_mean)
{
    const double count = (double)arm->lone, own = arm->lone_sum - count * own_mean / 2, other = other_mean / 2;

    return (struct sums){.a = own,
                         .b = count * other,
                         .aa = arm->lone_squares - own_mean * arm->lone_sum + count * own_mean * own_mean / 4,
                         .ab = own * other,
                         .bb = count * other * other};
}

struct estimate pairs_conclude(struct pairs *pairs, uint64_t launches, struct quantiles quantiles[ARM_SIDES])
{
    struct arm_times *original = &pairs->arms[ORIGINAL], *replacement = &pairs->arms[REPLACEMENT];
    const double whole = (double)max64(pairs->whole, 1);
    struct sums all = pairs->of_whole;

    for (size_t i = 0; i < OPEN_PAIRS; i++)
        give_up_waiting(pairs, &pairs->open[i]);
    for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++)
        quantiles[side] = quantiles_of(pairs->arms[side].kept, min64(pairs->arms[side].count, KEPT_TIMES));

    struct estimate estimate = {.launches = launches,
                                .timed = original->count + replacement->count,
                                .timed_us = all.a + all.b + original->lone_sum + replacement->lone_sum};
    const struct sums mirrored = sums_of_lone(replacement, all.b / whole, all.a / whole);
    sums_add(&all, sums_of_lone(original, all.a / whole, all.b / whole), 1);
    sums_add(&all, (struct sums){mirrored.b, mirrored.a, mirrored.bb, mirrored.ab, mirrored.aa}, 1);
    /* Each arm ran half of the launches. */
    if (estimate.timed)
        sums_add(&estimate.totals, all, 2 * (double)launches / (double)estimate.timed);
    else
        estimate.unknown = launches;
    return estimate;
}
