#include "swap/versions.h"

#include "base/hash.h"
#include "cubin/names.h"
#include "driver/driver.h"
#include "splice/share_state.h"
#include "timing/measures.h"

#include <stdlib.h>

struct making {
    struct module *module;
    struct version *version;
    struct span image;
    const loan_list *loans;
};

static struct cubin *cubin_for_device(struct arena *arena, struct module *module, const struct image *image,
                                      unsigned sm, struct span *contents, struct error *err)
{
    struct cubin *cubin = compiler_cubin_for_device(&module->compiler, arena, image, sm, contents, err)
                              ? cubin_read(arena, *contents, err)
                              : NULL;

    if (cubin)
        cubin_index_names(cubin);
    return cubin;
}

static bool make_codes(struct arena *arena, void *context, struct error *err)
{
    const struct making *m = context;
    const struct device_kinds devices = driver_device_kinds();
    struct arena *scratch = arena_child(arena);
    struct image image = m->module->original;

    if (m->image.data && !image_open(scratch, m->image, &image, err))
        return false;
    image.parts = m->module->original.parts;
    error_set(err, ERROR_REFUSED, "the driver does not say which devices there are");
    for (size_t i = 0; i < devices.count; i++) {
        struct version_code code = {.sm = devices.sm[i]};
        struct span unused;
        const struct cubin *original =
            cubin_for_device(scratch, m->module, &m->module->original, code.sm, &unused, err);
        const struct cubin *cubin =
            original ? cubin_for_device(scratch, m->module, &image, code.sm, &code.cubin, err) : NULL;

        /* The program cannot launch it on a device for which it has no code. */
        if (!cubin && err->code == ERROR_REFUSED)
            continue;
        if (!cubin)
            return false;
        for (uint32_t id = 1; id < cubin->symbols.count; id++)
            if ((state_is_global(cubin, id) || state_is_constant(cubin, id)) &&
                !table_get(&original->names, span_of_text(symbol_at(cubin, id)->name)))
                table_add(arena, &code.own_variables, span_of_text(arena_strdup(arena, symbol_at(cubin, id)->name)));
        code.cubin.data = arena_copy(arena, code.cubin);
        LIST_PUSH(arena, m->version->codes, code);
    }
    for (size_t i = 0; i < m->loans->count; i++)
        LIST_PUSH(arena, m->version->loans, m->loans->items[i]);
    arena_release(scratch);
    return m->version->codes.count;
}

struct version *module_version(struct module *module, struct span image, const loan_list *loans, struct error *err)
{
    const uint64_t hash = hash_more(hash_bytes(image), span_of(loans->items, loans->count * sizeof *loans->items));
    struct version *version;
    unsigned count = 0;

    for (version = module->versions; version; version = version->next, count++)
        if (version->hash == hash)
            return version;
    if (count == MOST_VERSIONS) {
        error_set(err, ERROR_REFUSED, "this module already has %u variants loaded, which is the limit", MOST_VERSIONS);
        return NULL;
    }
    error_set(err, ERROR_MEMORY, "out of memory");
    if (!(version = calloc(1, sizeof *version)))
        return NULL;
    if (!arena_run(&version->arena, make_codes, &(struct making){module, version, image, loans}, err)) {
        arena_release(&version->arena);
        free(version);
        return NULL;
    }
    version->hash = hash;
    version->next = module->versions;
    module->versions = version;
    return version;
}

static bool make_variant(struct arena *arena, void *context, struct error *err)
{
    struct variant *draft = context;
    struct version *version = draft->version;
    struct arena *scratch = arena_child(arena);
    bool ok = true;

    for (size_t i = 0; ok && i < version->codes.count; i++) {
        const struct cubin *cubin = cubin_read(scratch, version->codes.items[i].cubin, err);

        ok = cubin;
        for (uint32_t id = 1; ok && id < cubin->functions.count; id++)
            if (strcmp(function_at(cubin, id)->name, draft->kernel->name) == 0)
                ok = state_check_shareable(scratch, cubin, id, err);
    }
    arena_release(scratch);
    if (!ok)
        return false;

    struct variant *variant = arena_copy(arena, span_of(draft, sizeof *draft));
    variant->outcome.file = arena_strdup(arena, draft->outcome.file);
    outcome_keep_variables(arena, &variant->outcome);
    variant->outcome.function = draft->kernel->name;
    if (process_if_started()->ab && !(variant->measure = measure_for_trial(&variant->outcome)))
        arena_exhausted(arena);
    variant->next = version->variants;
    version->variants = variant;
    return true;
}

struct variant *version_variant(struct version *version, struct kernel *kernel, const struct outcome *outcome,
                                struct error *err)
{
    for (struct variant *variant = version->variants; variant; variant = variant->next)
        if (variant->kernel == kernel && variant->outcome.file_hash == outcome->file_hash)
            return variant;
    return arena_run(&version->arena, make_variant, &(struct variant){kernel, version, .outcome = *outcome}, err)
               ? version->variants
               : NULL;
}
