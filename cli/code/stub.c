#include "code/stub.h"

#include "base/output.h"
#include "code/filter.h"
#include "code/parameter_types.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/records.h"
#include "cubin/sass.h"

/*
 * An alignment that puts parameter `i` where the cubin has it. What is aligned is its place in bank 0, and not its
 * offset among the parameters.
 */
static uint32_t alignment_of(const struct cubin *cubin, const struct function *kernel, const parameter_list *parameters,
                             size_t i)
{
    const struct parameter *parameter = &parameters->items[i];
    uint32_t alignment = 1;
    struct attribute bank;

    attribute_find(cubin, kernel->own[SASS][ROLE_INFO], ATTR_PARAM_CBANK, &bank);

    const uint64_t base = attribute_word(&bank, 1) & UINT16_MAX;
    const uint64_t previous_end = base + (i ? parameter[-1].offset + parameter[-1].size : 0);
    while (alignment < 8 && parameter->size % (2 * alignment) == 0 && parameter->offset % (2 * alignment) == 0)
        alignment *= 2;
    while (alignment < 1024 && align_up(previous_end, alignment) < base + parameter->offset)
        alignment *= 2;
    return alignment;
}

static const char *dimensions_text(struct arena *arena, const char *before, struct dimensions d, const char *after)
{
    return d.x ? arena_printf(arena, "%s%u, %u, %u%s", before, d.x, d.y, d.z, after) : "";
}

/* `type` is NULL where the name does not tell. */
static void print_parameter(struct arena *arena, const struct parameter *parameter, uint32_t alignment,
                            const struct parameter_type *type, bool last)
{
    static const char *const scalars[] = {[1] = "char", [2] = "short", [4] = "int", [8] = "void *"};
    const char *spelt = type ? type->usable : NULL;

    if (!type && alignment == parameter->size && alignment < COUNT_OF(scalars))
        spelt = scalars[alignment];
    if (!spelt)
        spelt = arena_printf(arena, "Bytes<%u, %u>", parameter->size, alignment);
    print_line("    %s p%u%s%s", spelt, parameter->ordinal, last ? "" : ",",
               type && !text_equal(spelt, type->declared) ? arena_printf(arena, " // %s", type->declared) : "");
}

static void print_preamble(struct arena *arena, const struct function *kernel, const parameter_type_list *types,
                           bool typed)
{
    struct table headers = {0};
    bool has_blobs = !typed;

    print_line("// %s", demangle(arena, kernel->name));
    if (!typed)
        print_line("// The cubin records the parameters' sizes only; give them their real types.");
    if (name_holds_closure(kernel->name))
        print_line("// Its name holds a lambda, so build it with --same-captures.");
    for (size_t i = 0; typed && i < types->count; i++) {
        has_blobs |= !types->items[i].usable;
        if (types->items[i].header && table_add(arena, &headers, span_of_text(types->items[i].header)))
            print_line("#include <%s>", types->items[i].header);
    }
    if (has_blobs)
        print_line("template <int Size, int Alignment> struct alignas(Alignment) Bytes { char bytes[Size]; };");
}

static void print_cuda(struct arena *arena, const struct cubin *cubin, const struct function *kernel,
                       const parameter_list *parameters)
{
    const bool bounded = function_dimensions(cubin, kernel, ATTR_MAX_THREADS).x;
    const parameter_type_list types = parameter_types(arena, kernel->name);
    const bool typed = types.count == parameters->count;

    print_preamble(arena, kernel, &types, typed);
    print_line(
        "extern \"C\" __global__ void %s%s%s(",
        bounded ? arena_printf(arena, "__launch_bounds__(%u) ", function_thread_limit(cubin, kernel)) : "",
        dimensions_text(arena, "__cluster_dims__(", function_dimensions(cubin, kernel, ATTR_CTA_PER_CLUSTER), ") "),
        kernel->name);
    for (size_t i = 0; i < parameters->count; i++)
        print_parameter(arena, &parameters->items[i], alignment_of(cubin, kernel, parameters, i),
                        typed ? &types.items[i] : NULL, i + 1 == parameters->count);
    print_line(") {");
    if (sass_waits_for_previous_grid(function_code(cubin, kernel)))
        print_line("    cudaGridDependencySynchronize();");
    print_line("}");
}

/* One that the cubin's own toolkit takes. */
static const char *ptx_version_for(const struct cubin *cubin)
{
    if (cubin_abi(cubin) == ABI_OLD)
        return "8.0";
    return cubin_toolkit(cubin) < 130 ? "8.8" : "9.0";
}

static void print_ptx(struct arena *arena, const struct cubin *cubin, const struct function *kernel,
                      const parameter_list *parameters)
{
    const struct dimensions cluster = function_dimensions(cubin, kernel, ATTR_CTA_PER_CLUSTER);
    struct attribute unused;

    print_line("// Save this as a .ptx file: CUDA C++ cannot declare this kernel's launch contract.");
    print_line(".version %s", ptx_version_for(cubin));
    print_line(".target %s", arch_name(cubin->arch).text);
    print_line(".address_size 64");
    print_line(".visible .entry %s(", kernel->name);
    for (size_t i = 0; i < parameters->count; i++)
        print_line("    .param .align %u .b8 p%zu[%u]%s", alignment_of(cubin, kernel, parameters, i), i,
                   parameters->items[i].size, i + 1 < parameters->count ? "," : "");
    print_line(
        ")%s%s%s%s {", dimensions_text(arena, " .reqntid ", function_dimensions(cubin, kernel, ATTR_REQNTID), ""),
        dimensions_text(arena, " .reqnctapercluster ", cluster, ""),
        attribute_find(cubin, kernel->own[SASS][ROLE_INFO], ATTR_EXPLICIT_CLUSTER, &unused) ? " .explicitcluster" : "",
        attribute_find(cubin, kernel->own[SASS][ROLE_INFO], ATTR_BLOCKS_ARE_CLUSTERS, &unused) ? " .blocksareclusters"
                                                                                               : "");
    if (sass_waits_for_previous_grid(function_code(cubin, kernel)))
        print_line("    griddepcontrol.wait;");
    print_line("    ret;");
    print_line("}");
}

void print_stub(struct arena *arena, const struct cubin *cubin, const struct function *kernel)
{
    const parameter_list parameters = function_parameters(arena, cubin, kernel);
    struct attribute unused;
    const bool explicit_cluster = attribute_find(cubin, kernel->own[SASS][ROLE_INFO], ATTR_EXPLICIT_CLUSTER, &unused);
    const bool shaped_cluster = function_dimensions(cubin, kernel, ATTR_CTA_PER_CLUSTER).x;

    if (function_dimensions(cubin, kernel, ATTR_REQNTID).x || explicit_cluster != shaped_cluster)
        print_ptx(arena, cubin, kernel, &parameters);
    else
        print_cuda(arena, cubin, kernel, &parameters);
}
