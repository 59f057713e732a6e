#include "replacements/fates.h"

#include "host/lock.h"
#include "report/events.h"
#include "report/log.h"

#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define SPARE_FATES 256u

/* By the file's name, so that it stays small however often a file is edited. */
struct fate {
    uint64_t hash; /* of the version that the rest is about */
    enum outcome_kind best;
    char *function, *reason;
    UT_hash_handle hh;
    char file[];
};

static struct fate *fates; /* LOCK_NOTES */

static char *copy_text(const char *text)
{
    return text ? strdup(text) : NULL;
}

static struct fate *fate_of(const char *file)
{
    const size_t length = strlen(file);
    struct fate *fate;

    HASH_FIND_STR(fates, file, fate);
    if (fate || !(fate = calloc(1, sizeof *fate + length + 1)))
        return fate;
    memcpy(fate->file, file, length + 1);
    HASH_ADD_KEYPTR(hh, fates, fate->file, (unsigned)length, fate);
    if (fate->hh.tbl)
        return fate;
    free(fate);
    return NULL;
}

void fate_remember(const struct outcome *outcome)
{
    lock_take(LOCK_NOTES);

    struct fate *fate = fate_of(outcome->file);
    if (fate && (fate->hash != outcome->file_hash || outcome->kind < fate->best)) {
        free(fate->function);
        free(fate->reason);
        fate->hash = outcome->file_hash;
        fate->best = outcome->kind;
        fate->function = copy_text(outcome->function);
        fate->reason = copy_text(outcome->reason);
    }
    lock_drop(LOCK_NOTES);
}

void fate_tell(struct arena *arena, const struct outcome *outcome, unsigned most)
{
    const char *text = outcome_text(arena, outcome);

    fate_remember(outcome);
    if (outcome->kind == OUTCOME_MISSED) {
        say_up_to(1, outcome->file_hash, outcome->outdated ? LOG_ERROR : LOG_DEBUG, "%s", text);
        return;
    }
    say_up_to(most, outcome->file_hash, outcome->kind == OUTCOME_SPLICED ? LOG_INFO : LOG_ERROR, "%s", text);
    event_outcome(outcome->kind == OUTCOME_SPLICED ? "splice" : "refusal", outcome);
}

/* A copy, since a thread that the host left running may still be loading. */
struct outcome fate_recall(struct arena *arena, const struct replacement *replacement)
{
    const size_t longest = sizeof(struct error);
    char *function = ARENA_NEW(arena, char, longest + 1), *reason = ARENA_NEW(arena, char, longest + 1);
    struct outcome outcome = {.kind = OUTCOME_MISSED, .file = replacement->name, .file_hash = replacement->hash};
    struct fate *fate;

    lock_take(LOCK_NOTES);
    HASH_FIND_STR(fates, replacement->name, fate);
    if (fate && fate->hash == replacement->hash) {
        outcome.kind = fate->best;
        outcome.function = fate->function ? strncpy(function, fate->function, longest) : NULL;
        outcome.reason = fate->reason ? strncpy(reason, fate->reason, longest) : NULL;
    }
    lock_drop(LOCK_NOTES);
    return outcome;
}

void fates_forget_absent(struct arena *arena, const struct snapshot *snapshot)
{
    struct table present = {0};
    struct fate *fate, *next;

    lock_take(LOCK_NOTES);
    const bool crowded = HASH_COUNT(fates) > 2 * snapshot->rules.list.count + SPARE_FATES;
    lock_drop(LOCK_NOTES);
    if (!crowded)
        return;
    for (size_t i = 0; i < snapshot->rules.list.count; i++)
        table_add(arena, &present, span_of_text(snapshot->rules.list.items[i].replacement->name));
    lock_take(LOCK_NOTES);
    HASH_ITER (hh, fates, fate, next) {
        if (table_get(&present, span_of_text(fate->file)))
            continue;
        HASH_DEL(fates, fate); // NOLINT(clang-analyzer-unix.Malloc): the table goes only with its last item
        free(fate->function);
        free(fate->reason);
        free(fate);
    }
    lock_drop(LOCK_NOTES);
}
