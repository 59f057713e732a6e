#include "swap/fitness.h"

#include "base/hash.h"
#include "driver/driver.h"
#include "registry/attributes.h"
#include "registry/handles.h"
#include "swap/transitions.h"

#define COUNTS_ON_IT "the launch is cooperative or the program asked for the original's occupancy"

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

static CUresult replay_attributes(struct second_module *second, const struct second_image *image)
{
    const struct own_shape *own = &image->subject.shape;
    const int shared_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
    const unsigned version = image->kernel->attributes_version + 1; /* 0 is for none so far */

    if (second->attributes_version == version)
        return CUDA_SUCCESS;

    struct driver_scope scope = driver_enter(NULL);
    CUresult result =
        attributes_replay(image->kernel, second->context, second->function, own->has_shared ? shared_limit : -1);
    if (result == CUDA_SUCCESS && own->has_shared)
        result = DRIVER(cuFuncSetAttribute)(second->function, shared_limit, (int)own->shared);
    driver_leave(&scope);
    second->fitting_shape = 0;
    second->attributes_version = version;
    return result;
}

static uint64_t product(const uint32_t dimensions[3])
{
    return min64((uint64_t)dimensions[0] * dimensions[1], UINT32_MAX) * dimensions[2];
}

static bool check_block(const struct outcome *subject, const uint32_t block[3], struct error *err)
{
    const struct dimensions *required = &subject->required_block;

    if (required->x && (block[0] != required->x || block[1] != required->y || block[2] != required->z))
        return refuse(err, "its block would be %ux%ux%u, but its code requires %ux%ux%u", block[0], block[1], block[2],
                      required->x, required->y, required->z);
    return product(block) <= subject->after.largest_block ||
           refuse(err, "its block would be %ux%ux%u, but its launch bounds and registers allow %u threads", block[0],
                  block[1], block[2], subject->after.largest_block);
}

static bool check_clusters(CUfunction function, const struct launch_needs *needs, const struct launch_shape *shape,
                           struct error *err)
{
    CUlaunchAttribute given = {CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                               .value.clusterDim = {needs->cluster[0], needs->cluster[1], needs->cluster[2]}};
    CUlaunchConfig config = launch_config_of(shape);
    int cluster[] = {(int)needs->cluster[0], (int)needs->cluster[1], (int)needs->cluster[2]}, fitting = 0;

    for (int i = 0; !needs->cluster[0] && i < 3; i++)
        DRIVER(cuFuncGetAttribute)(&cluster[i], CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH + i, function);
    if (cluster[0] <= 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(cluster); i++)
        if (cluster[i] > 0 && shape->grid[i] % (uint32_t)cluster[i])
            return refuse(err, "its grid would be %ux%ux%u, which is no multiple of the cluster's %dx%dx%d",
                          shape->grid[0], shape->grid[1], shape->grid[2], cluster[0], cluster[1], cluster[2]);
    config.attrs = &given;
    config.numAttrs = needs->cluster[0] != 0;
    return (DRIVER(cuOccupancyMaxActiveClusters)(&fitting, function, &config) == CUDA_SUCCESS && fitting > 0) ||
           refuse(err, "a cluster of its blocks cannot be shown to fit on the GPU");
}

/* On one SM; 0 if the driver does not say. */
static uint64_t resident_blocks(const void *function, const struct launch_shape *shape)
{
    int blocks = 0;

    DRIVER(cuOccupancyMaxActiveBlocksPerMultiprocessor)
    (&blocks, (CUfunction)function, (int)product(shape->block), shape->dynamic_shared);
    return (uint64_t)blocks;
}

/* A program that asked how many blocks fit may count on all of them running at once. */
static bool check_occupancy(const struct second_module *second, struct handle *handle, const struct launch_needs *needs,
                            const struct launch_shape *shape, bool reshaped, struct error *err)
{
    const struct handle *original = handle_in_context(handle, second->context);
    const uint64_t before = original ? resident_blocks(original->value, &needs->shape) : 0,
                   after = resident_blocks(second->function, shape);

    if (!reshaped)
        return (before && after >= before) || refuse(err, "its occupancy is lower, and " COUNTS_ON_IT);

    const uint64_t sms = driver_current_attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
    const bool all_ran_at_once = needs->cooperative || !before || !sms || product(needs->shape.grid) <= before * sms;
    return !all_ran_at_once || product(shape->grid) <= after * sms ||
           refuse(err, "only %" PRIu64 " of its %" PRIu64 " blocks fit on the GPU at once, and " COUNTS_ON_IT,
                  after * sms, product(shape->grid));
}

/* A launch that the driver would refuse must not succeed in another shape. */
static bool is_possible(const struct launch_shape *shape, const struct resources *original)
{
    return product(shape->grid) && product(shape->block) && product(shape->block) <= original->largest_block;
}

bool second_module_fits(struct second_module *second, struct second_image *image, struct handle *handle,
                        const struct launch_needs *needs, struct launch_shape *shape)
{
    const bool reshaped = own_shape_is_given(&image->subject.shape),
               counts_on_occupancy = needs->cooperative || image->kernel->occupancy_asked;
    struct error err;

    if (second->state != SECOND_READY || (reshaped && !is_possible(&needs->shape, &image->subject.before)))
        return false;

    const CUresult replayed = replay_attributes(second, image);
    if (replayed != CUDA_SUCCESS)
        return second_module_give_up(
            second, image,
            image->subject.shape.has_shared
                ? "the driver answered its shared size, or an attribute that the program had set, with"
                : "the driver answered an attribute that the program had set with",
            replayed);
    *shape = launch_shape_with(&image->subject.shape, needs->shape);

    const uint64_t key =
        reshaped || counts_on_occupancy ? hash_more(counts_on_occupancy, span_of(needs, sizeof *needs)) : 0;
    if (!key || second->fitting_shape == key)
        return true;

    struct driver_scope scope = driver_enter(NULL);
    const bool fits = (!reshaped || (check_block(&image->subject, shape->block, &err) &&
                                     check_clusters(second->function, needs, shape, &err))) &&
                      (!counts_on_occupancy || check_occupancy(second, handle, needs, shape, reshaped, &err));
    driver_leave(&scope);
    if (fits)
        second->fitting_shape = key;
    return fits || second_module_give_up(second, image, err.text, CUDA_SUCCESS);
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
