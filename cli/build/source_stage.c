#include "build/source_stage.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/tools.h"

#include <ctype.h>
#include <limits.h>
#include <unistd.h>

/*
 * An anonymous namespace is named after the file's first external definition. A file with none, as most of PyTorch's
 * are, gets the compiler's process id instead, and so other names and strings in each compile.
 */
#define LAST_DEFINITION "\n\nvoid cubinshim_names_the_file() {}\n"

/* nvcc hands its arguments to a shell. So it is given links with plain names, and the rest is in a response file. */
struct staging {
    struct source_stage *stage;
    struct buffer host_options;
    const char *tree;
    size_t links;
    struct error *err;
};

static void add_host_option(struct staging *s, const char *option)
{
    for (; *option; option++)
        buffer_printf(s->stage->arena, &s->host_options, "%s%c", isalnum((unsigned char)*option) ? "" : "\\", *option);
    buffer_printf(s->stage->arena, &s->host_options, "\n");
}

static char *with_only(struct arena *arena, const char *text, const char *punctuation)
{
    char *plain = arena_strdup(arena, text);

    for (char *c = plain; *c; c++)
        if (!isalnum((unsigned char)*c) && !strchr(punctuation, *c))
            *c = '_';
    return plain;
}

/* __FILE__ of what is found under `staged` starts with `spelled`. */
static void map_prefix(struct staging *s, const char *staged, const char *spelled)
{
    char *prefix = arena_strdup(s->stage->arena, spelled);

    for (char *sign; (sign = strchr(prefix, '='));)
        *sign = '_';
    add_host_option(s, arena_printf(s->stage->arena, "-fmacro-prefix-map=%s/=%s", staged, prefix));
}

static const char *link_to(struct staging *s, const char *directory, const char *spelled)
{
    const char *link = arena_printf(s->stage->arena, "%s/link%zu", s->stage->directory, s->links++);

    if (symlink(directory, link) != 0) {
        error_set(s->err, ERROR_INVALID, "%s: %m", link);
        return NULL;
    }
    map_prefix(s, link, spelled);
    return link;
}

/* So that an unedited header, which lies beside the original, includes the edited copy of its neighbour. */
static bool overlay_directories(struct staging *s)
{
    struct arena *arena = s->stage->arena;
    text_list names = {0};

    if (!file_list_directory(arena, s->stage->beside_original, &names, s->err))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        const char *copy = path_join(arena, s->stage->beside_source, names.items[i]),
                   *link = path_join(arena, s->tree, names.items[i]);
        struct stat status;
        const bool has_copy = stat(copy, &status) == 0 && S_ISREG(status.st_mode),
                   is_directory = !has_copy && access(copy, F_OK) == 0;

        /* A directory that both have is searched in both, through -iquote. */
        if (!is_directory && !text_equal(link, s->stage->input) &&
            symlink(has_copy ? copy : path_join(arena, s->stage->beside_original, names.items[i]), link) != 0)
            return invalid(s->err, "%s: %m", link);
    }
    return true;
}

/* A copy that keeps the file's name may keep its place in a tree, too. */
static void find_roots(const struct staging *s, const char *original)
{
    struct source_stage *stage = s->stage;
    const bool same_name = text_equal(path_base_name(stage->source), path_base_name(original));

    stage->copy_root = s->stage->beside_source;
    stage->original_root = s->stage->beside_original;
    while (same_name && text_equal(path_base_name(stage->copy_root), path_base_name(stage->original_root))) {
        stage->copy_root = path_directory(stage->arena, stage->copy_root);
        stage->original_root = path_directory(stage->arena, stage->original_root);
    }
}

/* NULL if the copy's tree has nothing in that place. */
static const char *copy_of(const struct source_stage *stage, const char *path)
{
    const size_t length = stage->original_root ? strlen(stage->original_root) : 0;

    if (!length || !path || !text_starts_with(path, stage->original_root) || (path[length] && path[length] != '/'))
        return NULL;
    return path_resolve(stage->arena, arena_printf(stage->arena, "%s%s", stage->copy_root, path + length));
}

/* The copy's tree comes first wherever a flag names a directory of the original's. */
static bool add_mirrored_directory(struct staging *s, const char *flag, const char *spelled, const char *directory)
{
    struct source_stage *stage = s->stage;
    const char *copy = copy_of(stage, directory);
    const char *link =
        copy ? link_to(s, copy,
                       arena_printf(stage->arena, "%s%s", spelled, text_ends_with_any_case(spelled, "/") ? "" : "/"))
             : NULL;

    if (link)
        ARGUMENTS(stage->arena, &stage->flags, flag, link);
    return link || !copy;
}

static bool add_users_flags(struct staging *s, const struct compiler_flags *flags)
{
    struct source_stage *stage = s->stage;
    struct arena *arena = stage->arena;

    for (size_t i = 0; i < flags->words.count; i++) {
        const char *word = flags->words.items[i], *value = i + 1 < flags->words.count ? flags->words.items[i + 1] : "";
        const bool names_directory = text_equal(word, "-I") || text_equal(word, "-isystem"),
                   names_file = text_equal(word, "-include");
        const char *path = names_directory || names_file
                               ? path_resolve(arena, path_join(arena, flags->directory ? flags->directory : ".", value))
                               : NULL;
        const char *copy = names_file ? copy_of(stage, path) : NULL;

        if (names_directory && !add_mirrored_directory(s, word, value, path))
            return false;
        LIST_PUSH(arena, stage->flags, word);
        if (!copy)
            continue;

        const char *spelled = arena_text(arena, span_of(value, (size_t)(path_base_name(value) - value)));
        const char *link = link_to(s, path_directory(arena, copy), spelled);
        if (!link)
            return false;
        LIST_PUSH(arena, stage->flags, path_join(arena, link, path_base_name(copy)));
        i++;
    }
    return true;
}

/* The names of statics and anonymous namespaces hold the file's name, and a hash of its path. */
static void name_after(struct source_stage *stage, const char *original)
{
    const char *path = with_only(stage->arena, original, "/.-+"), *name = path_base_name(path);

    ARGUMENTS(stage->arena, &stage->flags, "-Xcudafe",
              arena_printf(stage->arena, "--orig_src_path_name=%s,--orig_src_file_name=%s", path, name), "-Xcicc",
              arena_printf(stage->arena, "--orig_src_path_name,%s,--orig_src_file_name,./%s", path, name));
}

static const char *spelled_directory(const struct source_stage *stage)
{
    return arena_text(stage->arena, span_of(stage->spelled, (size_t)(path_base_name(stage->spelled) - stage->spelled)));
}

static bool add_search_paths(struct staging *s)
{
    const char *prefix = spelled_directory(s->stage);

    map_prefix(s, s->tree, prefix);
    for (size_t i = 0; i < (s->stage->copy_root ? 2 : 1); i++) {
        const char *link = link_to(s, i ? s->stage->beside_original : s->stage->beside_source, prefix);

        if (!link)
            return false;
        /* Not -I, under which a file called `new` would be taken for the standard header. */
        add_host_option(s, arena_printf(s->stage->arena, "-iquote%s", link));
    }
    return true;
}

/* For an original that was taken out of version control, away from its headers. gcc would search a repeat last. */
static bool add_last_resort(struct staging *s, const char *edit)
{
    const struct source_stage *stage = s->stage;
    const char *directory = path_resolve(stage->arena, path_directory(stage->arena, edit));
    const char *link = arena_printf(stage->arena, "%s" BESIDE_EDIT, stage->directory);

    if (!directory || text_equal(directory, stage->beside_source) || text_equal(directory, stage->beside_original) ||
        text_is_among(directory, &stage->include_directories))
        return true;
    map_prefix(s, link, spelled_directory(stage));
    add_host_option(s, arena_printf(stage->arena, "-idirafter%s", link));
    return symlink(directory, link) == 0 || invalid(s->err, "%s: %m", link);
}

bool source_stage_make(struct source_stage *stage, struct arena *arena, const char *directory, const char *source,
                       struct span text, const char *original, const char *edit, const struct compiler_flags *flags,
                       struct error *err)
{
    struct staging s = {stage, .tree = path_join(arena, directory, "tree"), .err = err};
    const char *options = path_join(arena, directory, "host-options"), *original_path = path_resolve(arena, original);
    struct buffer copy = {0};

    *stage = (struct source_stage){arena,
                                   directory,
                                   path_join(arena, s.tree, STAGED_STEM ".cu"),
                                   .source = source,
                                   .spelled = flags->spelled_source ? flags->spelled_source : original,
                                   .include_directories = compiler_flags_include_directories(arena, flags)};
    if (!original_path || !(stage->beside_original = path_resolve(arena, path_directory(arena, original))))
        return invalid(err, "%s: %m", original);
    if (!(stage->beside_source = path_resolve(arena, path_directory(arena, source))))
        return invalid(err, "%s: %m", source);
    if (!text_equal(stage->beside_source, stage->beside_original))
        find_roots(&s, original);
    buffer_printf(arena, &copy, "#line 1 %s\n", text_quoted(arena, stage->spelled));
    buffer_append(arena, &copy, text);
    buffer_append(arena, &copy, span_of_text(LAST_DEFINITION));
    ARGUMENTS(arena, &stage->flags, "-Xcompiler", arena_printf(arena, "@%s", options));
    name_after(stage, original_path);
    /* gcc would quote the line from the original. */
    add_host_option(&s, "-fno-diagnostics-show-caret");
    return file_make_directory(arena, s.tree, 0700, err) && (!stage->copy_root || overlay_directories(&s)) &&
           add_search_paths(&s) && add_users_flags(&s, flags) && add_last_resort(&s, edit) &&
           file_replace(arena, options, buffer_span(s.host_options), 0600, err) &&
           file_replace(arena, stage->input, buffer_span(copy), 0600, err);
}

/* A path may hold what ends one in a message, so each such end is tried. */
static const char *restore_staged_path(const struct source_stage *stage, const char *text, size_t *length)
{
    for (*length = 0; text[*length] && text[*length] != '\n';) {
        *length += 1 + strcspn(text + *length + 1, "(:,\" \n");

        const char *staged = arena_text(stage->arena, span_of(text, *length)),
                   *path = path_resolve(stage->arena, staged);
        if (path)
            return text_equal(staged, stage->input) ? stage->source : path;
    }
    return NULL;
}

const char *source_stage_restore_paths(const struct source_stage *stage, const char *text)
{
    struct buffer restored = {0};

    for (const char *at = text; *at;) {
        const char *path = NULL;
        size_t length = strlen(stage->spelled);

        if (text_starts_with(at, stage->directory))
            path = restore_staged_path(stage, at, &length);
        else if ((at == text || strchr("\n \"", at[-1])) && text_starts_with(at, stage->spelled) &&
                 strchr("(:,\" \n", at[length]))
            path = stage->source;
        buffer_append(stage->arena, &restored, path ? span_of_text(path) : span_of(at, 1));
        at += path ? length : 1;
    }
    return buffer_text(stage->arena, &restored);
}

const char *source_stage_unstaged(const struct source_stage *stage, const char *path)
{
    char target[PATH_MAX];

    for (size_t length = strlen(stage->directory); text_starts_with(path, stage->directory) && path[length];) {
        length += 1 + strcspn(path + length + 1, "/");

        const ssize_t size = readlink(arena_text(stage->arena, span_of(path, length)), target, sizeof target);
        if (size > 0)
            return arena_printf(stage->arena, "%.*s%s", (int)size, target, path + length);
    }
    return path;
}

bool files_have_same_contents(struct arena *arena, const char *one, const char *other)
{
    struct error unreadable;
    struct span a, b;

    return file_read(arena, one, LIMIT_IMAGE_BYTES, &a, NULL, &unreadable) &&
           file_read(arena, other, LIMIT_IMAGE_BYTES, &b, NULL, &unreadable) && span_equal(a, b);
}

/* A file beside the copy that has the name of one of the project's headers, and no original of its own. */
static const char *copy_beside_source(const struct source_stage *stage, const char *header, const text_list *headers)
{
    struct arena *arena = stage->arena;
    bool included = stage->copy_root && text_starts_with(header, stage->beside_original);

    for (size_t i = 0; stage->copy_root && i < stage->include_directories.count; i++)
        included |= text_starts_with(header, stage->include_directories.items[i]);
    if (!included || access(path_join(arena, stage->beside_original, path_base_name(header)), F_OK) == 0)
        return NULL;

    const char *copy = path_resolve(arena, path_join(arena, stage->beside_source, path_base_name(header)));
    return copy && !text_is_among(copy, headers) ? copy : NULL;
}

bool source_stage_check_headers(const struct source_stage *stage, const text_list *headers, struct error *err)
{
    for (size_t i = 0; i < headers->count; i++) {
        const char *header = headers->items[i], *copy = copy_of(stage, header);
        struct stat status;

        if (!copy)
            copy = copy_beside_source(stage, header, headers);
        if (copy && stat(copy, &status) == 0 && S_ISREG(status.st_mode) &&
            !files_have_same_contents(stage->arena, header, copy))
            return refuse(err,
                          "%s differs from %s, but the compiler reads the latter, as it is included; copy the "
                          "header that includes it too, or lay the copies out as the originals are",
                          copy, header);
    }
    return true;
}
