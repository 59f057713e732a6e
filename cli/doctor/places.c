/* The places that hold many files: directories, wheels, and wherever the loader would look. */
#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"
#include "doctor/python.h"
#include "doctor/search.h"
#include "doctor/zip.h"

#include <fts.h>

/* Enough for the comments before PTX's first directive. */
#define TELLING_BYTES 8192u

static size_t environment_length(const char *path)
{
    static const char *const names[] = {"site-packages/", "dist-packages/"};

    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (strstr(path, names[i]))
            return (size_t)(strstr(path, names[i]) - path) + strlen(names[i]);
    return 0;
}

const char *enclosing_environment(struct arena *arena, const char *path)
{
    const char *real = path_resolve(arena, path);

    return real && environment_length(real) ? arena_text(arena, span_of(real, environment_length(real))) : NULL;
}

/* In an environment each package stands alone. */
static const char *package_of(struct arena *arena, const char *path, const char *root)
{
    const size_t start = environment_length(path), end = start + strcspn(path + start, "/");

    return start && end > strlen(root) ? arena_text(arena, span_of(path, end)) : root;
}

static void search_member(struct search *search, struct arena *scratch, const struct zip_member *member,
                          struct found_file file)
{
    struct error err;

    const bool started = zip_unpack(scratch, member, TELLING_BYTES, &file.bytes, &err);
    if (started && !search_wants(file.name, file.bytes))
        search->other_kinds += !text_ends_with_any_case(file.name, "/");
    else if (!started || !zip_unpack(scratch, member, SIZE_MAX, &file.bytes, &err))
        search_skip(search, file.name, err.text);
    else if (!search_file(search, scratch, &file, &err))
        search_skip(search, NULL, err.text);
}

static bool requires_cuda(struct arena *arena, const struct zip_member *member)
{
    struct error unreadable;
    struct span bytes;

    if (!text_ends_with_any_case(member->name, ".dist-info/METADATA") ||
        !zip_unpack(arena, member, LIMIT_CONFIG_BYTES, &bytes, &unreadable))
        return false;

    const char *text = arena_text(arena, bytes);
    return strstr(text, "\nRequires-Dist: nvidia-cuda-runtime") || strstr(text, "\nRequires-Dist: cuda-toolkit");
}

static bool search_wheel(struct search *search, struct arena *arena, const struct found_file *wheel, struct error *err)
{
    struct arena *scratch = arena_child(arena);
    zip_member_list members = {0};
    struct table by_name = {0};

    if (!zip_list(arena, wheel->bytes, &members, err)) {
        if (wheel->is_operand)
            return failed_in(err, "%s", wheel->name);
        search_report_damage(search, scratch, wheel, "it is not a whole zip archive");
        return true;
    }
    for (size_t i = 0; i < members.count; i++) {
        if (!wheel->is_operand)
            members.items[i].name = arena_printf(arena, "%s/%s", wheel->name, members.items[i].name);
        *table_slot(arena, &by_name, span_of_text(members.items[i].name)) = &members.items[i];
    }
    for (size_t i = 0; i < members.count; i++) {
        search->needs.wheel_brings_cuda |= requires_cuda(scratch, &members.items[i]);
        search_member(search, scratch, &members.items[i],
                      (struct found_file){members.items[i].name, .package = wheel->name, .archive = &by_name});
        arena_release(scratch);
        show_progress(progress_label(scratch, "searching the wheel"), i + 1, members.count);
    }
    return true;
}

bool search_file_on_disk(struct search *search, struct arena *scratch, const struct found_file *file, struct error *err)
{
    const bool is_wheel = file->is_operand ? is_zip(file->bytes) : text_ends_with_any_case(file->name, ".whl");

    return (is_wheel ? search_wheel : search_file)(search, scratch, file, err);
}

static void search_path(struct search *search, struct arena *scratch, struct found_file file)
{
    struct error err;

    if (!input_map_file(scratch, file.name, &file.bytes, &err) || !search_file_on_disk(search, scratch, &file, &err))
        search_skip(search, NULL, err.text);
    arena_release(scratch);
}

static int compare_names(const FTSENT **a, const FTSENT **b)
{
    return strcmp((*a)->fts_name, (*b)->fts_name);
}

static bool leads_out(struct arena *arena, const char *link, const char *root)
{
    const char *target = path_resolve(arena, link), *real_root = path_resolve(arena, root);

    return !target || !real_root ||
           !text_starts_with(arena_printf(arena, "%s/", target), arena_printf(arena, "%s/", real_root));
}

struct listed_file {
    const char *path;
    struct stat status;
};

typedef LIST(struct listed_file) listed_file_list;

/* Links to files are followed. A link to a directory elsewhere could lead to the whole machine. */
static void consider(struct search *search, struct arena *arena, const FTSENT *entry, const char *root,
                     listed_file_list *files)
{
    struct stat status;

    if (entry->fts_info == FTS_D || entry->fts_info == FTS_DP)
        return;
    if (entry->fts_info == FTS_DNR || entry->fts_info == FTS_ERR || stat(entry->fts_path, &status) != 0) {
        search_skip(search, entry->fts_path, strerror(entry->fts_errno ? entry->fts_errno : errno));
    } else if (S_ISDIR(status.st_mode)) {
        if (leads_out(arena, entry->fts_path, root))
            search_skip(search, entry->fts_path, "it is a link to a directory elsewhere");
    } else if (S_ISREG(status.st_mode)) {
        needs_note_file(&search->needs, entry->fts_path);
        LIST_PUSH(arena, *files, (struct listed_file){arena_strdup(arena, entry->fts_path), status});
    }
}

/*
 * One name for each file. A name with an ending goes first, since stores such as Hugging Face's keep the bytes under a
 * hash and link to them. Each name of a cubin counts, since Triton's metadata lies beside it.
 */
static text_list choose_names(struct search *search, struct arena *arena, listed_file_list files)
{
    bool *chosen = ARENA_NEW(arena, bool, files.count);
    text_list paths = {0};

    for (size_t i = 0; i < files.count; i++)
        if (strchr(path_base_name(files.items[i].path), '.'))
            chosen[i] = search_first_visit(search, &files.items[i].status) ||
                        text_ends_with_any_case(files.items[i].path, ".cubin");
    for (size_t i = 0; i < files.count; i++)
        if (chosen[i] || search_first_visit(search, &files.items[i].status))
            LIST_PUSH(arena, paths, files.items[i].path);
    return paths;
}

/* A source tree that an environment points to may hold other environments, which that one does not import from. */
static bool is_entered(struct search *search, struct arena *arena, const FTSENT *directory, bool is_imported)
{
    if (!search_first_visit(search, directory->fts_statp))
        return false;
    if (!is_imported || !is_virtual_environment(arena, directory->fts_path))
        return true;
    search_skip(search, directory->fts_path, "it is another Python environment");
    return false;
}

static void follow_path_file(struct search *search, const char *path, text_list *imported)
{
    struct arena *arena = search->survey.e->arena;
    const struct python_places places = python_read_path_file(arena, path);

    for (size_t i = 0; i < places.directories.count; i++)
        LIST_PUSH(arena, *imported, places.directories.items[i]);
    if (places.runs_code)
        search_skip(search, path, "what its code makes importable, such as an editable install; name that too");
}

/* Adds to `imported` the places that its .pth files lead to. */
static void search_tree(struct search *search, const char *path, bool is_imported, text_list *imported)
{
    struct arena *arena = arena_child(search->survey.e->arena), *scratch = arena_child(arena);
    char *roots[] = {arena_strdup(arena, path), NULL};
    FTS *tree = fts_open(roots, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, compare_names);
    listed_file_list files = {0};

    if (!tree) {
        search_skip(search, path, strerror(errno));
        return;
    }
    for (FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info == FTS_D && !is_entered(search, arena, entry, is_imported))
            fts_set(tree, entry, FTS_SKIP);
        else
            consider(search, arena, entry, path, &files);
    fts_close(tree);

    const text_list paths = choose_names(search, arena, files);
    for (size_t i = 0; i < paths.count; i++) {
        if (is_path_file(scratch, paths.items[i]))
            follow_path_file(search, paths.items[i], imported);
        search_path(search, scratch,
                    (struct found_file){paths.items[i], .package = package_of(scratch, paths.items[i], path)});
        show_progress(progress_label(scratch, "searching"), i + 1, paths.count);
    }
    arena_release(arena);
}

void search_imported(struct search *search, text_list places)
{
    struct stat status;

    for (size_t i = 0; i < places.count; i++) {
        search->needs.of_python = true;
        if (stat(places.items[i], &status) == 0 && S_ISDIR(status.st_mode))
            search_tree(search, places.items[i], true, &places);
        else
            search_skip(search, places.items[i], "Python is told to import from it, but it is not a directory");
    }
}

void search_directory(struct search *search, const char *path)
{
    text_list imported = python_places_of_environment(search->survey.e->arena, path);

    search_tree(search, path, false, &imported);
    search_imported(search, imported);
}

void search_needed(struct search *search)
{
    struct arena *scratch = arena_child(search->survey.e->arena);
    const struct needer *needer;
    struct stat status;

    for (const char *path; (path = needs_next(&search->needs, &needer));) {
        if (stat(path, &status) != 0 || !search_first_visit(search, &status))
            continue;
        search->followed++;
        search_path(search, scratch, (struct found_file){path, .package = path, .needer = needer});
    }
}
