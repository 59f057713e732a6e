#include "report/event_file.h"

#include "base/file.h"
#include "base/hash.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#define OPEN_FLAGS (O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
#define LEAST_ROOM 64u

static struct span padded(struct arena *arena, struct span line, size_t size)
{
    char *text = memset(arena_alloc(arena, size), ' ', size);

    memcpy(text, line.data, line.size - 1);
    text[size - 1] = '\n';
    return span_of(text, size);
}

bool event_file_append(struct arena *arena, const char *path, struct span line, struct event_place *place,
                       struct error *err)
{
    if (place)
        line = padded(arena, line, line.size + line.size / 4 + LEAST_ROOM);

    int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | OPEN_FLAGS, 0600);
    if (fd < 0 && errno == ENOENT) {
        if (!file_make_directory(arena, path_directory(arena, path), 0700, err))
            return false;
        fd = open(path, O_WRONLY | O_CREAT | O_APPEND | OPEN_FLAGS, 0600);
    }

    const bool ok = (fd >= 0 && file_write_all(fd, line)) || invalid(err, "%s: %m", path);
    const off_t end = ok && place ? lseek(fd, 0, SEEK_CUR) : -1;
    if (place)
        *place = end < (off_t)line.size ? (struct event_place){0}
                                        : (struct event_place){end - (off_t)line.size, line.size, hash_bytes(line)};
    if (fd >= 0)
        close(fd);
    return ok;
}

bool event_file_overwrite(struct arena *arena, const char *path, struct span line, struct event_place *place)
{
    if (line.size > place->size)
        return false;
    line = padded(arena, line, place->size);

    void *old = arena_alloc(arena, line.size);
    const int fd = open(path, O_RDWR | OPEN_FLAGS);
    if (fd < 0)
        return false;

    const bool ok = pread(fd, old, line.size, place->offset) == (ssize_t)line.size &&
                    hash_bytes(span_of(old, line.size)) == place->hash &&
                    pwrite(fd, line.data, line.size, place->offset) == (ssize_t)line.size;
    close(fd);
    if (ok)
        place->hash = hash_bytes(line);
    return ok;
}
