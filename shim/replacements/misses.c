#include "replacements/misses.h"

#include "base/file.h"
#include "base/text.h"
#include "cubin/names.h"
#include "replacements/bypass.h"
#include "replacements/current.h"
#include "replacements/fates.h"
#include "replacements/seen.h"
#include "report/events.h"
#include "report/log.h"
#include "rules/namesakes.h"

#define MOST_MISSES_WITH_SUGGESTIONS 32u
#define NAMES_LISTED 4u

static atomic_bool had_absent_function;

static const char *similar_name(struct arena *arena, const struct replacement *replacement, const text_list *samples)
{
    struct suggestion best = {0};

    for (size_t i = 0; i < replacement->keys.count && i < MOST_MISSES_WITH_SUGGESTIONS; i++) {
        best.word = arena_text(arena, name_base(replacement->keys.items[i]));
        for (size_t j = 0; j < samples->count; j++)
            suggestion_offer(&best, name_base(samples->items[j]), samples->items[j]);
    }
    return best.best;
}

/* In whichever module: one that shares no name with the file is never compared with it. */
static const char *changed_signature(struct arena *arena, const struct rule *rule, const text_list *samples,
                                     const char **function)
{
    const text_list *kernels = &rule->replacement->kernels;
    text_list loaded = {0};

    for (size_t i = 0; i < kernels->count; i++)
        if (seen_key(kernels->items[i]))
            LIST_PUSH(arena, loaded, kernels->items[i]);
    if (loaded.count == kernels->count)
        return NULL;
    for (size_t i = 0; i < samples->count; i++)
        LIST_PUSH(arena, loaded, samples->items[i]);
    return rule_changed_signature(arena, rule, &loaded, function);
}

static const char *explain_absence(struct arena *arena, const struct rule *rule, const text_list *samples)
{
    const struct replacement *replacement = rule->replacement;

    for (size_t i = 0; i < replacement->keys.count; i++) {
        const char *key = replacement->keys.items[i];

        if (!seen_key(key))
            continue;
        if (!process_if_started()->live && seen_only_before(key, replacement))
            return arena_printf(arena,
                                "it was saved after the program had loaded " NAME_FORMAT
                                "; run the program again, or with --live",
                                key);
        return arena_printf(arena,
                            "the program loaded " NAME_FORMAT ", but the template's `functions`, `arch` or `cubin` "
                            "leave that out",
                            key);
    }

    const char *similar = similar_name(arena, replacement, samples), *unread = seen_unread_reason();
    if (unread)
        return arena_printf(arena, "no image that was read has " NAME_FORMAT ", but one could not be read: %s",
                            replacement->keys.items[0], unread);
    return arena_printf(
        arena, "the program loaded no function named " NAME_FORMAT "%s%s%s", replacement->keys.items[0],
        replacement->keys.count > 1 ? ", nor any of the file's others" : "",
        similar ? arena_printf(arena, "; a similar name is %s", similar) : "",
        replacement_lacks_kernels(replacement)
            ? "; a device function that was inlined has no name left, so replace the kernels that use it"
            : "");
}

static void tell_miss(const struct outcome *miss)
{
    say(LOG_WARN, "%s never applied: %s%s%s", miss->file, miss->function ? miss->function : "",
        miss->function ? ": " : "", miss->reason);
    event_outcome("miss", miss);
}

static void tell_of_kernel_left(struct arena *arena, const struct rule *rule, const text_list *samples)
{
    struct arena *scratch = arena_child(arena);
    struct outcome miss = {.kind = OUTCOME_MISSED, .file = rule->replacement->name};

    if ((miss.reason = changed_signature(scratch, rule, samples, &miss.function))) {
        say(LOG_WARN, "%s", outcome_text(scratch, &miss));
        event_outcome("miss", &miss);
    }
    arena_release(scratch);
}

static void tell_of_empty_directory(struct arena *arena, const char *directory)
{
    text_list names = {0};
    struct error err;
    const char *reason = !file_list_directory(arena, directory, &names, &err)
                             ? err.text
                             : arena_printf(arena, "%s has no file that ends in .cubin or .fatbin%s%s", directory,
                                            names.count ? "; `cubinshim build` makes one from a source. It has " : "",
                                            text_join(arena, &names, NAMES_LISTED));

    say(LOG_WARN, "nothing was replaced: %s", reason);
    event_note("problem", reason);
}

static bool report_misses(struct arena *arena, void *context, struct error *err)
{
    const struct snapshot *snapshot = context;
    struct table present = {0};
    const text_list samples = seen_samples(arena), none = {0};
    size_t misses = 0;

    (void)err;
    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const struct rule *rule = &snapshot->rules.list.items[i];
        struct outcome miss = fate_recall(arena, rule->replacement);

        table_add(arena, &present, span_of_text(rule->replacement->name));
        if (miss.kind == OUTCOME_SPLICED) {
            tell_of_kernel_left(arena, rule, &samples);
            continue;
        }
        if (miss.kind == OUTCOME_REFUSED)
            miss.reason = "it was refused";
        else if (!miss.reason && rule->replacement->problem)
            miss.reason = "it could not be used";

        const text_list *searched = !miss.reason && misses++ < MOST_MISSES_WITH_SUGGESTIONS ? &samples : &none;
        if (!miss.reason && !(miss.reason = changed_signature(arena, rule, searched, &miss.function))) {
            miss.reason = explain_absence(arena, rule, searched);
            had_absent_function = true;
        }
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
    if (snapshot->directory.path && !snapshot->config->problem && !snapshot->config->templates.count &&
        !snapshots_had_files())
        tell_of_empty_directory(arena, snapshot->directory.path);
    return true;
}

void misses_report(void)
{
    struct snapshot *snapshot = snapshot_without_waiting(process_if_started());
    struct error err;

    if (snapshot && !arena_run_once(report_misses, snapshot, &err))
        say(LOG_WARN, "the replacements that never applied cannot be listed: %s", err.text);
    snapshot_release(snapshot);
}

static bool report_bypass(struct arena *arena, void *unused, struct error *err)
{
    const char *cause = bypass_find(arena);

    (void)unused, (void)err;
    if (cause) {
        say(LOG_WARN, "some loads may have bypassed the shim: %s", cause);
        event_note("bypass", cause);
    }
    return true;
}

/* The search takes a moment, so it is made only where something may be missing. */
void misses_report_bypass(void)
{
    const struct process *process = process_if_started();
    struct error out_of_memory;

    if (had_absent_function || process->follows_all || process->settings.of[OPTION_DUMP].path || events_wanted())
        arena_run_once(report_bypass, NULL, &out_of_memory);
}

static bool report_no_loads(struct arena *arena, void *unused, struct error *err)
{
    const char *cause = bypass_find(arena);

    (void)unused, (void)err;
    if (cause) {
        say(LOG_WARN, "nothing was replaced, saved or timed, since the loads bypassed the shim: %s", cause);
        event_note("bypass", cause);
    } else if (process_if_started()->settings.of[OPTION_DIR].path) {
        say(LOG_INFO, "no replacement applied: this process loaded no GPU code by a route that is hooked; see "
                      "`cubinshim doctor`");
    }
    return true;
}

void misses_report_no_loads(const struct process *process)
{
    struct error out_of_memory;

    if (process && !process->passive && bypass_driver_was_used())
        arena_run_once(report_no_loads, NULL, &out_of_memory);
}
