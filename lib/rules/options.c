#include "rules/options.h"

#include "base/file.h"

#include <stdlib.h>
#include <strings.h>

#define MOST_NUMBER 1000000

const struct option_spec option_specs[OPTIONS] = {
    [OPTION_CONFIG] = {"CUBINSHIM_CONFIG", NULL, "config", TYPE_PATH, "FILE", 0, "the configuration"},
    [OPTION_DIR] = {"CUBINSHIM_DIR", "dir", "dir", TYPE_PATH, "DIR", 0, "the watched directory of replacements"},
    [OPTION_FIX_SMEM] = {"CUBINSHIM_FIX_SMEM", "fix_smem", "fix-smem", TYPE_CHOICE, "auto|always|never", FIX_AUTO,
                         "when to define the reserved shared-memory symbols"},
    [OPTION_STRICT] = {"CUBINSHIM_STRICT", "strict", "strict", TYPE_SWITCH, NULL, 0,
                       "fail the load when a replacement is refused"},
    [OPTION_DUMP] = {"CUBINSHIM_DUMP", "dump", "dump", TYPE_PATH, "DIR", 0, "save each cubin that the device can run"},
    [OPTION_DUMP_ALL] = {"CUBINSHIM_DUMP_ALL", "dump_all", "dump-all", TYPE_SWITCH, NULL, 0,
                         "under --profile, also dump modules that launch nothing"},
    [OPTION_REPORT] = {"CUBINSHIM_REPORT", "report", "report", TYPE_PATH, "FILE", 0,
                       "write events as JSON Lines; %p is the process id"},
    [OPTION_LIVE] = {"CUBINSHIM_LIVE", "live", "live", TYPE_SWITCH, NULL, 0,
                     "let changes reach kernels that are already loaded"},
    [OPTION_AB] = {"CUBINSHIM_AB", "ab", "ab", TYPE_SWITCH, NULL, 0,
                   "alternate original and replacement, and time both"},
    [OPTION_PROFILE] = {"CUBINSHIM_PROFILE", "profile", "profile", TYPE_SWITCH, NULL, 0,
                        "count and time every kernel's launches"},
    [OPTION_FULL_NAMES] = {"CUBINSHIM_FULL_NAMES", "full_names", "full-names", TYPE_SWITCH, NULL, 0,
                           "in the profile and A/B, give whole names, shapes and files"},
    [OPTION_RECORD] = {"CUBINSHIM_RECORD", "record", "record", TYPE_PATH, "DIR", 0,
                       "save some launches with their memory, for `replay`"},
    [OPTION_RECORD_KERNELS] = {"CUBINSHIM_RECORD_KERNELS", "record_kernels", "record-kernels", TYPE_TEXT, "GLOB", 0,
                               "only of these kernels; commas part several"},
    [OPTION_RECORD_MIB] = {"CUBINSHIM_RECORD_MIB", "record_mib", "record-mib", TYPE_NUMBER, "N", 4096,
                           "the most memory that a process records (4096)"},
    [OPTION_RECORD_SECONDS] = {"CUBINSHIM_RECORD_SECONDS", "record_seconds", "record-seconds", TYPE_NUMBER, "N", 60,
                               "the longest that recording holds it up, in all (60)"},
    [OPTION_PASSES] = {"CUBINSHIM_PASSES", "passes", "passes", TYPE_PATH, "DIR", 0,
                       "where `replay` notes what was right, and --ab runs only that"},
    [OPTION_LOG] = {"CUBINSHIM_LOG", "log", "log", TYPE_CHOICE, "error|warn|info|debug", LOG_INFO, "how much to say"},
    [OPTION_LOG_FILE] = {"CUBINSHIM_LOG_FILE", "log_file", "log-file", TYPE_PATH, "FILE", 0,
                         "say it here instead of on stderr; %p is the process id"},
};

struct settings settings_default(void)
{
    struct settings settings = {0};

    for (int id = 0; id < OPTIONS; id++)
        settings.of[id].number = option_specs[id].fallback;
    return settings;
}

/* The position of `text` among the words between bars, or -1. */
static int find_choice(const char *choices, const char *text)
{
    for (int position = 0;; position++) {
        const size_t length = strcspn(choices, "|");

        if (strlen(text) == length && strncasecmp(choices, text, length) == 0)
            return position;
        if (!choices[length])
            return -1;
        choices += length + 1;
    }
}

bool switch_parse(const char *text, int *value, struct error *err)
{
    const int position = find_choice("false|true|no|yes|off|on|0|1", text);

    if (position < 0)
        return invalid(err, "\"" NAME_FORMAT "\" is neither true nor false", text);
    *value = position % 2;
    return true;
}

static bool number_parse(const char *text, int *value, struct error *err)
{
    char *end;
    const long number = strtol(text, &end, 10);

    if (*end || number < 1 || number > MOST_NUMBER)
        return invalid(err, "\"" NAME_FORMAT "\" is not a whole number from 1 to %d", text, MOST_NUMBER);
    *value = (int)number;
    return true;
}

bool option_parse(struct arena *arena, enum option_id id, const char *text, const char *base, struct setting *setting,
                  struct error *err)
{
    const struct option_spec *spec = &option_specs[id];

    if (spec->type == TYPE_SWITCH)
        return switch_parse(text, &setting->number, err);
    if (spec->type == TYPE_NUMBER)
        return number_parse(text, &setting->number, err);
    if (spec->type == TYPE_TEXT) {
        setting->text = arena_strdup(arena, text);
        return true;
    }
    if (spec->type == TYPE_PATH) {
        setting->path = path_join(arena, base, text);
        return true;
    }

    const int position = find_choice(spec->argument, text);
    if (position < 0)
        return invalid(err, "\"" NAME_FORMAT "\" is not one of %s", text, spec->argument);
    setting->number = position;
    return true;
}

const char *setting_text(struct arena *arena, enum option_id id, const struct setting *setting)
{
    const struct option_spec *spec = &option_specs[id];
    const char *choice = spec->argument;

    if (spec->type == TYPE_SWITCH)
        return setting->number ? "true" : "false";
    if (spec->type == TYPE_NUMBER)
        return arena_printf(arena, "%d", setting->number);
    if (spec->type != TYPE_CHOICE)
        return setting->path ? setting->path : setting->text ? setting->text : "(none)";
    for (int position = 0; position < setting->number; position++)
        choice += strcspn(choice, "|") + 1;
    return arena_text(arena, span_of(choice, strcspn(choice, "|")));
}
