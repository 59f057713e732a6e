#include "record/describe.h"

#include "base/limits.h"
#include "base/text.h"
#include "driver/driver.h"
#include "registry/examine.h"
#include "registry/handles.h"
#include "splice/share_state.h"

/* Those that a program can set. */
static const CUfunction_attribute kept_attributes[] = {
    CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
    CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT,
    CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_HEIGHT,
    CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_DEPTH,
    CU_FUNC_ATTRIBUTE_CLUSTER_SCHEDULING_POLICY_PREFERENCE,
};

static bool read_layout(struct arena *arena, struct description *d, struct error *err)
{
    const struct cubin *cubin = d->code.cubin;

    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (text_equal(function_at(cubin, id)->name, d->record.function)) {
            d->layout = function_parameters(arena, cubin, function_at(cubin, id));
            return true;
        }
    return refuse(err, "its code is not in its module's cubin");
}

static struct span packed_parameters(void *const *extra)
{
    const size_t *size = NULL;
    const void *data = NULL;

    for (; extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER || extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            data = extra[1];
        else
            size = extra[1];
    }
    return span_of(data, data && size ? *size : 0);
}

static bool copy_parameters(struct arena *arena, const struct recorded_launch *launch, struct description *d,
                            struct error *err)
{
    const parameter_list *layout = &d->layout;
    uint64_t size = 0;

    for (size_t i = 0; i < layout->count; i++)
        size = max64(size, (uint64_t)layout->items[i].offset + layout->items[i].size);
    if (size > LIMIT_PARAMETER_BYTES)
        return refuse(err, "its parameters take more than %u bytes", LIMIT_PARAMETER_BYTES);

    uint8_t *bytes = arena_zeroed(arena, size + 1);
    const struct span packed = launch->extra ? packed_parameters(launch->extra) : span_of(NULL, 0);
    d->record.parameters = span_of(bytes, size);
    if (packed.size) {
        memcpy(bytes, packed.data, min64(packed.size, size));
        return true;
    }
    for (size_t i = 0; i < layout->count; i++) {
        if (!launch->parameters || !launch->parameters[i])
            return refuse(err, "the launch lacks a parameter");
        memcpy(bytes + layout->items[i].offset, launch->parameters[i], layout->items[i].size);
    }
    return true;
}

/* All of the module's, since a replacement may read one that the original does not. */
static bool list_variables(struct arena *arena, CUfunction function, struct description *d, struct error *err)
{
    const struct cubin *cubin = d->code.cubin;
    CUmodule module;

    if (!driver_accepts(DRIVER(cuFuncGetModule)(&module, function), "a question about its module", err))
        return false;
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const char *name = symbol_at(cubin, id)->name;
        CUdeviceptr address;
        size_t size;

        if ((state_is_global(cubin, id) || state_is_constant(cubin, id)) &&
            DRIVER(cuModuleGetGlobal_v2)(&address, &size, module, name) == CUDA_SUCCESS && size)
            LIST_PUSH(arena, d->record.regions, (struct record_region){address, size, .variable = name});
    }
    return true;
}

static void read_attributes(struct arena *arena, CUfunction function, struct record *record)
{
    for (size_t i = 0; i < COUNT_OF(kept_attributes); i++) {
        int value;

        if (DRIVER(cuFuncGetAttribute)(&value, kept_attributes[i], function) == CUDA_SUCCESS)
            LIST_PUSH(arena, record->attributes, (struct record_attribute){kept_attributes[i], value});
    }
}

bool describe_launch(struct arena *arena, const struct recorded_launch *launch, struct description *d,
                     struct error *err)
{
    const struct handle *function = handle_in_context(launch->handle, launch->context);

    if (!function)
        return refuse(err, "the driver gives no function for it");
    if (!module_running_cubin(arena, function->module, launch->context->sm, &d->code, err))
        return false;
    d->record = (struct record){function->kernel->name,
                                d->code.hash,
                                launch->context->sm,
                                .in_graph = launch->in_graph,
                                .cooperative = launch->needs.cooperative,
                                .shape = launch->needs.shape};
    memcpy(d->record.cluster, launch->needs.cluster, sizeof d->record.cluster);
    read_attributes(arena, (CUfunction)function->value, &d->record);
    return read_layout(arena, d, err) && copy_parameters(arena, launch, d, err) &&
           list_variables(arena, (CUfunction)function->value, d, err);
}
