#include "replacements/ledger.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/names.h"
#include "host/tally.h"
#include "replacements/store.h"
#include "report/events.h"
#include "report/log.h"
#include "rules/namesakes.h"

#include <stdlib.h>

#define HASH_NONFATAL_OOM 1
#include <uthash.h>

#define LONGEST_SAMPLE 256u
#define MOST_MISSES_WITH_SUGGESTIONS 32u

/* By the file's name, so that it stays small however often a file is edited. */
struct file_entry {
    char *file;
    uint64_t hash; /* of the version that the rest is about */
    enum outcome_kind best;
    char *function, *reason;
    UT_hash_handle hh;
};

static struct file_entry *entries;

/* All of these are fixed in size. Once full, they only make an explanation less exact. */
static struct tally_cell loaded_keys[1 << 16];  /* -> the latest load that had the name */
static struct tally_cell known_files[1 << 13];  /* -> the first load that saw this version */
static struct tally_cell first_bodies[1 << 15]; /* -> a body's hash, or SEVERAL_BODIES */
static struct tally_cell sampled_bases[1 << 13];
static char samples[1 << 19]; /* one name for each base name, one after another */
static size_t samples_size;
static _Atomic uint64_t loads, noted_fingerprint;

#define SEVERAL_BODIES 1u

static char *copy_text(const char *text)
{
    return text ? strdup(text) : NULL;
}

static struct file_entry *entry_for(const char *file)
{
    struct file_entry *entry;

    HASH_FIND_STR(entries, file, entry);
    if (entry || !(entry = calloc(1, sizeof *entry)))
        return entry;
    entry->file = strdup(file);
    if (entry->file)
        HASH_ADD_KEYPTR(hh, entries, entry->file, (unsigned)strlen(file), entry);
    if (entry->hh.tbl)
        return entry;
    free(entry->file);
    free(entry);
    return NULL;
}

void ledger_remember(const struct outcome *outcome)
{
    shim_lock();

    struct file_entry *entry = entry_for(outcome->file);
    if (entry && (entry->hash != outcome->file_hash || outcome->kind < entry->best)) {
        free(entry->function);
        free(entry->reason);
        entry->hash = outcome->file_hash;
        entry->best = outcome->kind;
        entry->function = copy_text(outcome->function);
        entry->reason = copy_text(outcome->reason);
    }
    shim_unlock();
}

void ledger_record(struct arena *arena, const struct outcome *outcome)
{
    ledger_remember(outcome);
    if (outcome->kind == OUTCOME_MISSED) {
        say_once(outcome->outdated ? LOG_ERROR : LOG_DEBUG, "%s", outcome_text(arena, outcome));
        return;
    }
    say(outcome->kind == OUTCOME_SPLICED ? LOG_INFO : LOG_ERROR, "%s", outcome_text(arena, outcome));
    event_outcome(outcome->kind == OUTCOME_SPLICED ? "splice" : "refusal", outcome);
}

void ledger_note_load(const struct snapshot *snapshot)
{
    const uint64_t load = ++loads;

    if (atomic_exchange(&noted_fingerprint, snapshot->fingerprint) == snapshot->fingerprint)
        return;
    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        struct tally_cell *cell = TALLY_FIND(known_files, snapshot->rules.list.items[i].replacement->hash, true);
        uint64_t unseen = 0;

        if (cell)
            atomic_compare_exchange_strong(&cell->value, &unseen, load);
    }
}

bool ledger_has_seen_loads(void)
{
    return loads;
}

void ledger_note_function(const char *name, const char *key)
{
    struct tally_cell *cell = TALLY_FIND(loaded_keys, hash_bytes(span_of_text(key)), true);

    if (cell && atomic_exchange(&cell->value, loads))
        return;

    struct tally_cell *base = TALLY_FIND(sampled_bases, hash_bytes(name_base(name)), true);
    const size_t length = strnlen(name, LONGEST_SAMPLE);
    if (!base || base->value++)
        return;
    shim_lock();
    if (length < sizeof samples - samples_size) {
        memcpy(samples + samples_size, name, length);
        samples_size += length + 1;
    }
    shim_unlock();
}

bool ledger_other_body_seen(void *context, const char *label, struct arch arch, uint64_t body_hash)
{
    struct tally_cell *cell = TALLY_FIND(first_bodies, hash_more(arch_rank(arch), span_of_text(label)), true);
    uint64_t first = 0;

    (void)context;
    if (cell && (atomic_compare_exchange_strong(&cell->value, &first, body_hash) || first == body_hash))
        return false;
    if (cell)
        cell->value = SEVERAL_BODIES;
    return true;
}

static const char *similar_name(struct arena *arena, const struct replacement *replacement, size_t sampled)
{
    struct suggestion best = {0};

    for (size_t i = 0; i < replacement->keys.count && i < MOST_MISSES_WITH_SUGGESTIONS; i++) {
        best.word = arena_text(arena, name_base(replacement->keys.items[i]));
        for (const char *name = samples; name < samples + sampled; name += strlen(name) + 1)
            suggestion_offer(&best, name_base(name), name);
    }
    return best.best;
}

/* In whichever module: one that shares no name with the file is never compared with it. */
static const char *changed_signature(struct arena *arena, const struct rule *rule, size_t sampled,
                                     const char **function)
{
    const text_list *kernels = &rule->replacement->kernels;
    text_list loaded = {0};

    for (size_t i = 0; i < kernels->count; i++)
        if (TALLY_FIND(loaded_keys, hash_bytes(span_of_text(kernels->items[i])), false))
            LIST_PUSH(arena, loaded, kernels->items[i]);
    if (loaded.count == kernels->count)
        return NULL;
    for (const char *name = samples; name < samples + sampled; name += strlen(name) + 1)
        LIST_PUSH(arena, loaded, name);
    return rule_changed_signature(arena, rule, &loaded, function);
}

static const char *explain_absence(struct arena *arena, const struct rule *rule, size_t sampled)
{
    const struct replacement *replacement = rule->replacement;
    const struct tally_cell *known = TALLY_FIND(known_files, replacement->hash, false);

    for (size_t i = 0; i < replacement->keys.count; i++) {
        const struct tally_cell *loaded =
            TALLY_FIND(loaded_keys, hash_bytes(span_of_text(replacement->keys.items[i])), false);

        if (loaded && (!known || known->value > loaded->value) && !process_if_started()->live)
            return arena_printf(arena,
                                "it was saved after the program had loaded " NAME_FORMAT
                                "; run the program again, or with "
                                "--live",
                                replacement->keys.items[i]);
        if (loaded)
            return arena_printf(arena,
                                "the program loaded " NAME_FORMAT ", but the template's `functions`, `arch` or `cubin` "
                                "leave that out",
                                replacement->keys.items[i]);
    }

    const char *similar = similar_name(arena, replacement, sampled);
    return arena_printf(
        arena, "the program loaded no function named " NAME_FORMAT "%s%s%s", replacement->keys.items[0],
        replacement->keys.count > 1 ? ", nor any of the file's others" : "",
        similar ? arena_printf(arena, "; a similar name is %s", similar) : "",
        replacement_lacks_kernels(replacement)
            ? "; a device function that was inlined has no name left, so replace the kernels that use it"
            : "");
}

/* A copy, since a thread that the host left running may still be loading. False if the file applied. */
static bool recall(struct arena *arena, const struct replacement *replacement, struct outcome *miss)
{
    char *function = ARENA_NEW(arena, char, LONGEST_SAMPLE + 1), *reason = ARENA_NEW(arena, char, sizeof(struct error));
    struct file_entry *entry;

    shim_lock();
    HASH_FIND_STR(entries, replacement->name, entry);
    const bool current = entry && entry->hash == replacement->hash;
    const enum outcome_kind best = current ? entry->best : OUTCOME_MISSED;
    if (current && entry->function)
        strncpy(function, entry->function, LONGEST_SAMPLE);
    if (current && entry->reason)
        strncpy(reason, entry->reason, sizeof(struct error) - 1);
    shim_unlock();

    *miss =
        (struct outcome){.kind = OUTCOME_MISSED, .file = replacement->name, .function = function[0] ? function : NULL};
    miss->reason = best == OUTCOME_REFUSED ? "it was refused"
                   : reason[0]             ? reason
                   : replacement->problem  ? "it could not be used"
                                           : NULL;
    return best != OUTCOME_SPLICED;
}

static void tell_miss(const struct outcome *miss)
{
    say(LOG_WARN, "%s never applied: %s%s%s", miss->file, miss->function ? miss->function : "",
        miss->function ? ": " : "", miss->reason);
    event_outcome("miss", miss);
}

static void tell_of_kernel_left(struct arena *arena, const struct rule *rule, size_t sampled)
{
    struct arena *scratch = arena_child(arena);
    struct outcome miss = {.kind = OUTCOME_MISSED, .file = rule->replacement->name};

    if ((miss.reason = changed_signature(scratch, rule, sampled, &miss.function))) {
        say(LOG_WARN, "%s", outcome_text(scratch, &miss));
        event_outcome("miss", &miss);
    }
    arena_release(scratch);
}

static bool report_misses(struct arena *arena, void *context, struct error *err)
{
    const struct snapshot *snapshot = context;
    struct table present = {0};
    struct outcome miss;
    size_t misses = 0;

    (void)err;
    shim_lock();
    const size_t sampled = samples_size;
    shim_unlock();
    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const struct rule *rule = &snapshot->rules.list.items[i];

        table_add(arena, &present, span_of_text(rule->replacement->name));
        if (!recall(arena, rule->replacement, &miss)) {
            tell_of_kernel_left(arena, rule, sampled);
            continue;
        }

        const size_t searched = !miss.reason && misses++ < MOST_MISSES_WITH_SUGGESTIONS ? sampled : 0;
        if (!miss.reason && !(miss.reason = changed_signature(arena, rule, searched, &miss.function)))
            miss.reason = explain_absence(arena, rule, searched);
        tell_miss(&miss);
    }
    for (size_t i = 0; !snapshot->config->problem && i < snapshot->config->templates.count; i++) {
        const struct template *template = &snapshot->config->templates.items[i];

        if (table_add(arena, &present, span_of_text(template->replacement)))
            tell_miss(&(struct outcome){.kind = OUTCOME_MISSED,
                                        .file = template->replacement,
                                        .reason = arena_printf(arena, "%s:%zu names it, but %s has no such file",
                                                               snapshot->config->path, template->line,
                                                               snapshot->directory.path)});
    }
    return true;
}

void ledger_report_misses(void)
{
    bool searched;
    struct snapshot *snapshot = store_current(process_if_started(), true, &searched);
    struct error err;

    if (snapshot && !arena_run_once(report_misses, snapshot, &err))
        say(LOG_WARN, "the replacements that never applied cannot be listed: %s", err.text);
    snapshot_release(snapshot);
}

void ledger_report_no_loads(const struct process *process)
{
    if (process && process->settings.of[OPTION_DIR].path)
        say(LOG_INFO, "no replacement applied: this process loaded no GPU code by a route that is hooked; see "
                      "`cubinshim doctor`");
}
