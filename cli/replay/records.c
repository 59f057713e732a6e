#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/text.h"
#include "replay/replay.h"

static void add_record(struct replay *replay, const char *path)
{
    struct arena *scratch = arena_child(replay->arena);
    struct recorded recorded = {path, .directory = path_directory(replay->arena, path)};
    struct error err;
    struct span text;

    if (file_read(scratch, path, LIMIT_RECORD_FILE_BYTES, &text, NULL, &err) &&
        (record_parse(replay->arena, text, &recorded.record, &err) || failed_in(&err, "%s", path))) {
        LIST_PUSH(replay->arena, replay->records, recorded);
    } else {
        print_message("%s", err.text);
        replay->damaged++;
    }
    arena_release(scratch);
}

static bool add_directory(struct replay *replay, const char *directory, struct error *err)
{
    const size_t before = replay->records.count + replay->damaged;
    text_list names = {0};

    if (!file_list_directory(replay->arena, directory, &names, err))
        return false;
    /* A user may well keep other JSON there, such as the results. */
    for (size_t i = 0; i < names.count; i++)
        if (is_digit(names.items[i][0]) && text_ends_with_any_case(names.items[i], RECORD_ENDING))
            add_record(replay, path_join(replay->arena, directory, names.items[i]));
    return replay->records.count + replay->damaged > before ||
           invalid(err, "%s holds no record; `cubinshim run --record DIR -- PROGRAM` makes some", directory);
}

bool replay_read_records(struct replay *replay, const text_list *paths, struct error *err)
{
    for (size_t i = 0; i < paths->count; i++) {
        struct stat status;

        if (stat(paths->items[i], &status) != 0)
            return invalid(err, "%s: %m", paths->items[i]);
        if (!S_ISDIR(status.st_mode))
            add_record(replay, paths->items[i]);
        else if (!add_directory(replay, paths->items[i], err))
            return false;
    }
    return true;
}
