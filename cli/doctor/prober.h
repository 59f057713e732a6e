/* Asks NVIDIA's driver, in a process of its own: the driver crashes on some modules, and the command must go on. */
#pragma once

#include "base/arena.h"

#include <limits.h>

#define MOST_DEVICES 64

struct driver_facts {
    enum { DRIVER_ABSENT, DRIVER_CRASHED, DRIVER_OPENED } state;
    char text[PATH_MAX]; /* its path, or why it could not be opened */
    unsigned version;    /* 130 for CUDA 13.0 */
    int start_result;    /* of cuInit */
    char start_error[64];
    int device_count;
    struct {
        char name[128];
        unsigned sm;
    } devices[MOST_DEVICES];
};

struct prober *prober_start(struct arena *arena);
const struct driver_facts *prober_facts(const struct prober *prober);

struct answer {
    /* ANSWER_NONE: there is no such device, or the driver failed for a reason that says nothing of the module. */
    enum { ANSWER_NONE, ANSWER_LOADS, ANSWER_REFUSES, ANSWER_CRASHES } kind;
    const char *error; /* its name, or NULL */
    text_list kernels; /* those refused, if the module as a whole was not */
};

/* Loads the module and each of its kernels on a device of that kind. Nothing is launched. `prober` may be NULL. */
struct answer prober_ask(struct prober *prober, struct arena *arena, unsigned sm, struct span module);
