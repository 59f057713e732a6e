/*
 * The program and the libraries that the dynamic loader has mapped, found without any of its locks. dladdr()'s is held
 * while constructors run. dl_iterate_phdr()'s stays held in a forked child, and its holder may be waiting for Python's.
 */
#pragma once

#include "base/arena.h"

#include <link.h>

struct object {
    const char *name; /* "" for the program */
    uintptr_t base;   /* what is added to its segments' addresses */
    const Elf64_Phdr *segments;
    size_t segment_count;
};

typedef LIST(struct object) object_list;

/* One that another thread is loading or unloading may be missing, and so may those after it. */
object_list objects_list(struct arena *arena);

/* Makes object_file_at() fast. This one does take the loader's lock. */
void objects_prepare(void);

/* The file that is mapped at that address, or NULL. */
const char *object_file_at(struct arena *arena, const void *address);

/* As the user knows it. */
const char *object_path(const char *name);
