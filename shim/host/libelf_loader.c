/*
 * The libelf calls that the library makes, forwarded to a libelf that is opened at first need. As a dependency of ours,
 * it and its zlib would take the place of the host's own copies.
 */
#include "host/libelf_loader.h"
#include "host/symbols.h"

#include <dlfcn.h>
#include <libelf.h>
#include <stdatomic.h>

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

bool libelf_open(struct error *err)
{
    if (opened)
        return true;

    void *library = dlopen("libelf.so.1", RTLD_NOW | RTLD_LOCAL);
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
