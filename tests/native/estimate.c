/* Reads lines of "original replacement" times, with an empty line after each shape, and prints what we make of them. */
#include "timing/statistics.h"

#include <stdio.h>
#include <stdlib.h>

static bool run(struct arena *arena, void *unused, struct error *err)
{
    LIST(struct estimate) estimates = {0};
    LIST(struct timed_pair) pairs = {0};
    char line[128], *second;

    (void)unused, (void)err;
    while (fgets(line, sizeof line, stdin)) {
        const float original = strtof(line, &second);

        if (second != line) {
            LIST_PUSH(arena, pairs, (struct timed_pair){original, strtof(second, NULL)});
            continue;
        }

        const struct estimate e = estimate_ratio(arena, pairs.items, pairs.count, 2 * pairs.count);
        printf("%.17g %.17g %.17g %.17g\n", e.log_ratio, e.standard_error, e.freedom, student_t_975(e.freedom));
        LIST_PUSH(arena, estimates, e);
        pairs.count = 0;
    }

    const struct judgement overall = judge_estimates(estimates.items, estimates.count);
    printf("%.17g %.17g %.17g\n", overall.ratio, overall.low, overall.high);
    return true;
}

int main(void)
{
    struct error err;

    return !arena_run_once(run, NULL, &err);
}
