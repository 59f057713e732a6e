/* One kernel as a module of its own, which can be loaded beside the program's and uses that one's variables. */
#pragma once

#include "rules/plan.h"

struct excerpt_variable {
    const char *name;
    uint64_t size, alignment;
    uint64_t definition; /* of an added one: the same where two files define it alike */
    bool constant;       /* __constant__ data cannot be shared, so the excerpt has room for a copy */
    bool added;          /* by a replacement: the program's own code has none of this name */
};

struct excerpt {
    struct span cubin;                       /* cannot be loaded until it is bound */
    LIST(struct excerpt_variable) variables; /* those that the kernel can reach; constants last, by offset */
};

struct excerpt_request {
    const struct image *image;
    const struct plan_host *host;
    const struct plan *plan; /* made for them under `host->for_excerpts` */
    const char *kernel;
    unsigned sm;
    bool original;      /* the program's own code, without the plan's changes */
    uint64_t file_hash; /* whose changes, under `host->apart` */
};

/*
 * Refuses a kernel whose state a second module cannot share. The excerpt has no cubin if a device of that kind has no
 * code for the kernel. It is in `arena`, borrows nothing, and nothing else is left there.
 */
bool excerpt_make(struct arena *arena, const struct excerpt_request *request, struct excerpt *excerpt,
                  struct error *err);

/* Only that refusal, for a kernel of `whole`, which is `program` after a splice. */
bool excerpt_check(struct arena *arena, const struct cubin *whole, const struct cubin *program, const char *kernel,
                   struct error *err);

/*
 * The image to load. `addresses` go by position in `variables`. Each is 0 for a constant, and for an added variable
 * that is to live in this module.
 */
bool excerpt_bind(struct arena *arena, const struct excerpt *excerpt, const uint64_t *addresses, struct span *image,
                  struct error *err);
