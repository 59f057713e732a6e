/* The original or a candidate, loaded and ready for a record's launch. */
#pragma once

#include "replay/gpu.h"
#include "replay/memory.h"
#include "replay/replay.h"

/*
 * A module's variable lies where the loader puts it. Its recorded place is mapped too, for pointers to it in memory,
 * and what the kernel writes in either is judged there.
 */
struct variable {
    const struct record_region *region;
    CUdeviceptr address;
    const uint8_t *value; /* as recorded, but for the addresses of code, which are the loader's */
    bool constant;
};

struct kernel {
    const struct record *record;
    CUfunction function;
    struct launch_shape shape;
    uint8_t *parameters; /* whose pointers to variables lead to this module's */
    LIST(struct variable) variables;
};

/* It is unloaded with the arena. */
bool module_load(struct arena *arena, struct span image, CUmodule *module, struct error *err);

/* `before` is the recorded state. */
bool kernel_prepare(struct arena *arena, const struct recorded *recorded, CUmodule module, const struct own_shape *own,
                    const struct memory *memory, struct state before, struct kernel *kernel, struct error *err);

/* With `only_changed`, those that the recorded launch left as they were are taken to be so still. */
bool kernel_put_variables(const struct kernel *kernel, bool only_changed, struct error *err);

bool kernel_launch(const struct kernel *kernel, struct error *err);

/* Writes what has changed in its variables into a copy of `state`. */
bool kernel_get_variables(struct arena *arena, const struct kernel *kernel, const struct memory *memory,
                          struct state *state, struct error *err);
