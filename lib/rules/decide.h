/* What a loaded kernel should run, and when the user is told. The shim only carries this out. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

/* The code that a kernel has once some set of replacement files is applied. */
struct body {
    uint64_t id; /* from the files' hashes; 0 for the program's own code */
    bool tied;   /* one of them changes other kernels too, and a new producer must not meet an old consumer */
};

struct situation {
    uint64_t as_loaded; /* the id of what the program's module holds */
    struct body running, planned;
    bool alternates;    /* under A/B */
    bool file_unusable; /* a file of the running body is torn or refused, and no other has come in its place */
    bool borrows;       /* the planned body shares a variable that lives in a second module */
};

enum step {
    STEP_KEEP,
    STEP_RESTORE, /* run the program's module again */
    STEP_SWAP,    /* run the planned body from a second module */
    STEP_REFUSE,  /* keep what runs, because it or the planned body is tied */
    STEP_STOP,    /* restore and refuse: what alternates has turned out to be tied */
};

enum step decide_step(const struct situation *situation);

/*
 *   planned --loads--> loaded --is published--> running
 *      |  \               |                        ^
 *      |   fails ------> refused <-- fails         |
 *      +--is published--> waiting -----loads-------+
 *
 * It waits where no context is known to load it in, and the next launch then does. A failure after it is published
 * concerns one context only, whose launches run the program's module.
 */
enum swap_state { SWAP_PLANNED, SWAP_LOADED, SWAP_WAITING, SWAP_RUNNING, SWAP_REFUSED };
enum swap_event { SWAP_LOADS, SWAP_FAILS, SWAP_IS_PUBLISHED };

enum swap_state swap_state_after(enum swap_state state, enum swap_event event);
