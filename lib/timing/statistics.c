#include "timing/statistics.h"

#include "base/span.h"

/* The shim does not link libm, so roots and absolute values are the compiler's built-in functions. */

#define NORMAL_9998 3.540083799206145 /* standard errors that leave 0.02% on one side */
#define CLEARLY 4.5                   /* standard errors */
#define FEWEST_TIMED 30u
#define MOST_UNKNOWN 0.05 /* of the launches */
#define NEGLIGIBLE 1e-12  /* of a sum of squares: no more than its rounding */
#define SAME_WITHIN 0.01  /* of a ratio of 1 */
#define FEWEST_NEEDED 2   /* launches: one more pair */
#define MOST_NEEDED 1e15  /* launches; it keeps the conversion to an integer defined */
/* Without an interval a few launches hold most of the time, and several more like them have to be seen. */
#define NEEDED_WITHOUT_INTERVAL 4u /* times the launches so far */
/* A short run may have missed the slow launches, so the interval allows for a pair that differs by this many means. */
#define UNSEEN_DIFFERENCE 2.0

const char *const ab_verdict_names[] = {
    [AB_INCONCLUSIVE] = "inconclusive", [AB_SAME] = "same", [AB_FASTER] = "faster", [AB_SLOWER] = "slower"};

void sums_add(struct sums *into, struct sums more, double weight)
{
    into->a += weight * more.a;
    into->b += weight * more.b;
    into->aa += weight * weight * more.aa;
    into->ab += weight * weight * more.ab;
    into->bb += weight * weight * more.bb;
}

void estimate_add(struct estimate *into, const struct estimate *more)
{
    into->launches += more->launches;
    into->timed += more->timed;
    into->unknown += more->unknown;
    into->timed_us += more->timed_us;
    into->trimmed |= more->trimmed;
    into->samples += more->samples;
    into->candidates = max32(into->candidates, more->candidates);
    sums_add(&into->totals, more->totals, 1);
    sums_add(&into->sketch.apart, more->sketch.apart, 1);
    for (size_t i = 0; i < SKETCH_CELLS; i++) {
        into->sketch.a[i] += more->sketch.a[i];
        into->sketch.b[i] += more->sketch.b[i];
    }
}

/* Bonferroni's: the normal quantile that leaves 5% for all the candidates together. Their number is rounded up. */
static double quantile_for(uint32_t candidates)
{
    static const struct {
        uint32_t most;
        double quantile;
    } table[] = {{1, 1.959963984540054}, {2, 2.2415},  {3, 2.394},     {4, 2.4978},    {6, 2.6383},  {8, 2.7344},
                 {12, 2.8653},           {16, 2.9552}, {24, 3.0781},   {32, 3.1629},   {50, 3.2906}, {64, 3.3594},
                 {128, 3.5464},          {256, 3.725}, {1024, 4.0612}, {UINT32_MAX, 5}};
    size_t i = 0;

    while (table[i].most < candidates)
        i++;
    return table[i].quantile;
}

/* sum((b - ratio a)^2), from the sums of products. */
static double squares_at(const struct sums *s, double ratio)
{
    return s->bb - 2 * ratio * s->ab + ratio * ratio * s->aa;
}

/* How many times larger the variance is than if the merged parts were independent. */
static double dependence(const struct sketch *sketch, double ratio)
{
    const double apart = squares_at(&sketch->apart, ratio);
    double together = 0;

    for (size_t i = 0; i < SKETCH_CELLS; i++)
        together += (sketch->b[i] - ratio * sketch->a[i]) * (sketch->b[i] - ratio * sketch->a[i]);
    return apart > NEGLIGIBLE * sketch->apart.bb && together > apart ? together / apart : 1;
}

/* The totals, with their variance raised for errors that go together, and for a slow pair that was not seen. */
static struct sums sums_to_judge(const struct estimate *estimate, double part)
{
    const struct sums *s = &estimate->totals;
    const double unseen = estimate->trimmed ? 0 : 2 * UNSEEN_DIFFERENCE * part / (double)estimate->samples;
    const double factor = dependence(&estimate->sketch, s->b / s->a);

    return (struct sums){s->a, s->b, factor * s->aa, factor * s->ab - unseen * unseen * s->a * s->b / 2,
                         factor * s->bb};
}

/*
 * Fieller's interval: the ratios r for which sum(b - r a) is within `quantile` times the root of sum((b - r a)^2). At
 * the true ratio each term's sign is the toss of our coin, so that holds however heavy the tails are.
 */
static bool find_interval(const struct sums *s, double quantile, struct judgement *judgement)
{
    const double z2 = quantile * quantile;
    const double square = s->a * s->a - z2 * s->aa, constant = s->b * s->b - z2 * s->bb;
    const double middle = s->a * s->b - z2 * s->ab;
    const double discriminant = middle * middle - square * constant;

    if (!(square > 0 && constant > 0))
        return false;

    const double root = discriminant > 0 ? __builtin_sqrt(discriminant) : 0;
    judgement->low = (middle - root) / square;
    judgement->high = (middle + root) / square;
    return true;
}

/* By the same test: how many standard errors the ratio lies from the edge of the band on the other side of 1. */
static double distance_from_the_opposite(const struct sums *s)
{
    const double r = s->b < s->a ? 1 + SAME_WITHIN : 1 - SAME_WITHIN;

    return __builtin_fabs(s->b - r * s->a) / __builtin_sqrt(__builtin_fabs(squares_at(s, r)));
}

/*
 * Where times vary widely, one interval in forty lies wholly on the wrong side of 1. That is too often for a verdict,
 * so `faster` and `slower` must also rule out a difference the other way, by a stricter test.
 */
static void conclude(const struct sums *s, uint64_t launches, struct judgement *judgement)
{
    const double half_width = (judgement->high - judgement->low) / 2, effect = __builtin_fabs(judgement->ratio - 1);
    const double doubt = NORMAL_9998 / distance_from_the_opposite(s);

    if (judgement->low >= 1 - SAME_WITHIN && judgement->high <= 1 + SAME_WITHIN) {
        judgement->verdict = AB_SAME;
    } else if ((judgement->high < 1 || judgement->low > 1) && doubt <= 1) {
        judgement->verdict = judgement->high < 1 ? AB_FASTER : AB_SLOWER;
    } else {
        /* Both narrow with the square root of the count. */
        const double too_wide = half_width / (effect > SAME_WITHIN / 2 ? effect : SAME_WITHIN - effect);
        const double excess = too_wide > doubt ? too_wide : doubt, more = (double)launches * (excess * excess - 1);

        judgement->launches_needed = (uint64_t)(more < FEWEST_NEEDED ? FEWEST_NEEDED
                                                : more < MOST_NEEDED ? more
                                                                     : MOST_NEEDED);
    }
}

struct judgement judge_whole(const struct estimate *estimate, double part)
{
    const struct sums *totals = &estimate->totals;
    const double launches = (double)estimate->launches, unknown = (double)estimate->unknown;
    struct judgement judgement = {0};

    if (totals->a > 0 && totals->b > 0 && launches > unknown) {
        const double share = estimate->timed_us / ((totals->a + totals->b) / 2) * (1 - unknown / launches);

        judgement.ratio = totals->b / totals->a;
        judgement.launch_share = (double)estimate->timed / launches;
        judgement.time_share = share < 1 && estimate->timed < estimate->launches ? share : 1;
    }
    if (estimate->samples < FEWEST_TIMED) {
        judgement.launches_needed =
            (FEWEST_TIMED - estimate->samples) * max64(estimate->timed / max64(estimate->samples, 1), 1);
        return judgement;
    }

    const struct sums sums = sums_to_judge(estimate, part);
    judgement.has_interval = judgement.ratio > 0 && unknown <= MOST_UNKNOWN * launches &&
                             find_interval(&sums, quantile_for(estimate->candidates), &judgement);
    if (judgement.has_interval)
        conclude(&sums, estimate->launches, &judgement);
    else
        judgement.launches_needed = NEEDED_WITHOUT_INTERVAL * estimate->launches;
    return judgement;
}

struct judgement judge(const struct estimate *estimate)
{
    return judge_whole(estimate, 1);
}

bool estimate_is_clearly_slower(const struct estimate *estimate)
{
    struct judgement judgement;

    if (judge(estimate).verdict != AB_SLOWER)
        return false;

    const struct sums sums = sums_to_judge(estimate, 1);
    return find_interval(&sums, CLEARLY, &judgement) && judgement.low > 1 + SAME_WITHIN;
}

bool estimate_is_short(const struct estimate *estimate)
{
    return estimate->timed_us < SHORT_KERNEL_US * (double)estimate->timed;
}
