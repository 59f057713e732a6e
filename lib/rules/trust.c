#include "rules/trust.h"

#include "base/file.h"

#include <unistd.h>

bool file_is_trusted(struct arena *arena, const char *path, const struct stat *status, struct error *err)
{
    struct stat directory;

    if (status->st_mode & S_IWOTH)
        return refuse(err, "%s: not trusted, because anyone may write to it; run chmod o-w on it", path);
    if (status->st_uid == geteuid() || status->st_uid == 0)
        return true;
    /* So that volumes mounted into a container work, whoever owns them outside. */
    if (stat(path_directory(arena, path), &directory) == 0 && directory.st_uid == status->st_uid &&
        !(directory.st_mode & S_IWOTH))
        return true;
    return refuse(err,
                  "%s: not trusted, because user %u owns it, who is not you, root, or the owner of a directory that "
                  "is closed to others; copy it to a directory of your own",
                  path, (unsigned)status->st_uid);
}
