/*
 * Many libraries ship code for each chip apart, and choose among it as they run. Then code that cannot run on a device
 * is no fault. Nothing in a file says so outright, so these are the signs that are accepted.
 */
#pragma once

#include "base/span.h"
#include "cubin/arch.h"

#include <stdint.h>

enum chooser {
    CHOOSER_UNKNOWN,
    CHOOSER_NVIDIA,    /* one of its libraries, which choose among all of their code */
    CHOOSER_PROFILER,  /* one of NVIDIA's, whose code a program needs only while it is profiled */
    CHOOSER_FRAMEWORK, /* it checks the device before it calls a specialised kernel, and not before others */
};

static inline bool chooser_is_nvidia(enum chooser chooser)
{
    return chooser == CHOOSER_NVIDIA || chooser == CHOOSER_PROFILER;
}

/* By the file's own name. `in_vllm`: it belongs to the Python package of that name. */
enum chooser chooser_of(const char *path, struct span bytes, bool in_vllm);

/* The same for files whose names differ only in the chip and the ending: `sm_80/gemm.cubin` and `sm_90a/gemm.ptx`. */
uint64_t hash_without_chip(const char *path, struct arch built);

/* As `extract` and `run --dump` name files, which says nothing of their source. */
bool is_named_by_hash(const char *path);

/* CUB puts an empty kernel in each module that includes it. */
bool kernel_is_never_launched(const char *kernel);

/* Those that the compiler and NVIDIA's headers put in a module, and that no host code asks for. */
bool variable_is_incidental(const char *name);

/* Whether a kernel's name says that it is meant for this code's family: `gemm_sm90`, or `Kernel<arch::Sm100>`. */
bool name_tells_family(const char *kernel, struct arch built);
