#include "timing/statistics.h"

#include <math.h>
#include <stdlib.h>

#define TRIM 0.2
#define TRIM_WHEN_COARSE 0.02
#define FEWEST_PAIRS_PER_SHAPE 8u
#define FEWEST_PAIRS 15u
#define LEAST_TIME_COVERED 0.8
#define SAME_WITHIN 0.01

const char *const ab_verdict_names[] = {"inconclusive", "same", "faster", "slower"};

double natural_log(double x)
{
    int exponent;
    const double mantissa = frexp(x, &exponent) * M_SQRT2, z = (mantissa - 1) / (mantissa + 1);
    double sum = 0, power = z;

    if (x == 1)
        return 0;
    for (int n = 1; n < 24; n += 2) {
        sum += power / n;
        power *= z * z;
    }
    return 2 * sum + (exponent - 0.5) * M_LN2;
}

double exponential(double x)
{
    x = x > 700 ? 700 : x > -700 ? x : -700;

    const int twos = (int)(x / M_LN2);
    double sum = 1, term = 1;
    for (int n = 1; n < 20; n++) {
        term *= (x - twos * M_LN2) / n;
        sum += term;
    }
    return ldexp(sum, twos);
}

/* The Cornish-Fisher expansion (Abramowitz and Stegun, 26.7.5): within 0.1% from 4 degrees of freedom on. */
double student_t_975(double freedom)
{
    const double z = 1.959963984540054, s = z * z;
    const double terms[] = {(s + 1) / 4, ((5 * s + 16) * s + 3) / 96, (((3 * s + 19) * s + 17) * s - 15) / 384,
                            ((((79 * s + 776) * s + 1482) * s - 1920) * s - 945) / 92160};
    double sum = 0;

    for (size_t i = COUNT_OF(terms); i-- > 0;)
        sum = (sum + terms[i]) / freedom;
    return z * (1 + sum);
}

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static double trimmed_mean(double *values, size_t count, size_t cut)
{
    double sum = 0;

    qsort(values, count, sizeof *values, compare_doubles);
    for (size_t i = cut; i < count - cut; i++)
        sum += values[i];
    return sum / (double)(count - 2 * cut);
}

/* Yuen's, from the winsorised spread of the sorted values. */
static double trimmed_standard_error(const double *sorted, size_t count, size_t cut)
{
    const double kept = (double)(count - 2 * cut);
    double mean = 0, squares = 0;

    for (size_t i = 0; i < count; i++) {
        const double value = sorted[min64(max64(i, cut), count - 1 - cut)], step = value - mean;

        mean += step / (double)(i + 1);
        squares += step * (value - mean);
    }
    return kept > 1 ? __builtin_sqrt(squares / (kept * (kept - 1))) : 0;
}

struct estimate estimate_ratio(struct arena *arena, const struct timed_pair *pairs, size_t count, uint64_t launches)
{
    double *logs = ARENA_NEW(arena, double, count), *originals = ARENA_NEW(arena, double, count);
    struct estimate estimate = {.pairs = count};
    size_t ties = 0;

    if (count == 0)
        return estimate;
    for (size_t i = 0; i < count; i++) {
        logs[i] = natural_log((double)pairs[i].replacement / pairs[i].original);
        originals[i] = pairs[i].original;
        ties += pairs[i].replacement == pairs[i].original;
    }

    /* A kernel that lasts a few ticks of the timer shows a difference only in the pairs that trimming would drop. */
    const size_t cut = (size_t)((double)count * ((double)ties > TRIM * (double)count ? TRIM_WHEN_COARSE : TRIM));
    estimate.log_ratio = trimmed_mean(logs, count, cut);
    estimate.standard_error = trimmed_standard_error(logs, count, cut);
    estimate.freedom = (double)(count - 2 * cut - 1);
    estimate.original_us = trimmed_mean(originals, count, cut);
    estimate.weight = estimate.original_us * (double)launches;
    return estimate;
}

static bool is_usable(const struct estimate *estimate)
{
    return estimate->pairs >= FEWEST_PAIRS_PER_SHAPE && estimate->freedom >= 1 && estimate->weight > 0;
}

static void conclude(struct judgement *judgement, uint64_t pairs)
{
    if (judgement->low >= 1 - SAME_WITHIN && judgement->high <= 1 + SAME_WITHIN)
        judgement->verdict = AB_SAME;
    else if (judgement->high < 1)
        judgement->verdict = AB_FASTER;
    else if (judgement->low > 1)
        judgement->verdict = AB_SLOWER;
    if (judgement->verdict != AB_INCONCLUSIVE)
        return;

    /* The interval narrows with the square root of the count, until it leaves 1 out or lies within the band. */
    const double effect = __builtin_fabs(judgement->ratio - 1);
    const double room = effect > SAME_WITHIN / 2 ? effect : SAME_WITHIN - effect;
    const double excess = (judgement->high - judgement->low) / 2 / room;
    const double more = 2 * (double)pairs * (excess * excess - 1);
    judgement->launches_needed = more < 2 ? 2 : more < 1e15 ? (uint64_t)more : UINT64_C(1000000000000000);
}

struct judgement judge_estimates(const struct estimate *estimates, size_t count)
{
    double all_time = 0, time_before = 0, time_after = 0, variance = 0, variance_of_variance = 0;
    uint64_t pairs = 0, missing = 0;
    struct judgement judgement = {0};

    for (const struct estimate *e = estimates; e && e < estimates + count; e++) {
        const double after = e->weight * exponential(e->log_ratio);
        const double share = after * e->standard_error * after * e->standard_error;

        all_time += e->weight;
        if (!is_usable(e)) {
            missing += FEWEST_PAIRS_PER_SHAPE - min64(e->pairs, FEWEST_PAIRS_PER_SHAPE);
            continue;
        }
        pairs += e->pairs;
        time_before += e->weight;
        time_after += after;
        variance += share;
        variance_of_variance += share * share / e->freedom;
    }
    if (pairs)
        judgement.ratio = time_after / time_before;
    if (pairs < FEWEST_PAIRS || time_before < LEAST_TIME_COVERED * all_time) {
        uint64_t have = 0;

        for (size_t i = 0; estimates && i < count; i++)
            have += estimates[i].pairs;
        judgement.launches_needed = 2 * max64(max64(missing, 1), FEWEST_PAIRS - min64(have, FEWEST_PAIRS));
        return judgement;
    }

    /* Welch and Satterthwaite's degrees of freedom for a sum of variances. */
    const double t = variance_of_variance > 0 ? student_t_975(variance * variance / variance_of_variance) : 0;
    const double spread = exponential(t * __builtin_sqrt(variance) / time_after);
    judgement.has_interval = true;
    judgement.low = judgement.ratio / spread;
    judgement.high = judgement.ratio * spread;
    conclude(&judgement, pairs);
    return judgement;
}
