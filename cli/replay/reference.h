/* What the original does to a record's memory, which a candidate is held to. */
#pragma once

#include "replay/places.h"

/*
 * A store of the value that is there already leaves no trace, and a loop's output buffers are full of those. So the
 * original also runs on a scrambled state, in which each element of its outputs is slightly off. Where it gives the
 * same value both times, it overwrites the element.
 */
struct reference {
    struct memory memory;
    place_list places;
    double tolerance; /* negative for each type's own */
    struct state before, expected;
    struct state scrambled, scrambled_expected; /* no pages if that run was left out */
    bool has_hidden_writes;
    bool writes_more_than_zeros; /* or changes something */
};

/* The steps in which a place is compared. */
static inline unsigned place_step(const struct place *place)
{
    return place->type ? place->type->size : 1;
}

/* The steps in which it is scrambled. Without a type, a change to each byte would throw an index far off. */
static inline unsigned place_scrambling_step(const struct place *place)
{
    return place->type ? place->type->size : sizeof(uint32_t);
}

static inline bool place_is_written(const struct place *place)
{
    return place->written_start < place->written_end;
}

/* For the `size` bytes that lie `at` bytes into a stretch. */
static inline bool states_agree_at(struct state a, struct state b, struct stretch s, size_t at, size_t size)
{
    return memcmp(state_at(a, s) + at, state_at(b, s) + at, size) == 0;
}

static inline bool reference_overwrites(const struct reference *r, struct stretch s, size_t at, size_t size)
{
    return r->scrambled_expected.pages && states_agree_at(r->scrambled_expected, r->expected, s, at, size) &&
           !states_agree_at(r->scrambled, r->before, s, at, size) &&
           !states_agree_at(r->scrambled, r->expected, s, at, size);
}

/* The size of the element at that offset, or of what the stretch has of it. */
static inline size_t element_size_at(struct stretch s, size_t at, unsigned step)
{
    return min64(step - (s.address + at) % step, s.size - at);
}

/* Sets the places' written ranges and typical sizes, from the states that it has so far. */
void reference_survey(struct reference *reference);

/* For a place with that type, which may be a guess. */
void reference_measure(const struct reference *reference, struct place *place);

/*
 * Finds the outputs in which the original changes nothing at all. The first makes a state with one bit changed in each
 * place that could be such, and is false if there is none. The second takes what the original makes of that.
 */
bool reference_probe(struct arena *arena, const struct reference *reference, struct state *probe);
void reference_note_probe(struct reference *reference, struct state probed);

/* False if there is nothing to scramble. */
bool reference_scramble(struct arena *arena, struct reference *reference);

/*
 * The recorded end state, without the changes in pieces of memory that the original does not touch. Other streams make
 * those, in the neighbours of a tensor.
 */
struct state reference_own_changes(struct arena *arena, const struct reference *reference, struct state recorded);
