#include "replay/compare.h"

#include "base/buffer.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdio.h>

/* A further run of the original would pass the largest of a few errors too often. */
#define NOISE_MARGIN 2
#define LONG_SUMS_MARGIN 100

static double tolerance_of(const struct reference *r, const struct place *place)
{
    return fmax(r->tolerance < 0 ? place->type->tolerance : r->tolerance, NOISE_MARGIN * place->noise);
}

/* An integer that is stored among reals looks like a subnormal one. */
static bool is_disguised(const struct place *place, double value)
{
    return element_is_real(place->type) && place->type->size >= sizeof(float) && !place->underflows && value != 0 &&
           fabs(value) < element_least_normal(place->type);
}

/* `typical` is the size below which a value counts as no smaller. */
static double error_beside(const struct place *place, double typical, double expected, double got)
{
    if (!isfinite(expected) || !isfinite(got))
        return expected == got || (isnan(expected) && isnan(got)) ? 0 : INFINITY;
    if (expected == got)
        return 0;
    return is_disguised(place, expected) || is_disguised(place, got)
               ? INFINITY
               : fabs(expected - got) / fmax(fabs(expected), typical);
}

/* A small update in place lies within the tolerance of the value, and leaving it out is no rounding all the same. */
static bool skips_an_update(const struct reference *r, const struct place *place, double expected, double before)
{
    const double change = fabs(expected - before);

    return change > 1.5 * element_epsilon(place->type) * fabs(expected) &&
           change > tolerance_of(r, place) * place->typical_change &&
           error_beside(place, place->typical, expected, before) > NOISE_MARGIN * place->noise;
}

static void compare_element(const struct reference *r, const struct place *place, struct state got, struct stretch s,
                            size_t at, size_t size, struct tally *tally)
{
    const uint64_t address = s.address + at;
    const bool untouched = states_agree_at(got, r->before, s, at, size), whole = size == place_step(place);
    const double expected = element_value(whole ? place->type : NULL, state_at(r->expected, s) + at),
                 value = element_value(whole ? place->type : NULL, state_at(got, s) + at);
    const bool overwritten = reference_overwrites(r, s, at, size),
               written = overwritten || !states_agree_at(r->before, r->expected, s, at, size);
    /* An update in place may have rounded to no change. */
    const bool rounds =
        element_is_real(place->type) && whole &&
        (written || (place->in_place && address >= place->written_start && address < place->written_end));
    const double error = place->type ? error_beside(place, written ? place->typical : 0, expected, value) : 0;
    const bool wrong = !rounds || error > tolerance_of(r, place) ||
                       (untouched && !overwritten && skips_an_update(r, place, expected, value));

    if (!tally->unequal || (wrong && !tally->wrong) || ((wrong || !tally->wrong) && error > tally->worst_error)) {
        tally->worst = address;
        tally->worst_error = error;
    }
    tally->unequal++;
    tally->wrong += wrong;
    tally->untouched += wrong && untouched;
    tally->error = fmax(tally->error, error);
}

struct tally compare_place(const struct reference *r, const struct place *place, struct state got)
{
    struct tally tally = {0};

    FOR_EACH_STRETCH (s, &r->memory, place->start, place->ignored ? place->start : place->end) {
        if (states_agree(got, r->expected, s))
            continue;
        for (size_t at = 0, size; at < s.size; at += size)
            if (!states_agree_at(got, r->expected, s, at, size = element_size_at(s, at, place_step(place))))
                compare_element(r, place, got, s, at, size, &tally);
    }
    return tally;
}

const char *type_flag(struct arena *arena, const struct place *place, const char *type)
{
    return place->pointer.source ? arena_printf(arena, "--type " NAME_FORMAT "=%s", place->pointer.source, type)
                                 : arena_printf(arena, "--type %s", type);
}

static const char *errors_under_guesses(struct arena *arena, const struct reference *r, const struct place *place,
                                        struct state got)
{
    struct buffer text = {0};

    buffer_printf(arena, &text, "; its type is not known, and the largest error would be");
    for (const struct element_type *type = element_types; element_is_real(type); type++) {
        struct place guess = *place;

        guess.type = type;
        reference_measure(r, &guess);
        buffer_printf(arena, &text, "%s %.2g as %s", type == element_types ? "" : ",",
                      compare_place(r, &guess, got).error, type->name);
    }
    buffer_printf(arena, &text, "; `%s` allows for rounding", type_flag(arena, place, "T"));
    return buffer_text(arena, &text);
}

static struct difference difference_at(const struct reference *r, const struct place *place, struct state got,
                                       uint64_t address, uint64_t count)
{
    const struct stretch s = memory_stretch(&r->memory, address, place->end);
    const struct element_type *type = s.size >= place_step(place) ? place->type : NULL;
    struct difference difference = {.type = type,
                                    .offset = (int64_t)(address - place->pointer.address),
                                    .count = count,
                                    .expected = element_value(type, state_at(r->expected, s)),
                                    .got = element_value(type, state_at(got, s))};

    snprintf(difference.source, sizeof difference.source, "%s", place->pointer.source ? place->pointer.source : "?");
    return difference;
}

static const char *amount_text(struct arena *arena, const struct difference *d)
{
    return arena_printf(arena, "%" PRIu64 " %s%s%s", d->count, d->type ? d->type->name : "",
                        d->type ? " element" : "byte", d->count == 1 ? "" : "s");
}

static const char *position_text(struct arena *arena, const struct difference *d)
{
    return d->type ? arena_printf(arena, "element %" PRId64 " (byte %" PRId64 ")", d->offset / d->type->size, d->offset)
                   : arena_printf(arena, "byte %" PRId64, d->offset);
}

static const char *explain_error(struct arena *arena, const struct reference *r, const struct place *place,
                                 struct state got, double error)
{
    if (!place->type)
        return errors_under_guesses(arena, r, place, got);
    if (!element_is_real(place->type) || !isfinite(error) || error <= tolerance_of(r, place))
        return "";
    return arena_printf(arena, " (error %.2g, tolerance %.2g)%s", error, tolerance_of(r, place),
                        error < LONG_SUMS_MARGIN * place->type->tolerance
                            ? "; if that is the rounding of a long sum, raise --tolerance"
                            : "");
}

static void describe_wrong(struct arena *arena, const struct reference *r, const struct place *place, struct state got,
                           const struct tally *tally, struct finding *finding)
{
    const struct difference *d = &finding->difference;

    finding->difference = difference_at(r, place, got, tally->worst, tally->wrong);

    const char *name = place_name(arena, place), *amount = amount_text(arena, d), *position = position_text(arena, d);
    const bool left_out = tally->untouched == tally->wrong, is_output = place_is_written(place);
    const int digits = element_is_real(d->type) && d->type->size < sizeof(double) ? FLT_DECIMAL_DIG : DBL_DECIMAL_DIG;
    if (place->outside) {
        finding_set(finding, DIFFERS, "it writes %s out of bounds, from %s of %s on", amount, position, name);
        return;
    }
    finding_set(finding, DIFFERS, "%s %s of %s%s; %s is %.*g, not %.*g%s",
                left_out    ? "it does not write"
                : is_output ? "it is wrong in"
                            : "it changes",
                amount, name, is_output ? "" : ", which the original leaves alone", position, digits, d->got, digits,
                d->expected, left_out || !is_output ? "" : explain_error(arena, r, place, got, tally->worst_error));
}

static bool changes_anything(const struct reference *r, struct state state)
{
    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++)
        FOR_EACH_STRETCH (s, &r->memory, place->start, place->ignored ? place->start : place->end)
            if (!states_agree(state, r->before, s))
                return true;
    return false;
}

void compare_states(struct arena *arena, const struct reference *r, struct state got, struct finding *finding)
{
    const bool idle = !changes_anything(r, got);
    double closest = -1;

    *finding = (struct finding){.verdict = IDENTICAL};
    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++) {
        struct tally tally = compare_place(r, place, got);

        if (idle)
            tally.wrong = tally.untouched = tally.unequal;
        /* A stray write explains more than the wrong results that come with it. */
        if (tally.wrong && (finding->verdict != DIFFERS || place->outside))
            describe_wrong(arena, r, place, got, &tally, finding);
        if (finding->verdict == DIFFERS || !tally.unequal || tally.error <= closest)
            continue;
        closest = tally.error;
        finding->difference = difference_at(r, place, got, tally.worst, tally.unequal);
        finding_set(finding, CLOSE, "%s of %s differ%s, by at most %.2g (tolerance %.2g)",
                    amount_text(arena, &finding->difference), place_name(arena, place), tally.unequal == 1 ? "s" : "",
                    tally.error, tolerance_of(r, place));
    }
}

void compare_coverage(struct arena *arena, const struct reference *r, struct state got, struct state got_scrambled,
                      struct finding *finding)
{
    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++) {
        uint64_t count = 0, first = 0;

        FOR_EACH_STRETCH (s, &r->memory, place->written_start, place->written_end) {
            if (states_agree(got_scrambled, r->scrambled_expected, s))
                continue;
            for (size_t at = 0, size; at < s.size; at += size) {
                size = element_size_at(s, at, place_scrambling_step(place));
                if (!reference_overwrites(r, s, at, size) || !states_agree_at(got, r->before, s, at, size) ||
                    !states_agree_at(got_scrambled, r->scrambled, s, at, size))
                    continue;
                first = count ? first : s.address + at;
                count += size / place_step(place);
            }
        }
        if (!count)
            continue;
        finding->difference = difference_at(r, place, got_scrambled, first, count);
        finding_set(finding, DIFFERS,
                    "it does not write %s of %s, from %s on; the buffer only happened to hold the result",
                    amount_text(arena, &finding->difference), place_name(arena, place),
                    position_text(arena, &finding->difference));
        return;
    }
}
