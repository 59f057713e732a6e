#include "cubin/function.h"

#include "base/hash.h"
#include "cubin/records.h"

#include <stdlib.h>

uint64_t function_code_hash(const struct cubin *cubin, const struct function *function)
{
    return hash_bytes(function_code(cubin, function));
}

uint32_t cubin_reserved_shared(const struct cubin *cubin)
{
    return cubin->arch.sm >= FIRST_SM_WITH_RESERVED_SHARED && !cubin_is_relocatable(cubin) ? RESERVED_SHARED_BYTES : 0;
}

uint32_t function_static_shared(const struct cubin *cubin, const struct function *function)
{
    const uint64_t size = section_size(cubin, function->own[SASS][ROLE_SHARED]);

    return (uint32_t)(size - min64(size, cubin_reserved_shared(cubin)));
}

uint32_t function_barriers(const struct cubin *cubin, const struct function *function)
{
    const uint64_t flags = section_at(cubin, function->own[SASS][ROLE_CODE])->flags;

    return max32((flags >> CODE_FLAGS_BARRIERS_SHIFT) & CODE_FLAGS_BARRIERS_MASK,
                 attribute_number(cubin, function->own[SASS][ROLE_INFO], ATTR_NUM_BARRIERS));
}

struct dimensions function_dimensions(const struct cubin *cubin, const struct function *function, uint8_t attribute)
{
    struct attribute found;

    attribute_find(cubin, function->own[SASS][ROLE_INFO], attribute, &found);
    return (struct dimensions){attribute_word(&found, 0), attribute_word(&found, 1), attribute_word(&found, 2)};
}

uint32_t function_thread_limit(const struct cubin *cubin, const struct function *function)
{
    struct dimensions limit = function_dimensions(cubin, function, ATTR_REQNTID);

    if (!limit.x)
        limit = function_dimensions(cubin, function, ATTR_MAX_THREADS);
    return limit.x ? (uint32_t)min64((uint64_t)limit.x * limit.y * limit.z, MOST_THREADS_PER_BLOCK)
                   : MOST_THREADS_PER_BLOCK;
}

/* An SM has four register files of 16,384, and gives each warp a multiple of 256 from one of them. */
uint32_t threads_that_registers_allow(uint32_t registers)
{
    enum { WARP = 32, FILES = 4, FILE_REGISTERS = 16384, GRANULE = 256 };
    const uint64_t per_warp = align_up((uint64_t)max32(registers, 1) * WARP, GRANULE);

    return (uint32_t)(FILE_REGISTERS / per_warp * FILES * WARP);
}

struct resources function_resources(const struct cubin *cubin, const struct function *function)
{
    const uint64_t block = min64(threads_that_registers_allow(function->registers), MOST_THREADS_PER_BLOCK);

    return (struct resources){
        .code_size = (uint32_t)function_code(cubin, function).size,
        .registers = function->registers,
        .stack = max32(function->frame, function->stack),
        .shared = function_static_shared(cubin, function),
        .largest_block = function->kernel ? (uint32_t)min64(block, function_thread_limit(cubin, function)) : 0,
    };
}

static int compare_ordinals(const void *a, const void *b)
{
    return (int)((const struct parameter *)a)->ordinal - (int)((const struct parameter *)b)->ordinal;
}

parameter_list function_parameters(struct arena *arena, const struct cubin *cubin, const struct function *function)
{
    parameter_list parameters = {0};
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, cubin, function->own[SASS][ROLE_INFO]) {
        if (attribute.id != ATTR_KPARAM_INFO && attribute.id != ATTR_KPARAM_INFO_V2)
            continue;

        const uint32_t place = attribute_word(&attribute, 1), rest = attribute_word(&attribute, 2);
        const uint32_t size = attribute.id == ATTR_KPARAM_INFO ? rest >> KPARAM_SIZE_SHIFT : rest & UINT16_MAX;
        LIST_PUSH(arena, parameters, (struct parameter){place & UINT16_MAX, place >> 16, size});
    }
    if (parameters.count > 1)
        qsort(parameters.items, parameters.count, sizeof *parameters.items, compare_ordinals);
    return parameters;
}

bool function_uses_tensor_memory(const struct cubin *cubin, const struct function *function)
{
    struct attribute attribute;
    /* cuBLAS marks its sm_121 kernels TCGEN05_1CTA_USED too, in a module that says it has none. */
    const bool denied =
        attribute_find(cubin, cubin->module[SASS][ROLE_COMPAT], COMPAT_TCGEN05_MMA, &attribute) && !attribute.value;

    FOR_EACH_ATTRIBUTE (attribute, cubin, function->own[SASS][ROLE_INFO])
        if (attribute.id == ATTR_AT_ENTRY_FRAGMENTS ||
            (!denied && (attribute.id == ATTR_TCGEN05_1CTA_USED || attribute.id == ATTR_TCGEN05_2CTA_USED)))
            return true;
    return false;
}

const char *function_copy_at(const struct cubin *cubin, const struct function *function, uint64_t offset)
{
    for (uint32_t id = function->first_owned; id; id = symbol_at(cubin, id)->next_owned) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if (symbol_type(symbol) == STT_FUNC && symbol->entry[SASS].value == offset && strchr(symbol->name, '$'))
            return strrchr(symbol->name, '$') + 1;
    }
    return NULL;
}

const struct function *cubin_find_tcgen05(const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (function_uses_tensor_memory(cubin, function_at(cubin, id)))
            return function_at(cubin, id);
    return NULL;
}

unsigned cubin_toolkit(const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const uint32_t version =
            attribute_number(cubin, function_at(cubin, id)->own[SASS][ROLE_INFO], ATTR_CUDA_API_VERSION);

        if (version)
            return version;
    }
    return cubin_abi(cubin) == ABI_OLD ? cubin->header.e_version : 0;
}

bool cubin_has_device_functions(const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (!function_at(cubin, id)->kernel)
            return true;
    return false;
}

const char *cubin_kind_name(const struct cubin *cubin)
{
    if (cubin_is_relocatable(cubin))
        return "relocatable";
    return cubin->module[SASS][ROLE_PROTOTYPES] || cubin_has_device_functions(cubin) ? "linked" : "whole-program";
}
