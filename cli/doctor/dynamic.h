/* What the dynamic loader reads in a program or library. */
#pragma once

#include "base/arena.h"

#include <elf.h>

#if defined(__x86_64__)
#define HOST_MACHINE EM_X86_64
#else
#define HOST_MACHINE EM_AARCH64
#endif

struct dynamic {
    bool loadable; /* a 64-bit program or shared library */
    bool is_program, is_static;
    bool ignores_system; /* linked with -z nodefaultlib */
    unsigned machine;
    const char *soname, *rpath, *runpath; /* each may be NULL */
    text_list needed;
};

/* All zeros for anything else. The texts are copies. */
struct dynamic dynamic_read(struct arena *arena, struct span file);

/* Likewise, and for a file that cannot be read. */
struct dynamic dynamic_read_file(struct arena *arena, const char *path);

/* Whether a file that starts so is ELF, but not for that processor. */
bool is_for_another_machine(struct span start, unsigned machine);
