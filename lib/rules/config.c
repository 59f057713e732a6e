#include "rules/config.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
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

struct source_file source_file_look(const char *path)
{
    struct source_file source = {.path = path};

    source.exists = stat(path, &source.status) == 0;
    return source;
}

bool source_file_changed(const struct source_file *source)
{
    const struct source_file now = source_file_look(source->path);

    return now.exists != source->exists || (now.exists && !file_status_equal(&now.status, &source->status));
}

static bool add_source(struct arena *arena, struct config *config, const char *path)
{
    LIST_PUSH(arena, config->sources, source_file_look(path));
    return config->sources.items[config->sources.count - 1].exists;
}

bool config_is_stale(const struct config *config)
{
    for (size_t i = 0; i < config->sources.count; i++)
        if (source_file_changed(&config->sources.items[i]))
            return true;
    return false;
}

static const char *find_file(struct arena *arena, struct config *config, const struct environment *environment)
{
    const char *named = environment->variables[OPTION_CONFIG], *dir = environment->variables[OPTION_DIR];
    const char *directories[] = {dir ? path_join(arena, environment->working_directory, dir) : NULL,
                                 environment->user_config_directory, SYSTEM_CONFIG_DIRECTORY};

    if (named) {
        add_source(arena, config, path_join(arena, environment->working_directory, named));
        return config->sources.items[0].path;
    }
    for (size_t i = 0; i < COUNT_OF(directories); i++)
        if (directories[i] && add_source(arena, config, path_join(arena, directories[i], CONFIG_NAME)))
            return config->sources.items[config->sources.count - 1].path;
    return NULL;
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

void config_load_references(struct arena *arena, struct config *config)
{
    struct error err;

    for (size_t i = 0; !config->problem && i < config->templates.count; i++) {
        struct template *template = &config->templates.items[i];

        if (template->pin.kind != PIN_REFERENCE)
            continue;
        add_source(arena, config, template->pin.path);
        config->hash = hash_more(config->hash, span_of(&config->sources.items[config->sources.count - 1].status.st_ctim,
                                                       sizeof(struct timespec)));
        if (!template_load_reference(arena, template, &err))
            config->problem = arena_printf(arena, "%s:%zu: %s", config->path, template->line, err.text);
    }
}

static bool load_file(struct arena *arena, struct config *config, struct error *err)
{
    struct stat status;
    struct span text;
    struct error ignored;

    if (!file_read(arena, config->path, LIMIT_CONFIG_BYTES, &text, &status, err) ||
        !file_is_trusted(arena, config->path, &status, err))
        return false;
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

struct config *config_load(struct arena *arena, const struct environment *environment)
{
    struct config *config = ARENA_NEW(arena, struct config, 1);
    struct setting *settings = config->settings.of;
    struct error err;

    config->settings = settings_default();
    config->path = find_file(arena, config, environment);
    if (config->path && !load_file(arena, config, &err))
        config->problem = arena_strdup(arena, err.text);
    for (enum option_id id = 0; id < OPTIONS; id++)
        if (environment->variables[id] &&
            !option_parse(arena, id, environment->variables[id], environment->working_directory, &settings[id], &err))
            config->problem = arena_printf(arena, "%s: %s", option_specs[id].variable, err.text);
    settings[OPTION_CONFIG].path = config->path;
    settings[OPTION_LIVE].number |= settings[OPTION_AB].number;
    if (config->templates.count && !settings[OPTION_DIR].path && !config->problem)
        config->problem = arena_printf(arena, "%s:%zu: templates need a directory of replacements; set `dir`",
                                       config->path, config->templates.items[0].line);
    return config;
}
