#include "swap/ties.h"

#include "base/hash.h"
#include "base/text.h"
#include "host/lock.h"

/* By a file's hash: that of the first kernel's name, with these in its low bits. */
enum { SEVERAL = 1, VOUCHED = 2, FLAGS = SEVERAL | VOUCHED };
static struct counters files;

bool ties_note(struct arena *arena, const outcome_list *outcomes)
{
    bool found = false;

    assert_locked(LOCK_WRITER);
    for (size_t i = 0; i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];

        if (!outcome_splices_kernel(outcome))
            continue;

        const uint64_t name = hash_bytes(span_of_text(outcome->function)) & ~(uint64_t)FLAGS;
        uint64_t *known = counters_slot(&files, outcome->file_hash);
        if (!known)
            arena_exhausted(arena);
        if (!*known)
            *known = name;
        if (!(*known & SEVERAL) && (*known & ~(uint64_t)FLAGS) != name) {
            *known |= SEVERAL;
            found = true;
        }
        *known |= outcome->independent ? VOUCHED : 0;
    }
    return found;
}

/* The version that runs may be older than the user's word, or may have been deleted. */
static bool is_vouched_for_now(const char *file, const struct snapshot *snapshot, const outcome_list *planned)
{
    const template_list *templates = table_get(&snapshot->config->templates_by_file, span_of_text(file));
    bool vouched = false;

    for (size_t i = 0; templates && i < templates->count; i++)
        vouched |= templates->items[i]->promised[PROMISE_INDEPENDENT];
    for (size_t i = 0; i < planned->count; i++)
        vouched |= planned->items[i].independent && text_equal(planned->items[i].file, file);
    return vouched;
}

bool ties_bind(const outcome_list *outcomes, const struct snapshot *snapshot, const outcome_list *planned)
{
    assert_locked(LOCK_WRITER);
    for (size_t i = 0; i < outcomes->count; i++) {
        const struct outcome *outcome = &outcomes->items[i];
        const uint64_t flags = counters_get(&files, outcome->file_hash) & FLAGS;

        if (!(flags & SEVERAL) || outcome->independent || outcome->control)
            continue;
        if (!planned || !((flags & VOUCHED) || is_vouched_for_now(outcome->file, snapshot, planned)))
            return true;
    }
    return false;
}

void ties_keep_only(struct arena *arena, const struct table *hashes)
{
    struct counters kept = {0};

    for (const struct counter *cell = files.cells; cell && cell < files.cells + files.capacity; cell++) {
        if (!cell->hash || !table_get(hashes, span_of(&cell->hash, sizeof cell->hash)))
            continue;

        uint64_t *slot = counters_slot(&kept, cell->hash);
        if (!slot) {
            counters_clear(&kept);
            arena_exhausted(arena);
        }
        *slot = cell->value;
    }
    counters_clear(&files);
    files = kept;
}

void ties_forget(void)
{
    files = (struct counters){0};
}
