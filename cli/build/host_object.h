/* The host's object file as a graph of functions and variables, under names that are the same in every compile. */
#pragma once

#include "base/table.h"

#include <gelf.h>

#define INITIALISER "_GLOBAL__sub_I"

struct reference {
    uint64_t offset, hash; /* the hash is of its kind and its target */
    struct part *target;   /* NULL outside the compared sections */
};

/* A section that holds one function or variable, or else unnamed tables. */
struct part {
    const char *name, *key; /* NULL unless it is compared */
    struct span bytes;      /* no data if they are zeros */
    bool is_code, strong, weak, runs_at_start;
    bool calls_exit, launches;
    LIST(struct reference) references;
    bool is_read;       /* it holds a lambda's entry point, and the host reaches code that loads it */
    bool behind_lambda; /* a lambda's entry point reaches it */
    bool reached;
};

struct object {
    struct arena *arena;
    Elf *elf;
    size_t section_names, count;
    struct part *parts; /* by section index */
    struct table by_key;
};

/* Start with {arena}. False if the bytes are no ELF object. */
bool host_object_read(struct object *o, struct span bytes);
