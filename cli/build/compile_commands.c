#include "build/compile_commands.h"

#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/table.h"
#include "base/text.h"
#include "rules/trust.h"

#include <unistd.h>
#include <wordexp.h>

#define FILE_NAME "compile_commands.json"

struct database {
    struct arena *arena;
    const char *path;
    json_object *entries;
};

static bool open_database(struct database *database, struct error *err)
{
    struct stat status;
    struct span text;

    /* It names programs that we run. */
    if (!file_read(database->arena, database->path, LIMIT_COMPILE_COMMANDS_BYTES, &text, &status, err) ||
        !file_is_trusted(database->arena, database->path, &status, err))
        return false;
    database->entries = json_parse_array(database->arena, text_without_byte_order_mark(text)).value;
    return database->entries || invalid(err, "%s: not a JSON array of compile commands", database->path);
}

static const char *entry_directory(const struct database *database, json_object *entry)
{
    const char *directory = json_get_text(entry, "directory");

    return path_join(database->arena, path_directory(database->arena, database->path), directory ? directory : ".");
}

static const char *resolve_in(const struct database *database, json_object *entry, const char *path)
{
    return path_resolve(database->arena, path_join(database->arena, entry_directory(database, entry), path));
}

/* As a shell would, but no command is run. Empty if it is more than one simple command. */
static text_list split_command_line(struct arena *arena, const char *text)
{
    text_list words = {0};
    wordexp_t split;

    if (wordexp(text, &split, WRDE_NOCMD) != 0)
        return words;
    for (size_t i = 0; i < split.we_wordc; i++)
        LIST_PUSH(arena, words, arena_strdup(arena, split.we_wordv[i]));
    wordfree(&split);
    return words;
}

/* From the compiler on, which leaves out ccache and its like. Empty if that is not nvcc. */
static text_list nvcc_command(struct arena *arena, json_object *entry)
{
    json_object *arguments = json_get(entry, "arguments");
    const char *command = json_get_text(entry, "command");
    text_list words = command && !json_length(arguments) ? split_command_line(arena, command) : (text_list){0};

    for (size_t i = 0; i < json_length(arguments); i++)
        if (json_object_is_type(json_object_array_get_idx(arguments, i), json_type_string))
            LIST_PUSH(arena, words, json_object_get_string(json_object_array_get_idx(arguments, i)));
    for (size_t i = 0; i < words.count && words.items[i][0] != '-'; i++)
        if (text_starts_with(path_base_name(words.items[i]), "nvcc"))
            return (text_list){words.items + i, words.count - i, words.count - i};
    return (text_list){0};
}

typedef LIST(size_t) index_list;

/* With `by_name`, a copy in another directory finds the only entry of its name. */
static index_list find_entries(const struct database *database, const char *source, bool by_name)
{
    const char *wanted = path_resolve(database->arena, source);
    index_list exact = {0}, namesakes = {0};

    for (size_t i = 0; wanted && i < json_length(database->entries); i++) {
        json_object *entry = json_object_array_get_idx(database->entries, i);
        const char *file = json_get_text(entry, "file");

        if (!file ||
            (!text_equal(path_base_name(file), path_base_name(wanted)) &&
             !text_equal(path_base_name(file), path_base_name(source))) ||
            !nvcc_command(database->arena, entry).count)
            continue;

        const char *listed = resolve_in(database, entry, file);
        index_list *list = listed && text_equal(listed, wanted) ? &exact : &namesakes;
        LIST_PUSH(database->arena, *list, i);
    }
    return by_name && !exact.count && namesakes.count == 1 ? namesakes : exact;
}

static bool take_entry(const struct database *database, json_object *entry, struct compiler_flags *flags,
                       struct error *err)
{
    struct arena *arena = database->arena;
    const text_list command = nvcc_command(arena, entry);
    const char *file = json_get_text(entry, "file");
    text_list words = {0};

    if (!(flags->directory = path_resolve(arena, entry_directory(database, entry))))
        return invalid(err, "%s: the directory of its command, %s: %m", database->path,
                       entry_directory(database, entry));
    flags->nvcc = strchr(command.items[0], '/') ? path_join(arena, flags->directory, command.items[0]) : NULL;
    flags->spelled_source = file;
    for (size_t i = 1; i < command.count; i++) {
        const char *word = command.items[i];

        if (word[0] != '-' && text_equal(path_base_name(word), path_base_name(file)))
            flags->spelled_source = word;
        else
            LIST_PUSH(arena, words, word);
    }
    return compiler_flags_add(arena, flags, &words, flags->directory, err) || failed_in(err, "%s", database->path);
}

static bool repeats_flags(const struct compiler_flags *a, const struct compiler_flags *b)
{
    bool same = a->words.count == b->words.count && a->debug == b->debug && text_equal(a->directory, b->directory);

    for (size_t i = 0; same && i < a->words.count; i++)
        same = text_equal(a->words.items[i], b->words.items[i]);
    return same;
}

static bool add_commands(const struct database *database, const text_list *sources, bool by_name,
                         project_command_list *commands, struct error *err)
{
    index_list entries = {0};

    for (size_t i = 0; !entries.count && i < sources->count; i++)
        entries = find_entries(database, sources->items[i], by_name);
    for (size_t i = 0; i < entries.count; i++) {
        struct project_command command = {
            database->path,
            .description = arena_printf(database->arena, "command %zu of %s", entries.items[i] + 1, database->path)};
        bool repeats = false;

        if (!take_entry(database, json_object_array_get_idx(database->entries, entries.items[i]), &command.flags, err))
            return false;
        for (size_t k = 0; k < commands->count; k++)
            repeats |= repeats_flags(&commands->items[k].flags, &command.flags);
        if (!repeats)
            LIST_PUSH(database->arena, *commands, command);
    }
    return true;
}

static void add_candidate(struct arena *arena, const char *directory, struct table *seen, text_list *paths)
{
    const char *path = path_resolve(arena, path_join(arena, directory, FILE_NAME));

    if (path && table_add(arena, seen, span_of_text(path)))
        LIST_PUSH(arena, *paths, path_join(arena, directory, FILE_NAME));
}

/* In the directory, in its build directories, and so on upwards. */
static void add_candidates(struct arena *arena, const char *start, struct table *seen, text_list *paths)
{
    for (const char *directory = path_resolve(arena, start); directory;
         directory = text_equal(directory, "/") ? NULL : path_resolve(arena, path_join(arena, directory, ".."))) {
        text_list names = {0};
        struct error unlisted;

        add_candidate(arena, directory, seen, paths);
        file_list_directory(arena, directory, &names, &unlisted);
        for (size_t i = 0; i < names.count; i++)
            if (strstr(names.items[i], "build"))
                add_candidate(arena, path_join(arena, directory, names.items[i]), seen, paths);
    }
}

/* One that a deleted build directory has left behind must not stop the build. */
static void read_all_near(struct arena *arena, const text_list *sources, project_command_list *commands)
{
    struct table seen = {0};
    text_list paths = {0};
    struct error err;

    for (size_t i = 0; i < sources->count; i++)
        add_candidates(arena, path_directory(arena, sources->items[i]), &seen, &paths);
    add_candidates(arena, ".", &seen, &paths);
    for (size_t i = 0; i < paths.count; i++) {
        struct database database = {arena, .path = paths.items[i]};

        if (!open_database(&database, &err) || !add_commands(&database, sources, false, commands, &err))
            print_message("left out: %s", err.text);
    }
}

bool compile_commands_read(struct arena *arena, const char *path, const text_list *sources,
                           project_command_list *commands, struct error *err)
{
    struct stat status;

    if (!path) {
        read_all_near(arena, sources, commands);
        return true;
    }

    struct database database = {
        arena, .path = stat(path, &status) == 0 && S_ISDIR(status.st_mode) ? path_join(arena, path, FILE_NAME) : path};
    return open_database(&database, err) && add_commands(&database, sources, true, commands, err) &&
           (commands->count ||
            invalid(err,
                    "%s has no nvcc command for %s; it is looked up by the path of --original, or else of the source",
                    database.path, sources->items[0]));
}
