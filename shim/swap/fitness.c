#include "swap/fitness.h"

#include "driver/driver.h"
#include "registry/attributes.h"
#include "registry/handles.h"
#include "swap/transitions.h"

bool second_module_give_up(struct second_module *second, struct second_image *image, const char *reason,
                           CUresult result)
{
    struct error line;

    if (atomic_exchange(&second->state, SECOND_UNFIT) == SECOND_UNFIT)
        return false;
    error_set(&line, ERROR_REFUSED, "%s%s%s", reason, result ? " " : "", result ? driver_error_name(result) : "");
    transition_fails(image, line.text);
    return false;
}

static CUresult replay_attributes(struct second_module *second, const struct kernel *kernel)
{
    const unsigned version = kernel->attributes_version;

    if (second->attributes_version == version)
        return CUDA_SUCCESS;

    struct driver_scope scope = driver_enter(NULL);
    const CUresult result = attributes_replay(kernel, second->context, second->function);
    driver_leave(&scope);
    second->fitting_shape = 0;
    second->attributes_version = version;
    return result;
}

static bool needs_occupancy(const struct kernel *kernel, const struct launch_call *call)
{
    return call->form == LAUNCH_COOPERATIVE || kernel->occupancy_asked ||
           launch_has_attribute(call, CU_LAUNCH_ATTRIBUTE_COOPERATIVE);
}

static bool keeps_occupancy(struct second_module *second, struct handle *handle, const struct launch_shape *shape)
{
    const uint32_t threads = shape->block[0] * shape->block[1] * shape->block[2];
    const uint64_t key = (uint64_t)threads << 32 | shape->dynamic_shared;
    int before = 0, after = 0;

    if (second->fitting_shape == key)
        return true;

    struct driver_scope scope = driver_enter(NULL);
    const struct handle *original = handle_in_context(handle, second->context);
    const bool keeps = original &&
                       DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(
                           &before, (CUfunction)original->value, (int)threads, shape->dynamic_shared) == CUDA_SUCCESS &&
                       DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&after, second->function, (int)threads,
                                                                           shape->dynamic_shared) == CUDA_SUCCESS &&
                       after >= before;
    driver_leave(&scope);
    if (keeps)
        second->fitting_shape = key;
    return keeps;
}

bool second_module_fits(struct second_module *second, struct second_image *image, struct handle *handle,
                        const struct launch_call *call)
{
    if (second->state != SECOND_READY)
        return false;

    const CUresult replayed = replay_attributes(second, image->kernel);
    if (replayed != CUDA_SUCCESS)
        return second_module_give_up(second, image, "the driver answered an attribute that the program had set with",
                                     replayed);
    return !needs_occupancy(image->kernel, call) || keeps_occupancy(second, handle, &call->shape) ||
           second_module_give_up(
               second, image,
               "its occupancy is lower, and the launch is cooperative or the program asked for the original's",
               CUDA_SUCCESS);
}

/* A copy on one stream could change the constants under a kernel that runs on another. */
bool second_module_copy_constants(struct second_module *second, struct second_image *image, CUstream stream)
{
    uintptr_t owner = 0;

    if (second->constants.count && !atomic_compare_exchange_strong(&second->stream, &owner, stream_identity(stream)) &&
        owner != stream_identity(stream))
        return second_module_give_up(
            second, image,
            "it reads __constant__ data, which can follow on one stream only, and it was launched on a second",
            CUDA_SUCCESS);
    for (size_t i = 0; i < second->constants.count; i++) {
        const struct constant_copy *copy = &second->constants.items[i];
        const CUresult result = DRIVER(cuMemcpyDtoDAsync_v2)(copy->to, copy->from, copy->size, stream);

        if (result != CUDA_SUCCESS)
            return second_module_give_up(second, image, "the driver answered the copy of its __constant__ data with",
                                         result);
    }
    return true;
}
