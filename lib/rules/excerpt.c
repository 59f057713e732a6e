#include "rules/excerpt.h"

#include "cubin/names.h"
#include "cubin/write.h"
#include "splice/share_state.h"

static bool read_for_device(struct arena *arena, const struct excerpt_request *request, const struct image *image,
                            struct span *bytes, struct cubin **cubin, struct error *err)
{
    const struct device_code code = image_code_for_device(arena, image, request->sm);

    if (!code.sources.count && !code.entry)
        return true;
    if (!(code.sources.count ? request->host->compile(request->host->context, arena, &code, request->sm, bytes, err)
                             : entry_unpack(arena, code.entry, bytes, err)) ||
        !(*cubin = cubin_read(arena, *bytes, err)))
        return false;
    cubin_index_names(*cubin);
    return true;
}

static bool make(struct arena *arena, struct arena *scratch, const struct excerpt_request *request,
                 struct excerpt *excerpt, struct error *err)
{
    struct cubin *original = NULL, *cubin = NULL;
    struct image image = *request->image;
    struct span bytes;

    if (request->plan && !image_open(scratch, request->plan->image, &image, err))
        return false;
    image.parts = request->image->parts;
    if (!read_for_device(scratch, request, request->image, &bytes, &original, err) ||
        (original && !read_for_device(scratch, request, &image, &bytes, &cubin, err)))
        return false;
    for (uint32_t id = 1; cubin && id < cubin->functions.count; id++)
        if (strcmp(function_at(cubin, id)->name, request->kernel) == 0) {
            if (!state_check_shareable(scratch, cubin, id, err))
                return false;
            excerpt->cubin = span_of(arena_copy(arena, bytes), bytes.size);
        }
    for (uint32_t id = 1; excerpt->cubin.data && id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if ((state_is_global(cubin, id) && !(symbol->entry[SASS].other & STO_CUDA_MANAGED)) ||
            state_is_constant(cubin, id))
            LIST_PUSH(arena, excerpt->variables,
                      (struct excerpt_variable){arena_strdup(arena, symbol->name), symbol->entry[SASS].size,
                                                variable_alignment(cubin, symbol), state_is_constant(cubin, id),
                                                !table_get(&original->names, span_of_text(symbol->name))});
    }
    return true;
}

bool excerpt_make(struct arena *arena, const struct excerpt_request *request, struct excerpt *excerpt,
                  struct error *err)
{
    struct arena *scratch = arena_child(arena);

    *excerpt = (struct excerpt){0};

    const bool ok = make(arena, scratch, request, excerpt, err);
    arena_release(scratch);
    return ok;
}

bool excerpt_bind(struct arena *arena, const struct excerpt *excerpt, const uint64_t *addresses, struct span *image,
                  struct error *err)
{
    struct arena *scratch = arena_child(arena);
    struct cubin *cubin = cubin_read(scratch, excerpt->cubin, err);
    uint64_t *by_symbol = cubin ? ARENA_NEW(scratch, uint64_t, cubin->symbols.count) : NULL;

    for (uint32_t id = 1; cubin && id < cubin->symbols.count; id++)
        for (size_t i = 0; i < excerpt->variables.count; i++)
            if (strcmp(excerpt->variables.items[i].name, symbol_at(cubin, id)->name) == 0)
                by_symbol[id] = addresses[i];

    const bool ok = cubin && state_bind_addresses(cubin, by_symbol, err) && cubin_write(arena, cubin, image, err);
    arena_release(scratch);
    return ok;
}
