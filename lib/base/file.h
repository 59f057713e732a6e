/* Whole files. An error names the file. */
#pragma once

#include "base/arena.h"

#include <sys/stat.h>

/*
 * Reads a regular file of at most `limit` bytes, and puts a NUL after them. Fails if it changed meanwhile. It is
 * copied rather than mapped, because truncating a mapped file would kill the reader. `status` may be NULL.
 */
bool file_read(struct arena *arena, const char *path, size_t limit, struct span *contents, struct stat *status,
               struct error *err);

/* The steps of file_read(), for a caller that looks at the file in between. */
struct open_file {
    const char *path;
    int *fd; /* closed with the arena at the latest */
    struct stat status;
};

/* file_close() may follow whether or not it succeeds. */
bool file_open(struct arena *arena, const char *path, struct open_file *file, struct error *err);
void file_close(const struct open_file *file);

/* Only one of these may be called on an open file. */
bool file_read_start(struct arena *arena, const struct open_file *file, size_t size, struct span *contents,
                     struct error *err);
bool file_read_whole(struct arena *arena, const struct open_file *file, size_t limit, struct span *contents,
                     struct error *err);

/* The file appears whole or not at all. */
bool file_replace(struct arena *arena, const char *path, struct span contents, mode_t mode, struct error *err);

/* Likewise, but private to its owner, and only if it does not exist: of several processes, one gets `*created`. */
bool file_create(struct arena *arena, const char *path, struct span contents, bool *created, struct error *err);

/* Adds to a file in one write, so that several processes can share it. A new file is private to its owner. */
bool file_append(const char *path, struct span contents, struct error *err);

bool file_write_all(int fd, struct span contents);

/* Makes the directory and its parents. */
bool file_make_directory(struct arena *arena, const char *path, mode_t mode, struct error *err);

/* The names in a directory, sorted, without those that start with a dot. */
bool file_list_directory(struct arena *arena, const char *path, text_list *names, struct error *err);

bool file_status_equal(const struct stat *a, const struct stat *b);

/* False if either does not exist. */
bool paths_are_one_file(const char *a, const char *b);

const char *path_base_name(const char *path);
const char *path_directory(struct arena *arena, const char *path);

/* Absolute and without links; NULL, with errno set, if there is no such file. */
const char *path_resolve(struct arena *arena, const char *path);

/* `path` itself if it is absolute. */
const char *path_join(struct arena *arena, const char *directory, const char *path);

static inline bool file_time_is_before(struct timespec a, struct timespec b)
{
    return a.tv_sec != b.tv_sec ? a.tv_sec < b.tv_sec : a.tv_nsec < b.tv_nsec;
}
