#include "timing/pairs.h"

#include "timing/draw.h"

static void add_if_waiting(struct lone_times *lone, const struct half_pair *half)
{
    if (!half->waiting)
        return;
    lone->count++;
    lone->sum += half->us;
    lone->squares += (double)half->us * half->us;
}

/* Reservoir sampling: every time so far has the same chance of being among the kept ones. */
static void keep_time(struct arm_times *arm, enum arm_side side, float microseconds)
{
    const uint64_t seen = arm->count++, place = seen < KEPT_TIMES ? seen : draw_bits(side, seen) % (seen + 1);

    if (place < KEPT_TIMES)
        arm->kept[place] = microseconds;
}

/* The coin's lowest bits chose its open slot. The next ones choose its cell of the sketch, and the highest its sign. */
static void add_whole_pair(struct pairs *pairs, uint64_t coin, double a, double b)
{
    const size_t cell = coin / OPEN_PAIRS % SKETCH_CELLS;
    const double sign = coin >> 63 ? 1 : -1;

    pairs->whole++;
    pairs->sketch.a[cell] += sign * a;
    pairs->sketch.b[cell] += sign * b;
    sums_add(&pairs->of_whole, (struct sums){a, b, a * a, a * b, b * b}, 1);
}

void pairs_add(struct pairs *pairs, uint64_t coin, enum arm_side side, float microseconds)
{
    struct half_pair *half = &pairs->open[coin % OPEN_PAIRS];

    keep_time(&pairs->arms[side], side, microseconds);
    if (half->waiting && half->coin == coin && half->side != side) {
        half->waiting = false;
        add_whole_pair(pairs, coin, side == ORIGINAL ? microseconds : half->us,
                       side == ORIGINAL ? half->us : microseconds);
    } else {
        add_if_waiting(&pairs->arms[half->side].lone, half);
        *half = (struct half_pair){coin, microseconds, (uint8_t)side, .waiting = true};
    }
}

/*
 * A lone launch counts as half a pair of this shape's means, plus what it differs from its own arm's. That is right on
 * average whatever the means are, and they are 0 where there is no pair. `a` is the arm that ran.
 */
static struct sums sums_of_lone(const struct lone_times *lone, double own_mean, double other_mean)
{
    const double count = lone->count, own = lone->sum - count * own_mean / 2, other = other_mean / 2;

    return (struct sums){.a = own,
                         .b = count * other,
                         .aa = lone->squares - own_mean * lone->sum + count * own_mean * own_mean / 4,
                         .ab = own * other,
                         .bb = count * other * other};
}

/* In whole nanoseconds, which are short to write, and read back the same. */
static struct sketch scaled_sketch(const struct sketch *cells, double weight)
{
    struct sketch sketch = {0};

    for (size_t i = 0; i < SKETCH_CELLS; i++) {
        const double a = sketch.a[i] = (double)(int64_t)(NS_PER_US * weight * cells->a[i]),
                     b = sketch.b[i] = (double)(int64_t)(NS_PER_US * weight * cells->b[i]);

        sums_add(&sketch.apart, (struct sums){0, 0, a * a, a * b, b * b}, 1);
    }
    return sketch;
}

struct estimate pairs_estimate(const struct pairs *pairs, uint64_t launches, uint32_t each)
{
    struct lone_times lone[] = {pairs->arms[ORIGINAL].lone, pairs->arms[REPLACEMENT].lone};
    const uint64_t samples = pairs->arms[ORIGINAL].count + pairs->arms[REPLACEMENT].count;
    const double whole = (double)max64(pairs->whole, 1);
    struct sums all = pairs->of_whole;

    if (!samples)
        return (struct estimate){launches, .unknown = launches};
    for (size_t i = 0; i < OPEN_PAIRS; i++)
        add_if_waiting(&lone[pairs->open[i].side], &pairs->open[i]);

    /* Each arm ran half of the launches. */
    const double weight = 2 * (double)launches / (double)samples;
    struct estimate estimate = {launches, samples * each, .samples = samples,
                                .timed_us = each * (all.a + all.b + lone[ORIGINAL].sum + lone[REPLACEMENT].sum),
                                .sketch = scaled_sketch(&pairs->sketch, weight)};
    const struct sums mirrored = sums_of_lone(&lone[REPLACEMENT], all.b / whole, all.a / whole);
    sums_add(&all, sums_of_lone(&lone[ORIGINAL], all.a / whole, all.b / whole), 1);
    sums_add(&all, (struct sums){mirrored.b, mirrored.a, mirrored.bb, mirrored.ab, mirrored.aa}, 1);
    sums_add(&estimate.totals, all, weight);
    return estimate;
}

struct quantiles pairs_quantiles(struct pairs *pairs, enum arm_side side)
{
    return quantiles_of(pairs->arms[side].kept, min64(pairs->arms[side].count, KEPT_TIMES));
}
