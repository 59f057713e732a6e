/*
 * The one function from an image and rules to a new image. The load hook, live swap, `check` and `splice` all call it,
 * so they cannot disagree.
 */
#pragma once

#include "fatbin/image.h"
#include "jit/sources.h"
#include "rules/outcome.h"
#include "rules/rules.h"

/* Gives the cubin that the driver makes. */
typedef bool plan_compiler(void *context, struct arena *arena, const struct device_code *code, unsigned device_sm,
                           struct span *cubin, struct error *err);

/* What only the process around us knows. Any function may be NULL. */
struct plan_host {
    const unsigned *devices; /* the SM numbers of those visible; with none, every entry counts as able to run */
    size_t device_count;
    bool pinned;       /* the user named this very image, so every name identifies its code */
    bool can_pad;      /* it can compile the replacement again, so it pays to learn whether padding would help */
    bool for_excerpts; /* single kernels will be taken from the plan, so it has no image, nor any idle outcome */
    bool redirects;    /* a file with a launch shape of its own is left out of the image, for a second module */
    bool apart;        /* each file is spliced alone, so several may replace one kernel; there is no image */
    bool only_judges; /* nothing is loaded: files with a shape go into the image, if a second module could serve them */
    void *context;

    plan_compiler *compile; /* where this is set, the driver's compiler serves replacements too */

    /*
     * Remembers that a function's `label` (its name, or its name and code hash) has come with this body. True if it has
     * come with another before, so that the label cannot say which is meant.
     */
    bool (*other_body_seen)(void *context, const char *label, struct arch arch, uint64_t body_hash);

    /* Hears of each function in the image, whether a rule names it or not. */
    void (*saw_function)(void *context, const char *name, const char *key);

    const char *jit_options;         /* the load's, as ptxas spells them; may be NULL */
    const struct ptx_origin *dumped; /* if the image is a cubin that the driver made */
};

struct lone_splice {
    uint64_t file_hash;
    const struct cubin *spliced;
};

/* What one kind of device would run. */
struct device_plan {
    unsigned sm;
    const struct cubin *program;    /* with its names indexed; NULL if the plan had no need to read it */
    struct span file;               /* of `program` */
    const struct cubin *spliced;    /* NULL if nothing changes, or under `apart` */
    LIST(struct lone_splice) alone; /* under `apart`: one for each file that changes it */
};

struct plan {
    struct span image;                /* no data if nothing changes, or under `for_excerpts` */
    LIST(struct device_plan) devices; /* only under `for_excerpts` */
    outcome_list outcomes;
    bool refused;
    bool needs_redirection; /* under `redirects`, such a file was left out */
    bool hit;               /* a name matched */
};

/*
 * Fails only if the image is malformed. The result is in `arena`. Its `devices` borrow from the image, from what the
 * host compiled and from the replacements, and the rest borrows nothing.
 */
bool plan_image(struct arena *arena, const struct image *image, const struct rules *rules, const struct plan_host *host,
                struct plan *plan, struct error *err);
