/* Makes a template's pin from compiled code, and tells whether a function fits a pin. */
#include "base/file.h"
#include "base/limits.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "fatbin/image.h"
#include "rules/template.h"

static void add_reference(struct arena *arena, struct pin *pin, const struct cubin *cubin)
{
    struct identifier identifier = {.arena = cubin->arena, .cubin = cubin};

    pin->reference_unlinked |= cubin_is_relocatable(cubin);
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);
        void **hashes = table_slot(arena, &pin->reference,
                                   span_of_text(arena_strdup(arena, name_key(cubin->arena, function->name))));

        if (!*hashes)
            *hashes = ARENA_NEW(arena, identity_list, 1);
        LIST_PUSH(arena, *(identity_list *)*hashes, function_identity(&identifier, id));
    }
}

bool template_load_reference(struct arena *arena, struct template *template, struct error *err)
{
    struct arena *scratch = arena_child(arena);
    struct span bytes;
    struct image image;

    if (!file_read(scratch, template->pin.path, LIMIT_IMAGE_BYTES, &bytes, NULL, err))
        return false;
    if (!image_open(scratch, bytes, &image, err))
        return failed_in(err, "%s", template->pin.path);
    FOR_EACH_ENTRY (entry, &image) {
        const struct cubin *cubin;

        if (entry->header.kind != ENTRY_CUBIN)
            continue;
        if (!entry_unpack(scratch, entry, &bytes, err) || !(cubin = cubin_read(scratch, bytes, err)))
            return failed_in(err, "%s", template->pin.path);
        add_reference(arena, &template->pin, cubin);
    }
    arena_release(scratch);
    return template->pin.reference.entries || invalid(err, "%s: it holds no compiled function", template->pin.path);
}

void template_pin_function(struct arena *arena, struct template *template, const struct cubin *module,
                           uint32_t function)
{
    template->pin.kind = PIN_HASHES;
    LIST_PUSH(arena, template->pin.hashes,
              function_identity(&(struct identifier){.arena = arena, .cubin = module}, function));
}

enum fit pin_fit(const struct pin *pin, struct identifier *target, uint32_t id, bool *met)
{
    const struct function *function = function_at(target->cubin, id);

    if (pin->kind == PIN_NONE || pin->kind == PIN_ANY)
        return FITS_WHOLLY;

    const identity_list *hashes =
        pin->kind == PIN_HASHES ? &pin->hashes
                                : table_get(&pin->reference, span_of_text(name_key(target->arena, function->name)));
    if (!hashes)
        return FIT_LEFT_OUT;

    /* Linking gives a function's callees and variables their bodies, which such a reference cannot know. */
    const bool reach_unknown = pin->reference_unlinked && !cubin_is_relocatable(target->cubin);
    struct identity actual = {function_code_hash(target->cubin, function), 0};
    enum fit fit = FITS_NOT;
    for (size_t i = 0; i < hashes->count; i++) {
        const uint64_t reach = reach_unknown ? 0 : hashes->items[i].reach;

        if (hashes->items[i].code != actual.code)
            continue;
        if (reach && !actual.reach)
            actual = function_identity(target, id);
        if (reach && reach != actual.reach)
            continue;
        fit = reach || fit == FITS_WHOLLY ? FITS_WHOLLY : FITS_CODE_HASH;
        if (met)
            met[i] = true;
    }
    return fit;
}
