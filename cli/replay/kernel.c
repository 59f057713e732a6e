#include "replay/kernel.h"

#include "cubin/names.h"
#include "cubin/records.h"
#include "rules/fix_smem.h"
#include "splice/share_state.h"

static void unload(void *module)
{
    if (*(CUmodule *)module)
        gpu.cuModuleUnload(*(CUmodule *)module);
}

/* As the shim does by default, it defines the reserved symbols if the driver asks for them. */
bool module_load(struct arena *arena, struct span bytes, CUmodule *module, struct error *err)
{
    CUmodule *loaded = arena_defer(arena, unload, sizeof(CUmodule));
    CUresult result = gpu.cuModuleLoadData(module, bytes.data);
    struct image image;
    struct span fixed;

    if (result == CUDA_ERROR_NOT_FOUND && image_open(arena, bytes, &image, err) &&
        image_define_reserved_symbols(arena, &image, &fixed, err) && fixed.data)
        result = gpu.cuModuleLoadData(module, fixed.data);
    *loaded = result == CUDA_SUCCESS ? *module : NULL;
    return gpu_accepts(result, "its load", err);
}

static bool set_attribute(const struct kernel *kernel, CUfunction_attribute id, int wanted, struct error *err)
{
    int value;

    return (gpu.cuFuncGetAttribute(&value, id, kernel->function) == CUDA_SUCCESS && value == wanted) ||
           gpu_accepts(gpu.cuFuncSetAttribute(kernel->function, id, wanted), "one of its attributes", err);
}

/* The limit on shared memory is what this launch needs: the recorded one may be too high beside other static memory. */
static bool set_attributes(const struct kernel *kernel, struct error *err)
{
    const CUfunction_attribute shared_limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

    for (size_t i = 0; i < kernel->record->attributes.count; i++) {
        const struct record_attribute *attribute = &kernel->record->attributes.items[i];

        if (attribute->id != shared_limit && attribute->value &&
            !set_attribute(kernel, (CUfunction_attribute)attribute->id, attribute->value, err))
            return false;
    }
    return !kernel->shape.dynamic_shared || set_attribute(kernel, shared_limit, (int)kernel->shape.dynamic_shared, err);
}

static bool download(void *to, CUdeviceptr from, size_t size, struct error *err)
{
    return gpu_accepts(gpu.cuMemcpyDtoHAsync_v2(to, from, size, gpu.stream), "a copy of a variable", err) &&
           gpu_finish(err);
}

static bool keep_loaders_pointers(const struct cubin *cubin, uint32_t symbol, const struct variable *variable,
                                  uint8_t *value, struct error *err)
{
    const struct symbol_entry *entry = &symbol_at(cubin, symbol)->entry[SASS];
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, entry->section) {
        const uint64_t offset = relocation.offset - entry->value;

        if (span_holds(span_of(value, variable->region->size), offset, sizeof(uint64_t)) &&
            !state_is_global(cubin, relocation.symbol) && !state_is_constant(cubin, relocation.symbol) &&
            !download(value + offset, variable->address + offset, sizeof(uint64_t), err))
            return false;
    }
    return true;
}

static uint32_t find_variable(struct arena *arena, const struct cubin *cubin, const char *name)
{
    for (const struct namesake *n = cubin_namesakes(arena, cubin, name); n; n = n->next)
        if (!state_is_imported(cubin, n->symbol) &&
            (state_is_global(cubin, n->symbol) || state_is_constant(cubin, n->symbol)))
            return n->symbol;
    return 0;
}

static bool add_variable(struct arena *arena, const struct cubin *cubin, CUmodule module, const struct memory *memory,
                         struct state before, const struct record_region *region, struct kernel *kernel,
                         struct error *err)
{
    const uint32_t symbol = find_variable(arena, cubin, region->variable);
    struct variable variable = {region, .constant = symbol && state_is_constant(cubin, symbol)};
    size_t size;

    if (!symbol || gpu.cuModuleGetGlobal_v2(&variable.address, &size, module, region->variable) || size != region->size)
        return refuse(err, "its module lacks the recorded variable " NAME_FORMAT, region->variable);

    uint8_t *value = arena_alloc(arena, size);
    FOR_EACH_STRETCH (s, memory, region->address, region->address + size)
        memcpy(value + (s.address - region->address), state_at(before, s), s.size);
    for (size_t at = 0; at + sizeof(uint64_t) <= kernel->record->parameters.size; at += sizeof(uint64_t)) {
        const uint64_t offset = load64(kernel->record->parameters.data + at) - region->address;

        if (offset < size)
            store64(kernel->parameters + at, variable.address + offset);
    }
    variable.value = value;
    LIST_PUSH(arena, kernel->variables, variable);
    return keep_loaders_pointers(cubin, symbol, &variable, value, err);
}

bool kernel_prepare(struct arena *arena, const struct recorded *recorded, CUmodule module, const struct own_shape *own,
                    const struct memory *memory, struct state before, struct kernel *kernel, struct error *err)
{
    const struct record *record = &recorded->record;

    *kernel = (struct kernel){record, .shape = launch_shape_with(own, record->shape),
                              .parameters = arena_copy(arena, record->parameters)};
    if (!gpu_accepts(gpu.cuModuleGetFunction(&kernel->function, module, record->function), "its look-up", err) ||
        !set_attributes(kernel, err))
        return false;
    for (size_t i = 0; i < record->regions.count; i++)
        if (record->regions.items[i].variable && !add_variable(arena, recorded->module->cubin, module, memory, before,
                                                               &record->regions.items[i], kernel, err))
            return false;
    return true;
}

bool kernel_put_variables(const struct kernel *kernel, bool only_changed, struct error *err)
{
    for (size_t i = 0; i < kernel->variables.count; i++) {
        const struct variable *v = &kernel->variables.items[i];

        if ((!only_changed || region_changed(v->region)) &&
            !gpu_accepts(gpu.cuMemcpyHtoDAsync_v2(v->address, v->value, v->region->size, gpu.stream),
                         "a copy of a variable", err))
            return false;
    }
    return true;
}

bool kernel_launch(const struct kernel *kernel, struct error *err)
{
    const struct record *record = kernel->record;
    const uint32_t *grid = kernel->shape.grid, *block = kernel->shape.block, *cluster = record->cluster;
    CUlaunchAttribute attributes[2];
    CUlaunchConfig config = {
        grid[0],    grid[1],    grid[2], block[0], block[1], block[2], kernel->shape.dynamic_shared,
        gpu.stream, attributes, 0};
    size_t size = record->parameters.size;
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, kernel->parameters, CU_LAUNCH_PARAM_BUFFER_SIZE, &size,
                     CU_LAUNCH_PARAM_END};

    if (record->cooperative)
        attributes[config.numAttrs++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_COOPERATIVE, .value.cooperative = 1};
    if (cluster[0])
        attributes[config.numAttrs++] = (CUlaunchAttribute){CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION,
                                                            .value.clusterDim = {cluster[0], cluster[1], cluster[2]}};
    return gpu_accepts(gpu.cuLaunchKernelEx(&config, kernel->function, NULL, size ? extra : NULL), "its launch", err);
}

bool kernel_get_variables(struct arena *arena, const struct kernel *kernel, const struct memory *memory,
                          struct state *state, struct error *err)
{
    const struct state base = *state;

    *state = state_copy(arena, memory, base);
    for (const struct variable *v = kernel->variables.items; v && v < kernel->variables.items + kernel->variables.count;
         v++) {
        const uint64_t start = v->region->address, size = v->constant ? 0 : v->region->size;
        struct arena *scratch = arena_child(arena);
        uint8_t *now = arena_alloc(scratch, size);

        if (size && !download(now, v->address, size, err))
            return false;
        FOR_EACH_STRETCH (s, memory, start, start + size) {
            const uint8_t *from = now + (s.address - start), *was = v->value + (s.address - start);
            uint8_t *to = memcmp(from, was, s.size) != 0 ? state_edit(arena, *state, base, s) : NULL;

            for (size_t i = 0; to && i < s.size; i++)
                to[i] = from[i] == was[i] ? to[i] : from[i];
        }
        arena_release(scratch);
    }
    return true;
}
