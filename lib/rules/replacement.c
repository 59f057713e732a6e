#include "rules/replacement.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/names.h"
#include "fatbin/ptx.h"
#include "fatbin/scan.h"

static bool read_donors(struct arena *arena, struct replacement *replacement, struct span bytes, struct error *err)
{
    struct image image;

    if (!image_open(arena, bytes, &image, err))
        return false;
    FOR_EACH_ENTRY (entry, &image) {
        struct donor donor;
        struct span contents;

        if (entry->header.kind != ENTRY_CUBIN)
            continue;
        if (!entry_unpack(arena, entry, &contents, err) || !(donor.cubin = cubin_read(arena, contents, err)) ||
            !template_from_note(arena, donor.cubin, &donor.note, err) || !ptx_note_read(donor.cubin, &donor.ptx, err))
            return false;
        LIST_PUSH(arena, replacement->donors, donor);
    }
    FOR_EACH_ENTRY (entry, &image) {
        struct donor donor = {.ptx.options = entry_ptx_options(arena, entry)};

        if (entry->header.kind != ENTRY_PTX || image.kind != IMAGE_FATBIN)
            continue;
        if (!entry_unpack(arena, entry, &donor.ptx.text, err))
            return false;
        LIST_PUSH(arena, replacement->donors, donor);
    }
    return replacement->donors.count ||
           invalid(err, "it holds no cubin; compile it with `nvcc -cubin -arch=sm_NN`, or with `cubinshim build`");
}

static void list_functions(struct arena *arena, const struct donor *donor, text_list *names, struct table *kernels)
{
    struct span rest = donor->cubin ? span_of(NULL, 0) : donor->ptx.text, name;
    bool kernel;

    for (uint32_t id = 1; donor->cubin && id < donor->cubin->functions.count; id++) {
        const struct function *function = function_at(donor->cubin, id);

        LIST_PUSH(arena, *names, function->name);
        if (function->kernel)
            table_add(arena, kernels, span_of_text(function->name));
    }
    while (ptx_next_function(&rest, &name, &kernel)) {
        if (ptx_function_has_body(rest))
            LIST_PUSH(arena, *names, arena_text(arena, name));
        if (kernel)
            table_add(arena, kernels, name);
    }
}

struct replacement replacement_from_bytes(struct arena *arena, const char *name, struct span bytes)
{
    struct replacement replacement = {.name = name, .hash = hash_more(hash_bytes(bytes), span_of_text(name))};
    struct table seen = {0}, kernels = {0};
    text_list names = {0};
    struct error err;

    if (!read_donors(arena, &replacement, bytes, &err)) {
        replacement.problem = arena_strdup(arena, err.text);
        replacement.donors.count = 0;
        cubin_start_function_names(arena, bytes, &names);
    }
    for (size_t i = 0; i < replacement.donors.count; i++)
        list_functions(arena, &replacement.donors.items[i], &names, &kernels);
    for (size_t i = 0; i < names.count; i++) {
        const char *key = name_key(arena, names.items[i]);

        if (name_is_padding(key) || name_is_compiler_helper(key) || !table_add(arena, &seen, span_of_text(key)))
            continue;
        LIST_PUSH(arena, replacement.keys, key);
        if (table_get(&kernels, span_of_text(names.items[i])))
            LIST_PUSH(arena, replacement.kernels, key);
    }
    if (!replacement.keys.count && !replacement.problem)
        replacement.problem = "it holds no function; a template needs an explicit instantiation, and a device function "
                              "needs -rdc=true";
    return replacement;
}

const struct donor *replacement_donor_for(const struct replacement *replacement, struct arch target)
{
    const struct donor *best = NULL;

    for (size_t i = 0; i < replacement->donors.count; i++) {
        const struct donor *donor = &replacement->donors.items[i];

        if (donor->cubin && arch_fits(donor->cubin->arch, target) &&
            (!best || arch_rank(donor->cubin->arch) > arch_rank(best->cubin->arch)))
            best = donor;
    }
    return best;
}

bool replacement_lacks_kernels(const struct replacement *replacement)
{
    const struct cubin *cubin = replacement->donors.count ? replacement->donors.items[0].cubin : NULL;

    for (uint32_t id = 1; cubin && id < cubin->functions.count; id++)
        if (function_at(cubin, id)->kernel && !name_is_padding(function_at(cubin, id)->name))
            return false;
    return cubin;
}

const char *replacement_architectures(struct arena *arena, const struct replacement *replacement)
{
    text_list names = {0};

    for (size_t i = 0; i < replacement->donors.count; i++)
        if (replacement->donors.items[i].cubin)
            LIST_PUSH(arena, names, arena_strdup(arena, arch_name(replacement->donors.items[i].cubin->arch).text));
    return names.count ? text_join(arena, &names, names.count) : "PTX only";
}
