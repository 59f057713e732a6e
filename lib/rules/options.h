/* The settings. One table drives the variables, the configuration's keys, the flags of `run` and its help. */
#pragma once

#include "base/arena.h"

enum log_level { LOG_ERROR, LOG_WARN, LOG_INFO, LOG_DEBUG };
enum fix_smem { FIX_AUTO, FIX_ALWAYS, FIX_NEVER };

enum option_id {
    OPTION_CONFIG,
    OPTION_DIR,
    OPTION_FIX_SMEM,
    OPTION_STRICT,
    OPTION_DUMP,
    OPTION_DUMP_ALL,
    OPTION_REPORT,
    OPTION_LIVE,
    OPTION_AB,
    OPTION_PROFILE,
    OPTION_FULL_NAMES,
    OPTION_RECORD,
    OPTION_RECORD_KERNELS,
    OPTION_RECORD_MIB,
    OPTION_RECORD_SECONDS,
    OPTION_PASSES,
    OPTION_LOG,
    OPTION_LOG_FILE,
    OPTIONS,
};

enum option_type { TYPE_PATH, TYPE_SWITCH, TYPE_CHOICE, TYPE_TEXT, TYPE_NUMBER };

struct option_spec {
    const char *variable;
    const char *key; /* NULL if the configuration cannot set it */
    const char *flag;
    enum option_type type;
    const char *argument; /* for the help; the choices, between bars */
    int fallback;
    const char *help;
};

extern const struct option_spec option_specs[OPTIONS];

struct setting {
    const char *path; /* NULL if unset */
    const char *text; /* likewise */
    int number;       /* also a switch, or the position of a choice */
};

struct settings {
    struct setting of[OPTIONS];
};

struct settings settings_default(void);

/* A relative path is taken from `base`. */
bool option_parse(struct arena *arena, enum option_id id, const char *text, const char *base, struct setting *setting,
                  struct error *err);

/* Accepts true, yes, on and 1, and their opposites, in any case. */
bool switch_parse(const char *text, int *value, struct error *err);

const char *setting_text(struct arena *arena, enum option_id id, const struct setting *setting);
