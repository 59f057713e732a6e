/* Makes the cubin that the driver would, for a module that has none for the device. */
#pragma once

#include "driver/driver.h"
#include "rules/plan.h"

#define MOST_CODE_OPTIONS 16

struct compiled;

/* One for each image. It keeps what it made, since that takes seconds. One thread at a time may use it. */
struct compiler {
    struct arena *arena;
    CUjit_option options[MOST_CODE_OPTIONS]; /* those of the program's that shape the code */
    void *values[MOST_CODE_OPTIONS];
    unsigned count;
    const char *ptxas_options; /* the same, as the driver passes them on */
    unsigned target_sm;        /* if the program names one */
    unsigned unknown_option;   /* one that may shape the code, or 0 */
    struct compiled *compiled;
};

struct compiler compiler_begin(struct arena *arena, const CUjit_option *options, void *const *values, unsigned count);

/* `code` must have sources. The result lives as long as the compiler's arena. */
bool compiler_make(struct compiler *compiler, struct arena *scratch, const struct device_code *code, unsigned sm,
                   struct span *cubin, struct error *err);

/* What a plan for this image needs to know of the process, apart from the callbacks that are not about compiling. */
struct plan_host compiler_plan_host(struct compiler *compiler, const struct device_kinds *devices);
