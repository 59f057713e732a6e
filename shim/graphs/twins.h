/* Executables of our own, launched in the place of the program's. Each is made at the first launch that needs it. */
#pragma once

#include "graphs/draft.h"

struct twin {
    uint64_t key;     /* of its recipe */
    uint64_t version; /* of the mirror that it equals */

    CUgraphExec handle;
    struct arena arena;
    struct draft draft; /* that it was instantiated from, whose nodes our setters name */
    size_t bytes;
    int64_t last_used;
    struct twin *next;

    size_t image_count;
    struct second_image *images[]; /* each holds a reference */
};

/* For a claimed executable whose context is current. It is up to date, and uploaded on that stream if it is new. */
struct twin *twin_for(struct executable *executable, const struct recipe *recipe, CUstream stream, struct error *err);

/* Those that any launch in the place of the program's needs. */
bool twins_make_events(struct executable *executable, struct error *err);

/* These destroy all its twins and private modules; those of images that no longer run; its events. */
void twins_drop(struct executable *executable);
void twins_drop_replaced(struct executable *executable);
void twins_drop_events(struct executable *executable);

/* For a module that the mirror no longer names, but that a twin which lags behind it may. */
void twins_leave_module(struct executable *executable, const struct module *module);
