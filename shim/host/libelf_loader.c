/*
 * The libelf calls that the library makes, forwarded to a libelf that is opened at first need. As a dependency of ours,
 * it and its zlib would take the place of the host's own copies.
 */
#include "host/libelf_loader.h"
#include "host/symbols.h"

#include <dlfcn.h>
#include <errno.h>
#include <libelf.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A wheel has this beside the shim. Under its usual name, it would be given to a host that asks for its own libelf. */
#define BUNDLED_LIBELF "libelf-cubinshim.so.1"

#define LIBELF_CALLS(X)                                                  \
    X(unsigned, elf_version, (unsigned version), (version))              \
    X(Elf *, elf_memory, (char *image, size_t size), (image, size))      \
    X(int, elf_end, (Elf * elf), (elf))                                  \
    X(int, elf_getshdrnum, (Elf * elf, size_t * count), (elf, count))    \
    X(int, elf_getshdrstrndx, (Elf * elf, size_t * index), (elf, index)) \
    X(Elf_Scn *, elf_getscn, (Elf * elf, size_t index), (elf, index))    \
    X(Elf64_Shdr *, elf64_getshdr, (Elf_Scn * section), (section))       \
    X(const char *, elf_errmsg, (int error), (error))

#define DECLARE_POINTER(result, name, parameters, arguments) static __typeof__(name) *_Atomic real_##name;
LIBELF_CALLS(DECLARE_POINTER)

static atomic_bool opened;
static char bundled_path[PATH_MAX + sizeof BUNDLED_LIBELF]; /* there may be no such file */

/*
 * At the start, because LD_PRELOAD may hold a relative path and the program may change directory. $ORIGIN would not do:
 * under a tool that wraps dlopen, it is that tool's directory.
 */
__attribute__((constructor)) static void locate_bundled_libelf(void)
{
    const int saved = errno;
    char shim[PATH_MAX];
    Dl_info self;

    if (!bundled_path[0] && dladdr(bundled_path, &self) && realpath(self.dli_fname, shim))
        snprintf(bundled_path, sizeof bundled_path, "%.*s/" BUNDLED_LIBELF, (int)(strrchr(shim, '/') - shim), shim);
    errno = saved;
}

bool libelf_open(struct error *err)
{
    if (opened)
        return true;
    locate_bundled_libelf(); /* another library's constructor may load code before ours has run */

    void *library = dlopen(access(bundled_path, F_OK) == 0 ? bundled_path : "libelf.so.1", RTLD_NOW | RTLD_LOCAL);
    bool complete = library;
#define RESOLVE(result, name, parameters, arguments) \
    if (complete) {                                  \
        real_##name = plain_dlsym(library, #name);   \
        complete = atomic_load(&real_##name);        \
    }
    LIBELF_CALLS(RESOLVE)
    if (!complete)
        return invalid(err, "elfutils' libelf is needed (the package libelf1): %s", dlerror());
    opened = true;
    return true;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
/* Until it is open each gives 0, which makes the cubin unreadable. */
#define DEFINE_FORWARDER(result, name, parameters, arguments)            \
    result name parameters                                               \
    {                                                                    \
        return opened ? atomic_load(&real_##name) arguments : (result)0; \
    }
LIBELF_CALLS(DEFINE_FORWARDER)
// NOLINTEND(readability-inconsistent-declaration-parameter-name,bugprone-macro-parentheses)
