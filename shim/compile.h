/* Compiles PTX with the driver's own compiler, for modules that have no cubin for the device. */
#pragma once

#include "cuda_api.h"
#include "fatbin/image.h"

#define MOST_CODE_OPTIONS 16

struct compiled_ptx;

/* One for each image. It keeps what it compiled, since that takes seconds. One thread at a time may use it. */
struct compiler {
    struct arena *arena;
    CUjit_option options[MOST_CODE_OPTIONS]; /* those of the program's that shape the code */
    void *values[MOST_CODE_OPTIONS];
    unsigned count;
    struct compiled_ptx *compiled;
};

struct compiler compiler_begin(struct arena *arena, const CUjit_option *options, void *const *values, unsigned count);

/* The result lives as long as the compiler's arena. */
bool compiler_compile(struct compiler *compiler, struct arena *scratch, struct span ptx, struct arch arch,
                      struct span *cubin, struct error *err);

/* The cubin that a device of this SM number would run, unpacked or compiled. `ptx` gets the source, if it has one. */
bool compiler_cubin_for_device(struct compiler *compiler, struct arena *scratch, const struct image *image, unsigned sm,
                               struct span *cubin, struct span *ptx, struct error *err);
