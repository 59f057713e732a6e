/* Other libraries that share a process with the shim. Each macro builds one. */
#include "routes.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#if defined(WRAPS_LIBC)
/* It finds itself, and loops, if our dlsym loses track of who called. */
pid_t getppid(void)
{
    pid_t (*next)(void) = dlsym(RTLD_NEXT, "getppid");

    REQUIRE(next && next != getppid);
    return next();
}

int plugin_finds_itself(void);
int plugin_finds_itself(void)
{
    return dlsym(RTLD_DEFAULT, "plugin_finds_itself") != NULL;
}

#elif defined(HOOKS_DLSYM)
static CUresult (*real_load)(CUmodule *, const void *);

static CUresult traced_load(CUmodule *module, const void *image)
{
    fputs("neighbour: load\n", stderr);
    return real_load(module, image);
}

void *dlsym(void *handle, const char *name)
{
    void *(*next)(void *, const char *) = dlvsym(RTLD_NEXT, "dlsym", "GLIBC_2.34");
    void *found = next(handle, name);

    if (!found || strcmp(name, "cuModuleLoadData") != 0 || handle == RTLD_NEXT)
        return found;
    real_load = found;
    return traced_load;
}

#elif defined(EXPORTS_DRIVER_CALLS)
/* The common way to write a tracer: export the call, and ask the driver's handle for the real one. */
CUresult cuModuleLoadData(CUmodule *module, const void *image)
{
    __typeof__(cuModuleLoadData) *real = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuModuleLoadData");

    fputs("neighbour: load\n", stderr);
    return real(module, image);
}

#elif defined(CARRIES_LIBRARIES)
/* A host's own libelf, zlib, zstd, libyaml and so on, of some other version. */
#define IMPOSTOR(name)                       \
    void name(void);                         \
    void name(void)                          \
    {                                        \
        requirement_failed(#name, __LINE__); \
    }
IMPOSTOR(elf_memory)
IMPOSTOR(elf_version)
IMPOSTOR(elf_getscn)
IMPOSTOR(elf_end)
IMPOSTOR(inflate)
IMPOSTOR(ZSTD_decompress)
IMPOSTOR(ZSTD_createDStream)
IMPOSTOR(LZ4_decompress_safe)
IMPOSTOR(yaml_parser_initialize)
IMPOSTOR(json_object_new_object)
IMPOSTOR(XXH3_64bits)

#elif defined(FAILS_ALLOCATION)
/* Fails the allocation that FAIL_ALLOCATION counts to, among those that the shim and its libelf make. */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t),
    *__libc_realloc(void *, size_t); // NOLINT(bugprone-reserved-identifier)

static int should_fail(const void *caller)
{
    static _Atomic long count;
    const char *chosen = getenv("FAIL_ALLOCATION");
    Dl_info info;

    if (!chosen || !dladdr(caller, &info) ||
        !(strstr(info.dli_fname, "libcubinshim") || strstr(info.dli_fname, "libelf")) ||
        ++count != strtol(chosen, NULL, 10))
        return 0;
    REQUIRE(write(STDERR_FILENO, "neighbour: failed one\n", 22) == 22);
    errno = ENOMEM;
    return 1;
}

void *malloc(size_t size)
{
    return should_fail(__builtin_return_address(0)) ? NULL : __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
    return should_fail(__builtin_return_address(0)) ? NULL : __libc_calloc(count, size);
}

void *realloc(void *block, size_t size)
{
    return should_fail(__builtin_return_address(0)) ? NULL : __libc_realloc(block, size);
}

char *strdup(const char *text)
{
    char *copy = should_fail(__builtin_return_address(0)) ? NULL : __libc_malloc(strlen(text) + 1);

    return copy ? memcpy(copy, text, strlen(text) + 1) : NULL;
}

#elif defined(BREAKS_FILES)
#include <sys/inotify.h>
#include <sys/syscall.h>

/* As on a network file system, or with no watches left. */
int inotify_init1(int flags)
{
    (void)flags;
    errno = EMFILE;
    return -1;
}

/* Cuts the file that TRUNCATE_WHILE_READ names, at the moment when someone starts to read it. */
ssize_t read(int fd, void *into, size_t size)
{
    char link[64], path[4096] = "";

    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    if (getenv("TRUNCATE_WHILE_READ") && readlink(link, path, sizeof path - 1) > 0 &&
        strcmp(path, getenv("TRUNCATE_WHILE_READ")) == 0)
        REQUIRE(truncate(path, (off_t)size / 2) == 0);
    return syscall(SYS_read, fd, into, size);
}
#endif
