/* Decides what one launch of a claimed executable runs, and readies that. */
#pragma once

#include "graphs/twins.h"
#include "swap/arms.h"

struct service {
    struct arena arena;
    struct turn turn;
    float stands_for; /* launches, if the profile times this one; or 0 */
    struct recipe recipe;
    const struct arm *compared; /* under A/B: the candidate whose turn it is, or NULL */
    const struct arm *passed;   /* as in struct lot */
    uint32_t rivals;            /* the kernels among which that was drawn */
    struct twin *twin;          /* NULL if the program's own executable runs */
};

/* Quick. False if there is nothing to do but to launch the program's own. */
bool service_is_needed(struct executable *executable, struct service *service);

/* The executable's context must be current. Says what cannot be done. Release the arena after the launch. */
void service_prepare(struct executable *executable, struct service *service, CUstream stream);

/* Until its graph or the replacements change, the program's own executable runs. */
void service_give_up(struct executable *executable, const char *reason);

void serve_in_place(struct executable *executable);
