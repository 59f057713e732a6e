#include "registry/blame.h"

#include "driver/driver.h"
#include "report/events.h"
#include "report/log.h"

#define WARP_THREADS 32u
#define SHARED_GRAIN 128u

static void blame(const char *call, CUresult result, const struct outcome *splice, const char *cause)
{
    struct error line;

    error_set(&line, ERROR_REFUSED, "%s failed with %s: %s", call, driver_error_name(result), cause);
    say_once(LOG_ERROR, "%s: %s was replaced, and %s", splice->file, splice->function, line.text);
    event_outcome("failure", &(struct outcome){.kind = OUTCOME_REFUSED,
                                               .file = splice->file,
                                               .function = splice->function,
                                               .reason = line.text});
}

void blame_for_loading(const char *call, CUresult result, const struct outcome *splice)
{
    if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU ||
        result == CUDA_ERROR_INVALID_SOURCE || result == CUDA_ERROR_SHARED_OBJECT_SYMBOL_NOT_FOUND ||
        result == CUDA_ERROR_SHARED_OBJECT_INIT_FAILED)
        blame(call, result, splice, "run without the replacement to see whether it is the cause");
}

static bool shared_cause(const struct outcome *splice, uint64_t dynamic, CUdevice_attribute limit, struct error *cause)
{
    const uint64_t room = driver_current_attribute(limit);

    if (dynamic + splice->after.shared <= room || dynamic + splice->before.shared > room)
        return false;
    error_set(cause, ERROR_REFUSED,
              "its static shared memory grew from %u to %u bytes, which leaves less for the %zu dynamic bytes "
              "that the program asks for; use less",
              splice->before.shared, splice->after.shared, (size_t)dynamic);
    return true;
}

void blame_for_attribute(CUresult result, const struct outcome *splice, int attribute, int value)
{
    struct error cause;

    if (result == CUDA_ERROR_INVALID_VALUE && attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES &&
        shared_cause(splice, (unsigned)value, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, &cause))
        blame("setting an attribute", result, splice, cause.text);
    else
        blame_for_loading("setting an attribute", result, splice);
}

/* The driver cannot be asked, since it never saw the original. */
static uint64_t resident_blocks(const struct resources *needs, uint64_t threads, uint64_t dynamic)
{
    const uint64_t warps = max64(align_up(threads, WARP_THREADS) / WARP_THREADS, 1);
    const uint64_t shared =
        needs->shared + dynamic + driver_current_attribute(CU_DEVICE_ATTRIBUTE_RESERVED_SHARED_MEMORY_PER_BLOCK);
    const uint64_t limits[] = {
        threads_that_registers_allow(needs->registers) / WARP_THREADS / warps,
        driver_current_attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR) / WARP_THREADS / warps,
        driver_current_attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR) /
            align_up(max64(shared, 1), SHARED_GRAIN),
    };
    uint64_t blocks = driver_current_attribute(CU_DEVICE_ATTRIBUTE_MAX_BLOCKS_PER_MULTIPROCESSOR);

    for (size_t i = 0; i < COUNT_OF(limits); i++)
        blocks = min64(blocks, limits[i]);
    return blocks * driver_current_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
}

static bool launch_cause(CUresult result, const struct outcome *splice, const struct launch_shape *shape,
                         struct error *cause)
{
    const struct resources *before = &splice->before, *after = &splice->after;
    const uint64_t threads = (uint64_t)shape->block[0] * shape->block[1] * shape->block[2];
    const uint64_t blocks = (uint64_t)shape->grid[0] * shape->grid[1] * shape->grid[2];
    const bool too_much = result == CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES || result == CUDA_ERROR_INVALID_VALUE ||
                          result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE;

    if (too_much && threads > after->largest_block && threads <= before->largest_block)
        error_set(cause, ERROR_REFUSED,
                  "with %u registers instead of %u, at most %u threads fit in a block, and the program launches "
                  "%zu; add __launch_bounds__(%u), or compile with -maxrregcount",
                  after->registers, before->registers, after->largest_block, (size_t)threads, before->largest_block);
    else if (result == CUDA_ERROR_COOPERATIVE_LAUNCH_TOO_LARGE &&
             blocks <= resident_blocks(before, threads, shape->dynamic_shared) &&
             (after->registers > before->registers || after->shared > before->shared))
        error_set(cause, ERROR_REFUSED,
                  "fewer blocks fit on the GPU at once, with %u registers instead of %u and %u bytes of shared "
                  "memory instead of %u; use no more than the original",
                  after->registers, before->registers, after->shared, before->shared);
    else if (result == CUDA_ERROR_OUT_OF_MEMORY && after->stack > before->stack)
        error_set(cause, ERROR_REFUSED,
                  "its stack grew from %u to %u bytes, which the driver sets aside for every "
                  "thread that the GPU can hold; use less",
                  before->stack, after->stack);
    else
        return too_much &&
               shared_cause(splice, shape->dynamic_shared, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK, cause);
    return true;
}

void blame_for_launch(CUresult result, const struct outcome *splice, const struct launch_shape *shape)
{
    struct error cause;

    if (launch_cause(result, splice, shape, &cause))
        blame("its launch", result, splice, cause.text);
    else
        blame_for_loading("its launch", result, splice);
}
