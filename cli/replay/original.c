/* The original runs first. That one check catches a torn record and a pointer that was missed. */
#include "replay/bench.h"
#include "replay/compare.h"

#include <math.h>

#define FURTHER_RUNS 2
#define MOST_NOISE 0.05 /* beyond which "no further off than itself" would let anything pass */

#define TIMES_THE_RECORDED 20
#define TIMES_THE_ORIGINAL 100
#define PATIENCE_FOR_SCRAMBLED 5 /* a part of the timeout: a lock that is scrambled never opens */

static bool check_stability(struct bench *bench, struct place *place, const struct tally *tally, struct error *err)
{
    const char *name = place_name(bench->arena, place), *source = place->pointer.source ? place->pointer.source : "";

    place->noise = fmax(place->noise, tally->error);
    if (!place->type && !place->outside)
        return refuse(err,
                      "the original's results in %s change from run to run, and their type is not known; give `%s`, "
                      "or `--ignore " NAME_FORMAT "`",
                      name, type_flag(bench->arena, place, "T"), source);
    return (element_is_real(place->type) && place->noise <= MOST_NOISE) ||
           refuse(err,
                  "the original's results in %s change from run to run by more than rounding; `--ignore " NAME_FORMAT
                  "` leaves them out",
                  name, source);
}

static bool run_again(struct bench *bench, struct error *err)
{
    struct reference *r = &bench->reference;
    struct arena *scratch = arena_child(bench->arena);
    struct state again;

    if (!bench_run(scratch, bench, &bench->original, r->before, r->expected, &again, err) ||
        !memory_put(&r->memory, r->before, err))
        return false;
    for (struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++) {
        const struct tally tally = compare_place(r, place, again);

        if (tally.unequal && !check_stability(bench, place, &tally, err))
            return false;
    }
    arena_release(scratch);
    return true;
}

static bool run_in_stage(struct bench *bench, enum stage stage, struct state start, struct state *end,
                         struct error *err)
{
    const size_t number = bench->channel->message.record;

    channel_enter(bench->channel, stage, number, 0);
    if (!bench_run(bench->arena, bench, &bench->original, start, bench->reference.expected, end, err))
        return false;
    channel_enter(bench->channel, STAGE_ORIGINAL, number, 0);
    return true;
}

static bool find_overwrites(struct bench *bench, struct error *err)
{
    struct reference *r = &bench->reference;
    struct state probe, probed;

    if (bench->recorded->scrambling == SCRAMBLE_ALL && reference_probe(bench->arena, r, &probe)) {
        if (!run_in_stage(bench, STAGE_PROBED, probe, &probed, err))
            return false;
        reference_note_probe(r, probed);
    }
    if (bench->recorded->scrambling == SCRAMBLE_NOTHING || !reference_scramble(bench->arena, r))
        return true;
    if (!run_in_stage(bench, STAGE_SCRAMBLED, r->scrambled, &r->scrambled_expected, err))
        return false;
    reference_survey(r);
    return true;
}

static bool check_reproduction(struct bench *bench, struct state recorded, struct error *err)
{
    const struct reference *r = &bench->reference;
    struct arena *scratch = arena_child(bench->arena);
    struct finding finding;

    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++)
        if (place->outside && place_is_written(place))
            return refuse(err,
                          "the original writes outside the recorded memory, near %s: it has a pointer that was not "
                          "found, or an overrun",
                          place_name(scratch, place));
    compare_states(scratch, r, r->writes_more_than_zeros ? reference_own_changes(scratch, r, recorded) : recorded,
                   &finding);
    arena_release(scratch);
    return verdict_passes(finding.verdict) ||
           refuse(err,
                  "the original does not reproduce the record in %s: it depends on something that was not recorded, "
                  "such as a clock, a texture or another stream's work",
                  place_name(bench->arena, &(struct place){.pointer.source = finding.difference.source}));
}

bool bench_learn_original(struct bench *bench, struct state recorded, struct error *err)
{
    struct reference *r = &bench->reference;
    const double timeout_s = bench->criteria->timeout_s;

    bench->limit_s = timeout_s + TIMES_THE_RECORDED * (double)bench->recorded->record.took_us / 1e6;
    if (!bench_run(bench->arena, bench, &bench->original, r->before, recorded, &r->expected, err))
        return false;
    reference_survey(r);
    for (int run = 0; run < FURTHER_RUNS; run++)
        if (!run_again(bench, err))
            return false;

    const double slack_s = TIMES_THE_ORIGINAL * bench->waited_s;
    bench->limit_s = timeout_s / PATIENCE_FOR_SCRAMBLED + slack_s;
    if (!check_reproduction(bench, recorded, err) || !find_overwrites(bench, err))
        return false;
    bench->limit_s = timeout_s + slack_s;
    return true;
}
