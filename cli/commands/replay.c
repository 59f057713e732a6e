#include "base/output.h"
#include "replay/criteria.h"
#include "replay/summary.h"
#include "replay/supervisor.h"

enum { FLAG_PATCH, FLAG_JSON, FLAG_UNTIMED, FIRST_CRITERION };

static const struct snapshot *read_candidates(const struct invocation *call)
{
    struct environment environment;
    const struct snapshot *snapshot;

    if (!command_environment_with_patch(call, flag_value(call, FLAG_PATCH), &environment))
        return NULL;
    /* Those that belong to a program's run, and are checked against each other. */
    environment.variables[OPTION_PASSES] = environment.variables[OPTION_RECORD_KERNELS] = NULL;
    if (!(snapshot = command_replacements(call, environment)))
        return NULL;
    for (size_t i = 0; i < snapshot->warnings.count; i++)
        print_message("%s", snapshot->warnings.items[i]);
    if (!snapshot->rules.list.count)
        error_set(call->err, ERROR_INVALID, "%s holds no replacement", snapshot->directory.path);
    return snapshot->rules.list.count ? snapshot : NULL;
}

static bool replay(const struct invocation *call, int *status)
{
    const char *passes = command_environment(call).variables[OPTION_PASSES];
    struct replay r = {.arena = call->arena};

    if (!criteria_read(call, FIRST_CRITERION, &r.criteria) || !replay_read_records(&r, &call->operands, call->err))
        return false;
    r.criteria.times = !flag_value(call, FLAG_UNTIMED);

    const window_list windows = addresses_hold(&r);
    const struct snapshot *snapshot = read_candidates(call);
    if (!snapshot)
        return false;
    criteria_say_unused(&r);
    replay_plan(&r, snapshot);
    if (!replay_run(&r, &windows, call->err))
        return false;

    const summary_list summaries = replay_summarise(&r);
    (flag_value(call, FLAG_JSON) ? replay_print_json : replay_print_table)(&r, &summaries);
    for (size_t i = 0; i < summaries.count; i++)
        *status =
            verdict_passes(summaries.items[i].worst->verdict) && !snapshot->warnings.count ? *status : EXIT_REFUSED;
    *status = r.damaged ? EXIT_BAD_INPUT : *status;
    return !passes || replay_write_passes(&r, &summaries, passes, call->err);
}

const struct command replay_command = {
    .name = "replay",
    .usage = "RECORDS... (--patch FILE | --dir DIR) [options]",
    .summary = "Check and time replacements on recorded launches, without the program",
    .details =
        "RECORDS is a directory from `run --record`, or single records in one. Each file is a candidate, and is\n"
        "identical, close, differs, failed, vacuous or unchecked. The exit status is 0 only if all are identical or "
        "close.\n\n"
        "Examples:\n"
        "  cubinshim replay records --patch fast.cubin\n"
        "  cubinshim replay records --dir candidates --type 0=bf16 --ignore 3 --json\n",
    .flags = {{"patch", 0, "FILE", "the one candidate"},
              {"json", 0, NULL, "print JSON"},
              {"untimed", 0, NULL, "only check the results"},
              CRITERIA_FLAGS},
    .settings = 1u << OPTION_CONFIG | 1u << OPTION_DIR | 1u << OPTION_PASSES,
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = replay,
};
