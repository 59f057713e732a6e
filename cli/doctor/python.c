#include "doctor/python.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "rules/template.h"

#include <glob.h>
#include <stdlib.h>
#include <unistd.h>

#define VENV_FILE "pyvenv.cfg"
#define ANY_VERSION "python3*"
#define EDITABLE_IMPORT "import __editable__"

bool is_python_name(const char *program)
{
    return text_starts_with(path_base_name(program), "python");
}

bool is_virtual_environment(struct arena *arena, const char *directory)
{
    return access(path_join(arena, directory, VENV_FILE), F_OK) == 0;
}

/* None if it cannot be read. */
static text_list lines_of(struct arena *arena, const char *path)
{
    struct error unreadable;
    struct span text;

    if (!file_read(arena, path, LIMIT_CONFIG_BYTES, &text, NULL, &unreadable))
        return (text_list){0};
    return text_split(arena, (const char *)text_without_byte_order_mark(text).data, "\r\n");
}

/* "" if it is not set. */
static const char *venv_setting(struct arena *arena, const char *directory, const char *key)
{
    const text_list lines = lines_of(arena, path_join(arena, directory, VENV_FILE));

    for (size_t i = 0; i < lines.count; i++) {
        const char *line = lines.items[i];

        if (text_starts_with(line, key) && strcspn(line, " =") == strlen(key))
            return line + strlen(key) + strspn(line + strlen(key), " =");
    }
    return "";
}

/* A pattern for the directory's name: "python3.12" for a version that starts with 3.12, and "python3.13t" too. */
static const char *version_pattern(struct arena *arena, const char *version)
{
    return text_starts_with(version, "3.") && is_digit(version[2])
               ? arena_printf(arena, "python3.%lu*", strtoul(version + 2, NULL, 10))
               : ANY_VERSION;
}

/* Under any name: lib64 is often a link to lib. */
static bool is_among(const char *path, const text_list *places)
{
    for (size_t i = 0; i < places->count; i++)
        if (paths_are_one_file(path, places->items[i]))
            return true;
    return false;
}

static void add_matches(struct arena *arena, const char *prefix, const char *pattern, text_list *places)
{
    glob_t found = {0};

    glob(arena_printf(arena, "%s/%s", glob_for_name(arena, prefix), pattern), 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++)
        if (!is_among(found.gl_pathv[i], places))
            LIST_PUSH(arena, *places, arena_strdup(arena, found.gl_pathv[i]));
    globfree(&found);
}

/* Under /usr, Debian and Fedora have pip install into `local`, and Debian keeps its own packages under no version. */
static void add_sites(struct arena *arena, const char *prefix, const char *version, text_list *places)
{
    static const char *const libraries[] = {"lib", "lib64", "local/lib", "local/lib64"};

    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        add_matches(arena, prefix, arena_printf(arena, "%s/%s/*-packages", libraries[i], version), places);
    add_matches(arena, prefix, "lib/python3/dist-packages", places);
}

static const char *variable(const char *name)
{
    const char *value = getenv(name);

    return value && value[0] ? value : NULL;
}

static void add_user_sites(struct arena *arena, const char *version, text_list *places)
{
    const char *base = variable("PYTHONUSERBASE"), *home = variable("HOME");

    if (!base && home)
        base = path_join(arena, home, ".local");
    if (base && !variable("PYTHONNOUSERSITE"))
        add_matches(arena, base, arena_printf(arena, "lib/%s/site-packages", version), places);
}

static const char *prefix_above(struct arena *arena, const char *bin)
{
    const char *above = path_join(arena, bin, ".."), *real = path_resolve(arena, above);

    return real ? real : above;
}

text_list python_places_of_environment(struct arena *arena, const char *directory)
{
    const char *home = venv_setting(arena, directory, "home"), *number = venv_setting(arena, directory, "version");
    const char *version = version_pattern(arena, number[0] ? number : venv_setting(arena, directory, "version_info"));
    text_list places = {0};

    if (home[0] && strcasecmp(venv_setting(arena, directory, "include-system-site-packages"), "true") == 0) {
        add_user_sites(arena, version, &places);
        add_sites(arena, prefix_above(arena, home), version, &places);
    }
    return places;
}

text_list python_places_of_interpreter(struct arena *arena, const char *program)
{
    const char *prefix = prefix_above(arena, path_directory(arena, program)), *real = path_resolve(arena, program);
    text_list places = text_split(arena, variable("PYTHONPATH") ? variable("PYTHONPATH") : "", ":");

    if (is_virtual_environment(arena, prefix)) {
        const text_list outside = python_places_of_environment(arena, prefix);

        add_sites(arena, prefix, ANY_VERSION, &places);
        for (size_t i = 0; i < outside.count; i++)
            LIST_PUSH(arena, places, outside.items[i]);
    } else if (real) {
        const char *version = version_pattern(arena, path_base_name(real) + strcspn(path_base_name(real), "3"));

        add_user_sites(arena, version, &places);
        add_sites(arena, prefix_above(arena, path_directory(arena, real)), version, &places);
    }
    return places;
}

bool is_path_file(struct arena *arena, const char *path)
{
    const char *site = text_ends_with_any_case(path, ".pth") ? path_resolve(arena, path_directory(arena, path)) : NULL;

    return site && text_ends_with_any_case(site, "-packages");
}

/* setuptools writes a module with the line: MAPPING = {'package': '/its/directory', ...}. False if it has none. */
static bool read_editable_finder(struct arena *arena, const char *site, const char *import, text_list *directories)
{
    const char *name = import + strlen("import ");
    const text_list lines = lines_of(arena, arena_printf(arena, "%s/%.*s.py", site, (int)strcspn(name, "; "), name));
    const size_t before = directories->count;

    for (size_t i = 0; i < lines.count; i++) {
        const text_list parts =
            text_starts_with(lines.items[i], "MAPPING") ? text_split(arena, lines.items[i], "'") : (text_list){0};

        for (size_t j = 0; j < parts.count; j++)
            if (parts.items[j][0] == '/')
                LIST_PUSH(arena, *directories, parts.items[j]);
    }
    return directories->count > before;
}

struct python_places python_read_path_file(struct arena *arena, const char *path)
{
    const char *site = path_directory(arena, path), *name = path_base_name(path);
    const text_list lines = lines_of(arena, path);
    struct python_places places = {0};

    /* Nearly every environment has these, and they add no place. */
    if (text_equal(name, "distutils-precedence.pth") || text_equal(name, "_virtualenv.pth"))
        return places;
    for (size_t i = 0; i < lines.count; i++) {
        const char *line = lines.items[i];

        if (text_starts_with(line, EDITABLE_IMPORT))
            places.runs_code |= !read_editable_finder(arena, site, line, &places.directories);
        else if (text_starts_with(line, "import ") || text_starts_with(line, "import\t"))
            places.runs_code = true;
        else if (line[0] != '#' && line[strspn(line, " \t")])
            LIST_PUSH(arena, places.directories, path_join(arena, site, line));
    }
    return places;
}
