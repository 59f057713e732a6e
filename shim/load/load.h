/* The load path: classify, plan, forward, and fall back. Whatever fails here, the program's own image still loads. */
#pragma once

#include "driver/load_call.h"
#include "host/process.h"

/*
 * `failed_values`, if not NULL, says that the driver has already answered the caller's image with CUDA_ERROR_NOT_FOUND,
 * and holds the JIT values from before that.
 */
CUresult load_through_rules(const struct process *process, const struct load_call *call, void *const *failed_values);
