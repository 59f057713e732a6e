/*
 * A preload that makes calls on files fail while a test says so. FILE_FAULT names a symbolic link, since that can be
 * read without a descriptor. Its text is "CALL ERRNO ENDING", for the paths with that ending.
 */
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

static bool fails(const char *call, const char *path)
{
    char order[256] = "", *rest = order;
    const int saved = errno;
    const char *link = getenv("FILE_FAULT");
    const bool ordered = link && readlink(link, order, sizeof order - 1) > 0;

    errno = saved;
    if (!path || !ordered || strcmp(strsep(&rest, " "), call) != 0)
        return false;

    const int number = (int)strtol(strsep(&rest, " "), NULL, 10);
    if (strlen(path) < strlen(rest) || strcmp(path + strlen(path) - strlen(rest), rest) != 0)
        return false;
    errno = number;
    return true;
}

static bool fails_on(const char *call, int fd, char path[static 4096])
{
    char link[64];

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, 4095) > 0 && fails(call, path);
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
int open(const char *path, int flags, ...)
{
    va_list args;

    va_start(args, flags);
    const mode_t mode = va_arg(args, mode_t);
    va_end(args);
    return fails("open", path) ? -1 : NEXT(open)(path, flags, mode);
}

int stat(const char *path, struct stat *status)
{
    return fails("stat", path) ? -1 : NEXT(stat)(path, status);
}

DIR *opendir(const char *path)
{
    return fails("opendir", path) ? NULL : NEXT(opendir)(path);
}

void *dlopen(const char *path, int flags)
{
    return NEXT(dlopen)(fails("dlopen", path) ? "/nonexistent" : path, flags);
}

ssize_t read(int fd, void *into, size_t size)
{
    return fails_on("read", fd, (char[4096]){0}) ? -1 : NEXT(read)(fd, into, size);
}

/* "lease" denies leases, and "break" opens the file for writing while one is held. */
int fcntl(int fd, int command, ...)
{
    char path[4096] = "";
    va_list args;

    va_start(args, command);
    void *argument = va_arg(args, void *);
    va_end(args);
    if (command == F_SETLEASE && fails_on("lease", fd, path))
        return -1;

    const int result = NEXT(fcntl)(fd, command, argument);
    if (command == F_SETLEASE && (int)(long)argument == F_RDLCK && fails_on("break", fd, path) &&
        open(path, O_WRONLY | O_NONBLOCK, 0) < 0 && errno == EWOULDBLOCK)
        fputs("neighbour: broke a lease\n", stderr);
    return result;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
