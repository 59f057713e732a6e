#include "replay/reference.h"

#include <float.h>
#include <math.h>

#define TENSOR_ALIGNMENT 512u /* PyTorch's */

#define EXPONENTS (DBL_MAX_EXP - DBL_MIN_EXP + DBL_MANT_DIG + 1)
#define OUTLIER_DOUBLINGS 10
#define NEAR_UNDERFLOW 1e15

/* A real's change has to be larger than rounding, or an update in place could look like an overwrite. */
#define SCRAMBLED_BIT_OF_REAL 0x10
#define SCRAMBLED_BIT 0x01

struct magnitudes {
    uint64_t count, counts[EXPONENTS];
    double squares[EXPONENTS]; /* of the fractions */
};

static void add_magnitude(struct magnitudes *m, double value)
{
    int exponent;
    const double fraction = frexp(value, &exponent);

    if (!isfinite(value) || value == 0)
        return;
    exponent += DBL_MANT_DIG - DBL_MIN_EXP;
    m->count++;
    m->counts[exponent]++;
    m->squares[exponent] += fraction * fraction;
}

/* The root mean square, without values far above the lower quartile: a mask of -1e30 must not excuse every error. */
static double typical_magnitude(const struct magnitudes *m)
{
    uint64_t count = 0;
    double squares = 0;
    int quartile = 0;

    for (uint64_t seen = 0; m->count && 4 * (seen += m->counts[quartile]) < m->count;)
        quartile++;
    for (int i = 0; i < EXPONENTS && i <= quartile + OUTLIER_DOUBLINGS; i++) {
        count += m->counts[i];
        squares += ldexp(m->squares[i], 2 * (i - quartile));
    }
    return count ? ldexp(sqrt(squares / (double)count), quartile + DBL_MIN_EXP - DBL_MANT_DIG) : 0;
}

void reference_measure(const struct reference *r, struct place *place)
{
    static struct magnitudes values, changes;
    const unsigned step = place_step(place);

    if (!element_is_real(place->type) || !place_is_written(place))
        return;
    values = changes = (struct magnitudes){0};
    FOR_EACH_STRETCH (s, &r->memory, max64(place->written_start / step * step, place->start),
                      min64(align_up(place->written_end, step), place->end))
        for (size_t at = 0, size; at < s.size; at += size) {
            if ((size = element_size_at(s, at, step)) != step ||
                (states_agree_at(r->before, r->expected, s, at, size) && !reference_overwrites(r, s, at, size)))
                continue;

            const double value = element_value(place->type, state_at(r->expected, s) + at);
            const double from_least = fabs(value) / element_least_normal(place->type);

            place->underflows |= from_least >= 1 && from_least < NEAR_UNDERFLOW;
            add_magnitude(&values, value);
            add_magnitude(&changes, value - element_value(place->type, state_at(r->before, s) + at));
        }
    place->typical = fmax(typical_magnitude(&values), element_least_normal(place->type));
    place->typical_change = typical_magnitude(&changes);
}

static void find_written(struct reference *r, struct place *place)
{
    place->written_start = place->written_end = 0;
    place->in_place = false;
    FOR_EACH_STRETCH (s, &r->memory, place->start, place->end) {
        if (states_agree(r->before, r->expected, s) &&
            (!r->scrambled_expected.pages || states_agree(r->scrambled, r->scrambled_expected, s)))
            continue;
        for (size_t at = 0, size; at < s.size; at += size) {
            size = element_size_at(s, at, place_scrambling_step(place));

            const bool changed = !states_agree_at(r->before, r->expected, s, at, size),
                       overwritten = reference_overwrites(r, s, at, size);
            if (!changed && !overwritten)
                continue;
            r->has_hidden_writes |= !changed;
            r->writes_more_than_zeros |=
                !place->ignored && (changed || memcmp(state_at(r->expected, s) + at, &(uint64_t){0}, size) != 0);
            place->in_place |= !overwritten;
            place->written_start = place->written_end ? place->written_start : s.address + at;
            place->written_end = s.address + at + size;
        }
    }
}

void reference_survey(struct reference *reference)
{
    for (size_t i = 0; i < reference->places.count; i++) {
        find_written(reference, &reference->places.items[i]);
        reference_measure(reference, &reference->places.items[i]);
    }
}

/* Variables are left alone: they are mostly counters and locks. */
static bool can_be_scrambled(const struct place *place)
{
    return !place->ignored && !place->outside && !place->in_variable;
}

/* Its first byte, or none. Anything more would throw the inputs among them too far off. */
static struct stretch probed_byte(const struct reference *r, const struct place *place)
{
    const uint64_t at = max64(place->pointer.address, place->start);
    const bool wanted = can_be_scrambled(place) && place->may_be_output && !place_is_written(place);

    return memory_stretch(&r->memory, at, wanted ? min64(at + 1, place->end) : at);
}

bool reference_probe(struct arena *arena, const struct reference *r, struct state *probe)
{
    bool any = false;

    *probe = state_copy(arena, &r->memory, r->before);
    for (size_t i = 0; i < r->places.count; i++) {
        const struct stretch s = probed_byte(r, &r->places.items[i]);

        if (s.size)
            *state_edit(arena, *probe, r->before, s) ^= SCRAMBLED_BIT;
        any |= s.size;
    }
    return any;
}

void reference_note_probe(struct reference *r, struct state probed)
{
    for (struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++) {
        const struct stretch s = probed_byte(r, place);

        if (s.size && states_agree(probed, r->before, s)) {
            place->written_start = s.address;
            place->written_end = s.address + s.size;
        }
    }
}

bool reference_scramble(struct arena *arena, struct reference *r)
{
    bool any = false;

    r->scrambled = state_copy(arena, &r->memory, r->before);
    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++) {
        const unsigned step = place_scrambling_step(place);

        if (!place_is_written(place) || !can_be_scrambled(place))
            continue;
        any = true;
        FOR_EACH_STRETCH (s, &r->memory, align_up(place->start, step), place->end) {
            uint8_t *bytes = state_edit(arena, r->scrambled, r->before, s);

            for (size_t at = 0; at < s.size; at += step)
                bytes[at] ^= element_is_real(place->type) ? SCRAMBLED_BIT_OF_REAL : SCRAMBLED_BIT;
        }
    }
    return any;
}

struct state reference_own_changes(struct arena *arena, const struct reference *r, struct state recorded)
{
    const struct state own = state_copy(arena, &r->memory, recorded);

    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++)
        FOR_EACH_STRETCH (s, &r->memory, place->start, place->in_variable ? place->start : place->end) {
            if (states_agree(recorded, r->expected, s))
                continue;
            for (size_t at = 0, size; at < s.size; at += size) {
                size = element_size_at(s, at, TENSOR_ALIGNMENT);
                if (s.address + at >= place->written_end || s.address + at + size <= place->written_start)
                    memcpy(state_edit(arena, own, recorded, s) + at, state_at(r->before, s) + at, size);
            }
        }
    return own;
}
