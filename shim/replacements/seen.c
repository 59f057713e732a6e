#include "replacements/seen.h"

#include "base/hash.h"
#include "cubin/names.h"
#include "host/counters.h"
#include "host/lock.h"
#include "replacements/fates.h"
#include "report/log.h"

#include <stdatomic.h>

#define LONGEST_SAMPLE 256u
#define SEVERAL_BODIES 1u

static _Atomic uint64_t loads, latest_fingerprint;
static const char *_Atomic unread_reason;

/* LOCK_NOTES. */
static struct counters latest_loads; /* by a name's key */
static struct counters first_loads;  /* by the hash of a file that is still there */
static struct counters first_bodies; /* by label: a body's hash, or SEVERAL_BODIES */
static struct counters sampled_bases;
static char samples[1 << 19]; /* one after another */
static size_t samples_size;

void seen_load(struct arena *arena, const struct snapshot *snapshot)
{
    const uint64_t load = ++loads;
    struct counters present = {0};

    if (atomic_exchange(&latest_fingerprint, snapshot->fingerprint) == snapshot->fingerprint)
        return;
    lock_take(LOCK_NOTES);
    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const uint64_t hash = snapshot->rules.list.items[i].replacement->hash, first = counters_get(&first_loads, hash);
        uint64_t *slot = counters_slot(&present, hash);

        if (slot)
            *slot = first ? first : load;
    }
    counters_clear(&first_loads);
    first_loads = present;
    lock_drop(LOCK_NOTES);
    fates_forget_absent(arena, snapshot);
}

static void sample(const char *name)
{
    const size_t length = strnlen(name, LONGEST_SAMPLE);

    if (length >= sizeof samples - samples_size ||
        counters_count_repeat(&sampled_bases, hash_bytes(name_base(name)), SIZE_MAX) > 1)
        return;
    memcpy(samples + samples_size, name, length);
    samples_size += length + 1;
}

void seen_function(const char *name, uint64_t key_hash)
{
    lock_take(LOCK_NOTES);

    uint64_t *latest = counters_slot(&latest_loads, key_hash);
    if (latest && !*latest)
        sample(name);
    if (latest)
        *latest = loads;
    lock_drop(LOCK_NOTES);
}

void seen_unread_image(const char *reason)
{
    lock_take(LOCK_NOTES);
    if (!unread_reason)
        unread_reason = strdup(reason);
    lock_drop(LOCK_NOTES);
}

const char *seen_unread_reason(void)
{
    return unread_reason;
}

bool seen_any_load(void)
{
    return loads;
}

static uint64_t look_up(const struct counters *counters, uint64_t hash)
{
    lock_take(LOCK_NOTES);
    const uint64_t value = counters_get(counters, hash);
    lock_drop(LOCK_NOTES);
    return value;
}

bool seen_key(const char *key)
{
    return look_up(&latest_loads, hash_bytes(span_of_text(key)));
}

bool seen_only_before(const char *key, const struct replacement *replacement)
{
    const uint64_t first = look_up(&first_loads, replacement->hash);

    return !first || first > look_up(&latest_loads, hash_bytes(span_of_text(key)));
}

text_list seen_samples(struct arena *arena)
{
    text_list names = {0};

    lock_take(LOCK_NOTES);
    const char *end = samples + samples_size;
    lock_drop(LOCK_NOTES);
    for (const char *name = samples; name < end; name += strlen(name) + 1)
        LIST_PUSH(arena, names, name);
    return names;
}

bool seen_other_body(void *context, const char *label, struct arch arch, uint64_t body_hash)
{
    (void)context;
    lock_take(LOCK_NOTES);

    uint64_t *first = counters_slot(&first_bodies, hash_more(arch_rank(arch), span_of_text(label)));
    if (first)
        *first = !*first || *first == body_hash ? body_hash : SEVERAL_BODIES;

    const bool other = !first || *first != body_hash;
    lock_drop(LOCK_NOTES);
    if (!first)
        say_once(LOG_WARN, "out of memory: a name is taken to have several bodies");
    return other;
}
