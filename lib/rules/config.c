#include "rules/config.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "rules/trust.h"

#define CONFIG_NAME "cubinshim.yaml"
#define SYSTEM_CONFIG_DIRECTORY "/etc/cubinshim"

struct environment environment_read(struct arena *arena, char *(*lookup)(const char *), const char *working_directory)
{
    struct environment environment = {.working_directory = arena_strdup(arena, working_directory)};
    const char *xdg = lookup("XDG_CONFIG_HOME"), *home = lookup("HOME");

    for (int id = 0; id < OPTIONS; id++) {
        const char *value = lookup(option_specs[id].variable);

        environment.variables[id] = value && value[0] ? arena_strdup(arena, value) : NULL;
    }
    if (xdg && xdg[0] == '/')
        environment.user_config_directory = path_join(arena, xdg, "cubinshim");
    else if (home && home[0] == '/')
        environment.user_config_directory = path_join(arena, home, ".config/cubinshim");
    return environment;
}

bool config_is_stale(const struct config *config)
{
    for (size_t i = 0; i < config->sources.count; i++)
        if (source_file_changed(&config->sources.items[i]))
            return true;
    return false;
}

static bool parse_templates(struct arena *arena, struct config *config, const struct yaml_file *file,
                            const yaml_node_t *node)
{
    yaml_node_list items = {0};

    if (!yaml_items(file, node, &items))
        return false;
    for (size_t i = 0; i < items.count; i++) {
        struct template template;

        if (!template_parse(arena, file, items.items[i], path_directory(arena, config->path), &template))
            return false;
        if (!template.replacement)
            return yaml_invalid(file, items.items[i], "the template has no `replacement`");
        LIST_PUSH(arena, config->templates, template);
    }
    for (size_t i = 0; i < config->templates.count; i++) {
        const struct template *template = &config->templates.items[i];
        void **list = table_slot(arena, &config->templates_by_file, span_of_text(template->replacement));

        if (!*list)
            *list = ARENA_NEW(arena, template_list, 1);
        LIST_PUSH(arena, *(template_list *)*list, template);
    }
    return true;
}

bool config_parse(struct arena *arena, struct config *config, struct span text, struct error *err)
{
    struct yaml_file file = {.arena = arena_child(arena), .name = config->path, .err = err};
    const char *keys[OPTIONS + 1] = {[OPTIONS] = "templates"};
    const yaml_node_t *values[OPTIONS + 1] = {0};

    for (int id = 0; id < OPTIONS; id++)
        keys[id] = option_specs[id].key;
    if (!yaml_file_parse(&file, text) || (file.root && !yaml_fields(&file, file.root, keys, COUNT_OF(keys), values)))
        return false;
    for (enum option_id id = 0; id < OPTIONS; id++) {
        struct error cause;

        if (!values[id] || yaml_is_empty(values[id]))
            continue;

        const char *value = yaml_text(&file, values[id], keys[id]);
        if (!value)
            return false;
        if (!option_parse(arena, id, value, path_directory(arena, config->path), &config->settings.of[id], &cause))
            return yaml_invalid(&file, values[id], "%s: %s", keys[id], cause.text);
    }
    if (values[OPTIONS] && !yaml_is_empty(values[OPTIONS]) && !parse_templates(arena, config, &file, values[OPTIONS]))
        return false;
    arena_release(file.arena);
    return true;
}

struct loader {
    struct arena *arena;
    const struct environment *environment;
    const struct config *earlier; /* or NULL */
    bool awaits_missing;
    struct config *config;
};

static const struct source_file *earlier_source(const struct loader *l, const char *path)
{
    for (size_t i = 0; l->earlier && i < l->earlier->sources.count; i++)
        if (text_equal(l->earlier->sources.items[i].path, path))
            return &l->earlier->sources.items[i];
    return NULL;
}

/* Whether a file of the earlier configuration has vanished so recently that an editor may be about to put it back. */
static bool has_just_gone(const struct loader *l, const struct source_reading *reading)
{
    if (!l->awaits_missing || !reading->earlier || !reading->earlier->exists)
        return false;

    const struct source_file directory = source_file_look(path_directory(l->arena, reading->path));
    return !directory.exists || source_file_is_newer(&directory, LONGEST_WAIT_FOR_MISSING_NS);
}

static bool read_source(const struct loader *l, struct source_reading *reading, struct error *err)
{
    reading->earlier = earlier_source(l, reading->path);
    if (source_read(l->arena, reading, err))
        return true;
    /* If it is back by now, it is too new to be settled. */
    if (!reading->delay && (!reading->source.exists || reading->source.unsettled) && has_just_gone(l, reading))
        reading->delay = DELAY_MISSING;
    return false;
}

static void add_source(const struct loader *l, const struct source_reading *reading)
{
    LIST_PUSH(l->arena, l->config->sources, reading->source);
    l->config->delay = reading->delay;
}

/* template_load_reference() reads the file itself, so only its status and its writers matter here. */
static bool is_never_wanted(struct span start)
{
    (void)start;
    return false;
}

static bool load_reference(const struct loader *l, struct template *template, struct error *err)
{
    struct source_reading reading = {template->pin.path, .limit = LIMIT_IMAGE_BYTES, .is_wanted = is_never_wanted};
    bool ok = read_source(l, &reading, err);

    if (ok) {
        ok = template_load_reference(l->arena, template, err);
        if (source_file_changed(&reading.source) || (!ok && reading.may_be_growing))
            ok = source_await(&reading, DELAY_QUIET, err);
        else if (!ok && err->passing)
            reading.delay = DELAY_ERROR;
    }
    add_source(l, &reading);
    l->config->hash = hash_more(l->config->hash, span_of(&reading.source.status.st_ctim, sizeof(struct timespec)));
    return ok;
}

static bool parse_file(struct arena *arena, struct config *config, struct span text, struct error *err)
{
    struct error ignored;

    config->hash = hash_bytes(text);
    if (config_parse(arena, config, text, err))
        return true;

    /* A broken file sets nothing, except that one which asks to be strict must still stop the program. */
    const char *strict = yaml_file_salvage(arena, text, option_specs[OPTION_STRICT].key);
    const int parsed_strict = config->settings.of[OPTION_STRICT].number;
    config->settings = settings_default();
    config->settings.of[OPTION_STRICT].number = parsed_strict;
    if (strict)
        switch_parse(strict, &config->settings.of[OPTION_STRICT].number, &ignored);
    return false;
}

static bool load_file(const struct loader *l, const char *path, struct error *err)
{
    struct source_reading reading = {path, .limit = LIMIT_CONFIG_BYTES};
    /* Unlike a cubin, the first half of a configuration can pass for a whole one. */
    const bool ok = read_source(l, &reading, err) &&
                    (!reading.may_be_growing || source_await(&reading, DELAY_QUIET, err)) &&
                    source_is_trusted(l->arena, &reading, err);

    l->config->path = path;
    add_source(l, &reading);
    return ok && parse_file(l->arena, l->config, reading.bytes, err);
}

static bool load_first_file(const struct loader *l, struct error *err)
{
    const struct environment *environment = l->environment;
    const char *named = environment->variables[OPTION_CONFIG], *dir = environment->variables[OPTION_DIR];
    const char *directories[] = {dir ? path_join(l->arena, environment->working_directory, dir) : NULL,
                                 environment->user_config_directory, SYSTEM_CONFIG_DIRECTORY};

    if (named)
        return load_file(l, path_join(l->arena, environment->working_directory, named), err);
    for (size_t i = 0; i < COUNT_OF(directories); i++) {
        if (!directories[i])
            continue;

        const char *path = path_join(l->arena, directories[i], CONFIG_NAME);
        const struct source_reading place = {path, earlier_source(l, path), .source = source_file_look(path)};
        if (place.source.exists || place.source.passing_errno || has_just_gone(l, &place))
            return load_file(l, path, err);
        add_source(l, &place);
    }
    return true;
}

static struct config *load_settings(struct loader *l)
{
    const struct environment *environment = l->environment;
    struct arena *arena = l->arena;
    struct config *config = l->config = ARENA_NEW(arena, struct config, 1);
    struct setting *settings = config->settings.of;
    struct error err;

    config->settings = settings_default();
    if (!load_first_file(l, &err))
        config->problem = arena_strdup(arena, err.text);
    for (enum option_id id = 0; id < OPTIONS; id++)
        if (environment->variables[id] &&
            !option_parse(arena, id, environment->variables[id], environment->working_directory, &settings[id], &err))
            config->problem = arena_printf(arena, "%s: %s", option_specs[id].variable, err.text);
    settings[OPTION_CONFIG].path = config->path;
    settings[OPTION_LIVE].number |= settings[OPTION_AB].number;
    if (settings[OPTION_RECORD_KERNELS].text && !settings[OPTION_RECORD].path && !config->problem)
        config->problem = "`record_kernels` needs a directory for the records; set `record`";
    if (settings[OPTION_PASSES].path && !settings[OPTION_AB].number && !config->problem)
        config->problem = "`passes` holds back candidates only under `ab`; set that too";
    if (config->templates.count && !settings[OPTION_DIR].path && !config->problem)
        config->problem = arena_printf(arena, "%s:%zu: templates need a directory of replacements; set `dir`",
                                       config->path, config->templates.items[0].line);
    return config;
}

struct config *config_load(struct arena *arena, const struct environment *environment)
{
    const int64_t deadline = clock_ns(CLOCK_MONOTONIC) + LONGEST_WAIT_FOR_WRITER_NS;

    for (;; source_pause()) {
        struct loader l = {.arena = arena_child(arena), .environment = environment};
        struct config *config = load_settings(&l);

        /* A writer that has long been idle is not waited for, or each new try would cost the whole wait. */
        if (config->delay == DELAY_NONE || config->delay == DELAY_ERROR || clock_ns(CLOCK_MONOTONIC) > deadline ||
            !source_file_is_newer(&config->sources.items[config->sources.count - 1], LONGEST_WAIT_FOR_WRITER_NS))
            return config;
        arena_release(l.arena);
    }
}

struct config *config_reload(struct arena *arena, const struct environment *environment, const struct config *earlier,
                             bool awaits_missing)
{
    struct loader l = {arena, environment, earlier, awaits_missing, NULL};
    struct config *config = load_settings(&l);
    struct error err;

    for (size_t i = 0; !config->problem && i < config->templates.count; i++) {
        struct template *template = &config->templates.items[i];

        if (template->pin.kind == PIN_REFERENCE && !load_reference(&l, template, &err))
            config->problem = arena_printf(arena, "%s:%zu: %s", config->path, template->line, err.text);
    }
    if (config->problem)
        config->hash = hash_more(config->hash, span_of_text(config->problem));
    return config;
}
