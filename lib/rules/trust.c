#include "rules/trust.h"

#include "base/file.h"

#include <unistd.h>

bool source_is_trusted(struct arena *arena, struct source_reading *reading, struct error *err)
{
    struct source_file *source = &reading->source;
    const uid_t owner = source->status.st_uid;
    struct stat directory;

    if (source->status.st_mode & S_IWOTH)
        return refuse(err, "%s: not trusted, because anyone may write to it; run chmod o-w on it", source->path);
    if (owner == 0 || owner == geteuid())
        return true;

    /* So that volumes mounted into a container work, whoever owns them outside. */
    source->directory = path_directory(arena, source->path);
    if (stat(source->directory, &directory) != 0) {
        reading->delay = DELAY_ERROR;
        return failed_for_now(err, "%s: %m", source->directory);
    }
    source->directory_owner = directory.st_uid;
    source->directory_mode = directory.st_mode;
    if (directory.st_uid == owner && !(directory.st_mode & S_IWOTH))
        return true;
    return refuse(err,
                  "%s: not trusted, because user %u owns it, who is not you, root, or the owner of a directory that "
                  "is closed to others; copy it to a directory of your own",
                  source->path, (unsigned)owner);
}

bool file_is_trusted(struct arena *arena, const char *path, const struct stat *status, struct error *err)
{
    return source_is_trusted(arena, &(struct source_reading){.source = {.path = path, .status = *status}}, err);
}
