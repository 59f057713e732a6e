/* The places in an image where a replacement can go, and the form that a replacement takes for each. */
#pragma once

#include "rules/plan.h"

/* A cubin that the image holds, or that the driver makes for a device. */
struct site {
    const struct entry *entry; /* NULL where the driver links */
    entry_list sources;        /* the entry, or those that are linked */
    struct arch arch;
    unsigned device; /* not 0 where the driver makes the cubin */
    bool runs;       /* on a visible device */
    bool scanned;
    text_list names; /* those that some rule has too */
    struct cubin *cubin;
    struct span file;         /* of `cubin` */
    struct ptx_origin origin; /* of a cubin that the driver makes */
    bool ptx_forced;
    const char *unavailable;     /* why it could not be compiled or read */
    const struct cubin *spliced; /* as the last splice left it, or NULL */
    const struct image *image;   /* that holds it; NULL where the driver makes the cubin */
};

typedef LIST(struct site) site_list;

site_list sites_find(struct arena *arena, const struct image *image, const struct plan_host *host);

/* The one that this visible device runs, or NULL. */
const struct site *site_for_device(const site_list *sites, const struct image *image, unsigned device);

/* Whether `device`, which has no suffix, runs this entry of the image, and is visible if any device is. */
bool site_serves_device(const struct site *site, const struct plan_host *host, struct arch device);

/* NULL if it is `unavailable`. */
const struct cubin *site_cubin(struct arena *arena, struct site *site, const struct plan_host *host);

/* Whether it is worth reading or compiling the site for this file. */
bool site_may_take(const struct site *site, const struct replacement *replacement);

/*
 * The file's code for a site that has been read: one of its cubins, or its PTX, compiled as its namesakes were.
 * `*donor` is NULL if it has none for that architecture.
 */
bool site_donor(struct arena *arena, const struct site *site, const struct plan_host *host,
                const struct replacement *replacement, const struct donor **donor, struct error *err);
