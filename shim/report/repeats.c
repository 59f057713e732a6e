#include "report/repeats.h"

#include "base/hash.h"
#include "host/counters.h"
#include "host/lock.h"

#include <stdlib.h>

#define WRITTEN_SINGLY 16u
#define REMEMBERED_EVENTS 8192u
#define MOST_THINNED 256u

struct thinned {
    uint64_t hash, unwritten;
    char *text;
};

/* LOCK_NOTES */
static struct counters counts;
static struct thinned thinned[MOST_THINNED];
static size_t thinned_count;

/* NULL if there is no room. */
static struct thinned *thinned_for(uint64_t hash, const char *text)
{
    for (size_t i = 0; i < thinned_count; i++)
        if (thinned[i].hash == hash)
            return &thinned[i];

    char *copy = thinned_count < MOST_THINNED ? strdup(text) : NULL;
    if (!copy)
        return NULL;
    thinned[thinned_count] = (struct thinned){hash, 0, copy};
    return &thinned[thinned_count++];
}

/* It is written at each power of two, and then stands for all since the last. */
uint64_t repeats_count(const char *text)
{
    const uint64_t hash = hash_bytes(span_of_text(text));
    uint64_t times = 1;

    lock_take(LOCK_NOTES);
    const uint64_t count = counters_count_repeat(&counts, hash, REMEMBERED_EVENTS);
    if (count > WRITTEN_SINGLY) {
        struct thinned *event = thinned_for(hash, text);

        times = (count & (count - 1)) == 0 ? count / 2 : 0;
        if (event)
            event->unwritten = event->unwritten + 1 - min64(times, event->unwritten + 1);
    }
    lock_drop(LOCK_NOTES);
    return times;
}

const char *repeats_take_unwritten(struct arena *arena, uint64_t *times)
{
    char **text = arena_defer_free(arena);

    lock_take(LOCK_NOTES);
    if (thinned_count) {
        *text = thinned[--thinned_count].text;
        *times = thinned[thinned_count].unwritten;
    }
    lock_drop(LOCK_NOTES);
    return *text;
}
