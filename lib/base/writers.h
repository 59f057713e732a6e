/* Asking the kernel whether a file is open for writing. */
#pragma once

#include <stdbool.h>
#include <sys/statfs.h>

enum writers {
    WRITERS_NONE,
    WRITERS_SOME,
    WRITERS_UNKNOWN, /* the file is another user's, or other machines can write to it */
};

/* `fd` is open for reading only. */
enum writers file_writers(int fd);

/* Whether every write to it goes through this machine's kernel. */
bool file_system_is_local(const struct statfs *system);
