/* Makes a cubin of the edit or of its original, in the way in which a module of the target was compiled. */
#include "build/build.h"
#include "build/ptx_edit.h"
#include "fatbin/ptx.h"

struct assembly build_assembly(const struct build *b, struct span ptx, struct compilation how, const text_list *kernels)
{
    struct assembly assembly = {b->stand_in ? ptx_rename(b->arena, ptx, b->stand_in, b->functions.items[0]) : ptx,
                                .how = how};
    struct table keys = {0};
    struct span name;
    bool kernel, any_left_out = false;

    /* By key, since an anonymous namespace's name can differ from one compile to the next. */
    for (size_t i = 0; kernels && !how.relocatable && i < kernels->count; i++)
        table_add(b->arena, &keys, span_of_text(name_key(b->arena, kernels->items[i])));
    for (struct span rest = assembly.ptx; keys.entries && ptx_next_function(&rest, &name, &kernel);) {
        if (!kernel || !ptx_function_has_body(rest))
            continue;
        if (table_get(&keys, span_of_text(name_key(b->arena, arena_text(b->arena, name)))))
            LIST_PUSH(b->arena, assembly.entries, arena_text(b->arena, name));
        else
            any_left_out = true;
    }
    if (!any_left_out)
        assembly.entries.count = 0;
    return assembly;
}

bool build_start_compile(struct build *b, enum source_role role, const struct target_module *module,
                         const text_list *kernels, struct assembly *assembly)
{
    const struct translation *translation = translator_get(&b->translator, role, &module->how, b->err);

    if (!translation)
        return false;
    *assembly = build_assembly(b, translation->ptx, module->how, kernels);
    assembly->lasting = role == ORIGINAL;
    toolchain_start_assembly(&b->tools, assembly);
    return true;
}

const struct cubin *build_compile(struct build *b, enum source_role role, const struct target_module *module,
                                  const text_list *kernels)
{
    const char *source = role == EDITED ? b->source : b->original;
    struct cubin *cubin = NULL;
    struct assembly assembly;
    struct span bytes;

    if (b->finished) {
        const struct donor *donor = replacement_donor_for(&b->files[role], module->unit.arch);

        if (donor)
            cubin = cubin_clone(b->arena, donor->cubin, 0);
        else
            error_set(b->err, ERROR_REFUSED, "%s has no code for %s", source, arch_name(module->unit.arch).text);
    } else if (build_start_compile(b, role, module, kernels, &assembly) &&
               (toolchain_assemble(&b->tools, &assembly, &bytes, b->err) || failed_in(b->err, "%s", source)) &&
               build_match_mercury(b->arena, module, &bytes, b->err)) {
        cubin = cubin_read(b->arena, bytes, b->err);
    }
    if (cubin)
        cubin_index_names(cubin);
    return cubin;
}
