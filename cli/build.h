/* What the parts of `build` share. */
#pragma once

#include "command.h"
#include "input.h"
#include "toolchain.h"

struct build {
    const struct invocation *call;
    struct arena *arena;
    struct error *err;
    struct toolchain tools;
    const char *source, *original; /* the second may be NULL */
    struct input target;
    struct arch only_arch; /* sm 0 for all */

    text_list functions; /* the source's, as picked; under --as, the target's one */
    bool picked;         /* by the user */
    bool has_kernels;
    const char *stand_in; /* under --as, the source's name for it */
    bool same_captures;
    struct table served_ptx; /* the names of the virtual architectures for which PTX has been stored */
};

/* The target's cubins of one architecture that have most of the functions. */
struct site {
    struct arch arch;
    LIST(struct unit) modules;
    size_t namesakes;
};

typedef LIST(struct site) site_list;

/* ---- build_targets.c ---- */

/* Sets `functions`, and finds the modules that have them. `patterns` are from -f, and `as` may be NULL. */
bool build_find_sites(struct build *b, const text_list *patterns, const char *as, site_list *sites);

/* ---- build_ptx.c ---- */

struct target_module {
    struct unit unit;            /* what trials are made on */
    const struct cubin *running; /* what is pinned */
    const char *options;         /* ptxas's, if the driver made it; else NULL */
    struct arch virtual_arch;    /* sm 0 if it is not known */
    bool linked_by_driver;
    uint64_t ptx_hash; /* of the PTX that it runs from, or would on a newer GPU; 0 if there is none */
};

/* What ptxas is given. */
struct assembly {
    struct span ptx;
    bool relocatable;
    text_list entries;
};

struct target_module build_open_module(const struct build *b, const struct unit *unit);

/* Drops the cubin's Mercury sections if the driver's linker drops the module's. */
bool build_match_mercury(struct arena *arena, const struct target_module *module, struct span *bytes,
                         struct error *err);

/* Does nothing for a module that cannot run from PTX. */
bool build_store_ptx(struct build *b, const struct target_module *module, const struct assembly *assembly,
                     struct cubin *cubin);

/* ---- build_site.c ---- */

/* A cubin that has been spliced into the site's module on trial, with its template as a note. No data if the edit
 * leaves that architecture alone. */
bool build_for_site(struct build *b, const struct site *site, struct span *replacement);
