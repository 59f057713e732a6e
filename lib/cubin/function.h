/* What a function takes and needs. */
#pragma once

#include "cubin/cubin.h"

struct resources {
    uint32_t code_size;
    uint32_t registers;
    uint32_t stack;
    uint32_t shared;        /* static, without the kilobyte that the driver reserves */
    uint32_t largest_block; /* the most threads that registers and launch bounds allow */
};

struct parameter {
    uint32_t ordinal, offset, size;
};

typedef LIST(struct parameter) parameter_list;

struct dimensions {
    uint32_t x, y, z; /* zeros if not declared */
};

static inline struct span function_code(const struct cubin *cubin, const struct function *function)
{
    return section_bytes(cubin, function->own[SASS][ROLE_CODE]);
}

/* XXH3-64 of its .text: the first half of its identity. */
uint64_t function_code_hash(const struct cubin *cubin, const struct function *function);

/* On one SM, in whole warps. */
uint32_t threads_that_registers_allow(uint32_t registers);

struct resources function_resources(const struct cubin *cubin, const struct function *function);
uint32_t function_static_shared(const struct cubin *cubin, const struct function *function);
uint32_t function_barriers(const struct cubin *cubin, const struct function *function);

/* In order of ordinal. Device functions record none. */
parameter_list function_parameters(struct arena *arena, const struct cubin *cubin, const struct function *function);

/* Of ATTR_REQNTID, ATTR_MAX_THREADS or ATTR_CTA_PER_CLUSTER. */
struct dimensions function_dimensions(const struct cubin *cubin, const struct function *function, uint8_t attribute);

/* What __launch_bounds__ or a required block size allows. */
uint32_t function_thread_limit(const struct cubin *cubin, const struct function *function);

bool function_uses_tensor_memory(const struct cubin *cubin, const struct function *function);

/* The name of the callee whose private copy starts at that offset in its code, or NULL. */
const char *function_copy_at(const struct cubin *cubin, const struct function *function, uint64_t offset);

/* The first function with tcgen05 code, or NULL. Where the GPU has no tensor memory, that is what a 500 means. */
const struct function *cubin_find_tcgen05(const struct cubin *cubin);

/* The CUDA release that compiled it, as 130 for 13.0; 0 if it does not say. */
unsigned cubin_toolkit(const struct cubin *cubin);

bool cubin_has_device_functions(const struct cubin *cubin);

/* "whole-program", "relocatable" or "linked". */
const char *cubin_kind_name(const struct cubin *cubin);

/* The bytes that start every block's shared memory, once linked. */
uint32_t cubin_reserved_shared(const struct cubin *cubin);
