#include "base/file.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

static void close_descriptor(void *object)
{
    const int *fd = object;

    if (*fd >= 0)
        close(*fd);
}

bool file_open(struct arena *arena, const char *path, struct open_file *file, struct error *err)
{
    file->path = path;
    file->fd = arena_defer(arena, close_descriptor, sizeof *file->fd);
    *file->fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (*file->fd < 0 || fstat(*file->fd, &file->status) != 0)
        return failed_by_errno(err, "%s: %m", path);
    return S_ISREG(file->status.st_mode) || invalid(err, "%s: not a regular file", path);
}

void file_close(const struct open_file *file)
{
    close_descriptor(file->fd);
    *file->fd = -1;
}

bool file_read_start(struct arena *arena, const struct open_file *file, size_t size, struct span *contents,
                     struct error *err)
{
    uint8_t *bytes = arena_alloc(arena, size + 1);
    struct stat after;
    size_t done = 0;

    for (ssize_t got = 1; done < size && got; done += (size_t)got) {
        got = TEMP_FAILURE_RETRY(read(*file->fd, bytes + done, size - done));
        if (got < 0)
            return failed_by_errno(err, "%s: %m", file->path);
    }
    if (fstat(*file->fd, &after) == 0 && !file_status_equal(&file->status, &after))
        return failed_for_now(err, "%s: it changed while it was being read", file->path);
    if (done < size)
        return failed_for_now(err, "%s: it could not be read to its end", file->path);
    bytes[size] = '\0';
    *contents = span_of(bytes, size);
    return true;
}

bool file_read_whole(struct arena *arena, const struct open_file *file, size_t limit, struct span *contents,
                     struct error *err)
{
    const size_t size = (size_t)file->status.st_size;

    if (size > limit)
        return over_limit(err, "%s: %zu bytes, which is over the limit of %zu MiB", file->path, size, limit >> 20);
    return file_read_start(arena, file, size, contents, err);
}

bool file_read(struct arena *arena, const char *path, size_t limit, struct span *contents, struct stat *status,
               struct error *err)
{
    struct open_file file = {0};
    const bool ok = file_open(arena, path, &file, err) && file_read_whole(arena, &file, limit, contents, err);

    file_close(&file);
    if (status)
        *status = file.status;
    return ok;
}

bool file_write_all(int fd, struct span contents)
{
    for (size_t done = 0; done < contents.size;) {
        const ssize_t written = TEMP_FAILURE_RETRY(write(fd, contents.data + done, contents.size - done));

        if (written <= 0)
            return false;
        done += (size_t)written;
    }
    return true;
}

static bool write_and_close(int fd, struct span contents)
{
    if (fd < 0)
        return false;
    if (file_write_all(fd, contents))
        return close(fd) == 0;

    const int cause = errno;
    close(fd);
    errno = cause;
    return false;
}

static bool publish(struct arena *arena, const char *path, struct span contents, mode_t mode,
                    int (*move)(const char *, const char *), struct error *err)
{
    unsigned long unique = (unsigned long)gettid();

    /* Not mkstemp(): its mode ignores the umask, which cannot be read without changing it for other threads. */
    (void)!getrandom(&unique, sizeof unique, GRND_NONBLOCK);
    const char *temporary = arena_printf(arena, "%s/.cubinshim-%lx.tmp", path_directory(arena, path), unique);
    const bool ok = (write_and_close(open(temporary, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), contents) &&
                     move(temporary, path) == 0) ||
                    invalid(err, "%s: %m", path);
    unlink(temporary);
    return ok;
}

bool file_replace(struct arena *arena, const char *path, struct span contents, mode_t mode, struct error *err)
{
    struct stat status;

    /* Renaming over /dev/null or a pipe would destroy it. */
    if (stat(path, &status) == 0 && !S_ISREG(status.st_mode))
        return write_and_close(open(path, O_WRONLY | O_CLOEXEC), contents) || invalid(err, "%s: %m", path);
    return publish(arena, path, contents, mode, rename, err);
}

/* NFS has no exclusive rename, and some other file systems no links. */
static int move_if_absent(const char *from, const char *to)
{
    if (link(from, to) == 0)
        return 0;
    return errno == EEXIST ? -1 : rename(from, to);
}

bool file_create(struct arena *arena, const char *path, struct span contents, bool *created, struct error *err)
{
    *created = access(path, F_OK) != 0 && publish(arena, path, contents, 0600, move_if_absent, err);
    return *created || access(path, F_OK) == 0;
}

bool file_append(const char *path, struct span contents, struct error *err)
{
    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);

    return write_and_close(fd, contents) || invalid(err, "%s: %m", path);
}

bool file_make_directory(struct arena *arena, const char *path, mode_t mode, struct error *err)
{
    char *parent = arena_strdup(arena, path);

    /* A parent that cannot be made shows in the last call's error. */
    for (char *slash = strchr(parent, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(parent, mode);
        *slash = '/';
    }
    return mkdir(path, mode) == 0 || errno == EEXIST || invalid(err, "%s: %m", path);
}

static void close_directory(void *object)
{
    DIR **directory = object;

    if (*directory)
        closedir(*directory);
    *directory = NULL;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

bool file_list_directory(struct arena *arena, const char *path, text_list *names, struct error *err)
{
    DIR **directory = arena_defer(arena, close_directory, sizeof(DIR *));

    *directory = opendir(path);
    if (!*directory)
        return failed_by_errno(err, "%s: %m", path);
    for (;;) {
        errno = 0; /* only this tells a failure of readdir() from the end */

        const struct dirent *entry = readdir(*directory);
        if (!entry)
            break;
        if (entry->d_name[0] != '.')
            LIST_PUSH(arena, *names, arena_strdup(arena, entry->d_name));
    }

    const bool whole = !errno || failed_by_errno(err, "%s: %m", path);
    close_directory(directory);
    if (names->count)
        qsort(names->items, names->count, sizeof *names->items, compare_names);
    return whole;
}

bool file_status_equal(const struct stat *a, const struct stat *b)
{
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino && a->st_size == b->st_size && a->st_mode == b->st_mode &&
           a->st_ctim.tv_sec == b->st_ctim.tv_sec && a->st_ctim.tv_nsec == b->st_ctim.tv_nsec &&
           a->st_mtim.tv_sec == b->st_mtim.tv_sec && a->st_mtim.tv_nsec == b->st_mtim.tv_nsec;
}

bool paths_are_one_file(const char *a, const char *b)
{
    struct stat first, second;

    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

const char *path_base_name(const char *path)
{
    const char *slash = strrchr(path, '/');

    return slash ? slash + 1 : path;
}

const char *path_directory(struct arena *arena, const char *path)
{
    const char *slash = strrchr(path, '/');

    if (!slash)
        return ".";
    return slash == path ? "/" : arena_text(arena, span_of(path, (size_t)(slash - path)));
}

const char *path_join(struct arena *arena, const char *directory, const char *path)
{
    return path[0] == '/' ? arena_strdup(arena, path) : arena_printf(arena, "%s/%s", directory, path);
}

const char *path_resolve(struct arena *arena, const char *path)
{
    char resolved[PATH_MAX];

    return realpath(path, resolved) ? arena_strdup(arena, resolved) : NULL;
}
