/* The calls that failed because the device had no code to run, summed up by library and cause. */
#pragma once

#include "base/json.h"
#include "base/table.h"

struct missing_code {
    const char *library; /* NULL for code in the program's memory */
    const char *result, *needs, *reason;
    bool probe; /* the library tries modules that may not fit, and goes on without them */
    uint64_t times;
    size_t processes;
    text_list calls, holds;
    text_list wanted;      /* the functions that were asked for */
    text_list kernels;     /* of the modules that failed; an event names only a module's first few */
    uint64_t kernel_count; /* in all of the modules */
    struct table seen;
};

struct missing_codes {
    LIST(struct missing_code *) causes; /* in the order in which they were met */
    struct table by_key;
};

void missing_code_add(struct arena *arena, struct missing_codes *all, struct json event, const char *process,
                      uint64_t times);

size_t missing_code_count(const struct missing_codes *all, bool probes);

/* "libx.so", or where else the code was. */
const char *missing_code_place(const struct missing_code *cause);

/* "cuModuleLoadData gave CUDA_ERROR_NO_BINARY_FOR_GPU, 3x in 2 processes" */
const char *missing_code_calls_text(struct arena *arena, const struct missing_code *cause);

/* "sm_120a, compute_90a PTX" */
const char *missing_code_holds_text(struct arena *arena, const struct missing_code *cause);

void missing_code_to_json(struct json object, const struct missing_code *cause);
