/* A header reaches every file that includes it, but a replacement reaches only one file's module. */
#include "base/file.h"
#include "build/build.h"
#include "cubin/kinship.h"

/* Those that the edit reads in the place of the original's, and that differ. */
static text_list edited_copies(const struct job *j)
{
    struct arena *arena = j->b->arena;
    const text_list *before = &j->sides[ORIGINAL]->headers, *after = &j->sides[EDITED]->headers;
    text_list copies = {0};

    for (size_t i = 0; i < after->count; i++) {
        bool has_namesake = false, has_equal = text_is_among(after->items[i], before);

        for (size_t k = 0; !has_equal && k < before->count; k++)
            if (text_equal(path_base_name(before->items[k]), path_base_name(after->items[i]))) {
                has_namesake = true;
                has_equal = files_have_same_contents(arena, before->items[k], after->items[i]);
            }
        if (has_namesake && !has_equal)
            LIST_PUSH(arena, copies, after->items[i]);
    }
    return copies;
}

static bool is_newer(const char *path, const struct stat *target)
{
    struct stat status;

    return stat(path, &status) == 0 && file_time_is_before(target->st_mtim, status.st_mtim);
}

static bool has_older_neighbour(struct arena *arena, const char *header, const text_list *files,
                                const struct stat *target)
{
    const char *directory = path_directory(arena, header);

    for (size_t i = 0; i < files->count; i++)
        if (text_starts_with(files->items[i], directory) &&
            files->items[i] + strlen(directory) + 1 == path_base_name(files->items[i]) &&
            !is_newer(files->items[i], target))
            return true;
    return false;
}

/* As make would tell. In a checkout that is newer than the target throughout, times say nothing. */
static text_list edited_in_place(const struct job *j)
{
    const struct build *b = j->b;
    const text_list *headers = &j->sides[b->original ? ORIGINAL : EDITED]->headers;
    text_list newer = {0};
    struct stat target;

    if (stat(j->module.running.located->path, &target) != 0)
        return newer;

    const bool source_is_older = !is_newer(b->original ? b->original : b->source, &target);
    for (size_t i = 0; i < headers->count; i++)
        if (is_newer(headers->items[i], &target) &&
            (source_is_older || has_older_neighbour(b->arena, headers->items[i], headers, &target)))
            LIST_PUSH(b->arena, newer, headers->items[i]);
    return newer;
}

/* A function of the other module that comes from the same definition as a changed one, or NULL. */
static const char *old_instance(const struct job *j, const struct listed_module *other)
{
    struct arena *arena = j->b->arena;

    for (size_t i = 0; i < other->functions.count; i++) {
        const char *name = other->functions.items[i];
        bool related = false, same = false;

        for (size_t k = 0; !same && k < j->changed.count; k++) {
            if (!span_equal(name_base(name), name_base(j->changed.items[k])))
                continue;
            same = text_equal(name_key(arena, name), name_key(arena, j->changed.items[k]));
            related |= count_definitions(arena, &(text_list){(const char *[]){name, j->changed.items[k]}, 2, 2}) == 1;
        }
        if (same ? !build_has_same_code(j, other, name) : related)
            return name;
    }
    return NULL;
}

/* What to search the sources for. A module's name is only a hash or a number, and a full signature fills the line. */
static const char *clue_to_source(struct arena *arena, const struct listed_module *module)
{
    for (size_t i = 0; i < module->functions.count; i++) {
        const struct span file = name_file_mark(module->functions.items[i]).base_name;

        if (file.size > strlen("_cu") && text_ends_with_any_case(arena_text(arena, file), "_cu"))
            return arena_printf(arena, "%.*s.cu", (int)(file.size - strlen("_cu")), file.data);
    }
    return arena_text(arena, name_base(module->kernels.items[0]));
}

static void report_other_modules(const struct job *j, const text_list *headers)
{
    struct build *b = j->b;
    text_list keepers = {0}, others = {0}, linked = {0}, base_names = {0};

    for (size_t i = 0; i < headers->count; i++)
        LIST_PUSH(b->arena, base_names, path_base_name(headers->items[i]));

    const char *header = text_join(b->arena, &base_names, 2);
    for (const struct listed_module *other = b->modules.items; other < b->modules.items + b->modules.count; other++) {
        if (!build_is_other_module(j, other))
            continue;

        const char *instance = old_instance(j, other);
        text_list *list = instance ? &keepers : &others;
        LIST_PUSH(b->arena, *list,
                  arena_printf(b->arena, "%s (%.100s)", located_name(b->arena, other->unit.located),
                               instance ? demangle(b->arena, instance) : clue_to_source(b->arena, other)));
    }
    /* A linked module holds other files too. */
    for (size_t i = 0; i < j->module.listed->kernels.count; i++)
        if (!ptx_outline_find(b->arena, &j->outlines[EDITED], j->module.listed->kernels.items[i]))
            LIST_PUSH(b->arena, linked, arena_text(b->arena, name_base(j->module.listed->kernels.items[i])));
    if (linked.count && headers->count)
        build_say_once(b,
                       "of the module's kernels from other files, any whose source includes %s keeps the old code: %s",
                       header, text_join(b->arena, &linked, MODULES_LISTED));
    if (keepers.count)
        build_say_once(b, "%s these modules keep the old code until you build from their sources too: %s",
                       headers->count ? arena_printf(b->arena, "the edit is in %s, and", header)
                                      : "if the edit is in a header,",
                       text_join(b->arena, &keepers, MODULES_LISTED));
    if (others.count && headers->count)
        build_say_once(b, "of the other modules, any whose source includes %s keeps the old code: %s", header,
                       text_join(b->arena, &others, MODULES_LISTED));
}

static bool is_edited_source(const struct build *b)
{
    return !b->finished && !source_is_ptx(b->source) && !b->stand_in;
}

static text_list edited_headers(const struct job *j)
{
    return j->b->original ? edited_copies(j) : edited_in_place(j);
}

/* A kernel that is written on its own, as from a stub, is meant for every module that has the code. */
bool build_must_pin_module(const struct job *j)
{
    const struct build *b = j->b;
    const text_list *kernels = &j->module.listed->kernels;
    bool stands_for_file = is_edited_source(b);

    for (size_t i = 0; !b->original && i < kernels->count; i++)
        stands_for_file &= ptx_outline_find(b->arena, &j->outlines[EDITED], kernels->items[i]) != NULL;
    return stands_for_file && j->twins.count && !edited_headers(j).count;
}

void build_report_headers(const struct job *j)
{
    struct build *b = j->b;

    build_report_twins(j);
    if (!is_edited_source(b))
        return;

    const text_list in_place = edited_in_place(j), headers = edited_headers(j);
    if (b->original && in_place.count)
        build_say_once(
            b,
            "%s changed after the target was made, and the original reads it too, so that is not taken as a part "
            "of the edit; keep edited headers beside a copy of the source in another directory, or leave --original "
            "out",
            text_join(b->arena, &in_place, 2));
    if (j->changed.count && (headers.count || !b->original))
        report_other_modules(j, &headers);
}
