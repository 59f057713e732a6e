/*
 * Runs many seeded A/B comparisons on invented times, through the code that the shim uses.
 * Arguments: the program's kind, the number of comparisons, launches in each, a factor on the replacement's time, and
 * perhaps a number of ranks.
 * Each line has the true ratio of that run's launches, then the verdict, ratio and interval.
 */
#include "timing/draw.h"
#include "timing/timings.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

struct invented {
    uint32_t grid;
    double us[ARM_SIDES];
};

static uint64_t seed, tosses;

static double uniform(void)
{
    return 1 - draw_fraction(seed, ++tosses);
}

static double noise(void)
{
    const double radius = sqrt(-2 * log(uniform()));

    return exp(0.05 * radius * cos(2 * M_PI * uniform()));
}

static struct invented invent(const char *kind, uint32_t number)
{
    const double chance = uniform();

    if (strcmp(kind, "outliers") == 0) {
        const double spike = chance < 0.02 ? 2 + 18 * uniform() : 1;
        return (struct invented){1, {20 * spike, 20 * spike}};
    }
    if (strcmp(kind, "pareto") == 0)
        return (struct invented){1, {20 / pow(chance, 1 / 1.5), 20 / pow(chance, 1 / 1.5)}};
    if (strcmp(kind, "arguments") == 0)
        return chance < 0.1 ? (struct invented){1, {1000, 1000}} : (struct invented){1, {10, 10}};
    if (strcmp(kind, "slow-tail") == 0)
        return (struct invented){1, {20, chance < 0.01 ? 400 : 19}};
    if (strcmp(kind, "slow-when-large") == 0)
        return chance < 0.1 ? (struct invented){1, {1000, 1500}} : (struct invented){1, {10, 9}};

    const uint32_t grid = strcmp(kind, "shapes") == 0 ? 1 + (uint32_t)(chance * 5000) : 1 + 3 * (number % 4);
    return (struct invented){grid, {20.0 * grid, 20.0 * grid}};
}

/* The ranks of a job take the same turns and get the same arguments, with noise of their own. */
static bool compare(struct arena *arena, void *context, struct error *err)
{
    char **arguments = context;
    const unsigned long launches = strtoul(arguments[3], NULL, 10),
                        ranks = arguments[5] ? strtoul(arguments[5], NULL, 10) : 1;
    const double factors[] = {1, strtod(arguments[4], NULL)};
    struct timings turns = {.seed = ~seed}, *timings = ARENA_NEW(arena, struct timings, ranks);
    struct estimate estimate = {0};
    double truth[ARM_SIDES] = {0};
    struct turn turn;

    for (uint32_t number = 0; number < launches; number++) {
        const struct invented launch = invent(arguments[1], number);
        const double drift = 1 + 0.1 * sin(number / 300.0);

        if (!timings_take_turn(&turns, &(struct launch_shape){{launch.grid, 1, 1}, {128, 1, 1}, 0}, 0, &turn))
            return invalid(err, "out of memory");
        for (size_t rank = 0; rank < ranks; rank++) {
            timings[rank].compares = true;

            const struct ticket ticket = timings_compare(&timings[rank], &turn);
            timings_add(&ticket, (float)(launch.us[turn.side] * factors[turn.side] * drift * noise()));
        }
        for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++)
            truth[side] += launch.us[side] * factors[side] * drift;
    }
    for (size_t rank = 0; rank < ranks; rank++) {
        const struct estimate part = timings_estimate(&timings[rank]);

        estimate_add(&estimate, &part);
        timings_free(&timings[rank]);
    }
    timings_free(&turns);

    const struct judgement j = judge(&estimate);
    printf("%.9g %s %.9g %.9g %.9g\n", truth[REPLACEMENT] / truth[ORIGINAL], ab_verdict_names[j.verdict], j.ratio,
           j.low, j.has_interval ? j.high : INFINITY);
    return true;
}

int main(int argc, char **argv)
{
    struct error err;

    for (unsigned long run = 0; argc >= 5 && run < strtoul(argv[2], NULL, 10); run++) {
        seed = draw_bits(run, 1);
        if (!arena_run_once(compare, argv, &err))
            return 1;
    }
    return argc < 5;
}
