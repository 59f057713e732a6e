/* Opens and closes a cubin, and turns the library's errors and graphs into what the caller gets. */
#include "api/api.h"
#include "cubin/names.h"
#include "cubin/notes.h"
#include "cubin/write.h"

#include <stdlib.h>

const char *cubinsplice_status_name(cubinsplice_status status)
{
    static const char *const names[] = {"ok", "refused", "invalid", "out of memory", "not found", "buffer too small"};

    return (size_t)status < COUNT_OF(names) ? names[status] : "unknown status";
}

const char *cubinsplice_version(void)
{
    return CUBINSHIM_VERSION;
}

struct arena api_arena(const cubinsplice_allocator *allocator)
{
    return allocator ? (struct arena){.allocator = {allocator->allocate, allocator->release, allocator->context}}
                     : (struct arena){0};
}

cubinsplice_status api_status(bool ok, cubinsplice_status special, const struct error *err, cubinsplice_error *error)
{
    if (error)
        memcpy(error->message, ok ? "" : err->text, ok ? 1 : strlen(err->text) + 1);
    if (ok)
        return CUBINSPLICE_OK;
    if (special)
        return special;
    if (err->code == ERROR_REFUSED)
        return CUBINSPLICE_REFUSED;
    return err->code == ERROR_MEMORY ? CUBINSPLICE_NO_MEMORY : CUBINSPLICE_INVALID;
}

bool api_adopt(struct arena *arena, cubinsplice_cubin *cubin, struct span image, struct error *err)
{
    struct cubin *graph = cubin_read(arena, image, err);
    __typeof__(cubin->notes) notes = {0};
    struct note note;

    if (!graph)
        return false;
    cubin_index_names(graph);
    for (uint32_t id = 1; id < graph->sections.count; id++)
        for (struct span rest = section_bytes(graph, id);
             section_at(graph, id)->type == SHT_NOTE && note_next(&rest, &note);)
            LIST_PUSH(arena, notes,
                      (cubinsplice_note){section_at(graph, id)->name, arena_text(arena, note.owner), note.type,
                                         note.contents.data, note.contents.size});
    cubin->current = arena;
    cubin->image = image;
    cubin->graph = graph;
    cubin->notes = notes;
    return true;
}

static bool allocate_cubin(struct arena *arena, void *cubin, struct error *err)
{
    (void)err;
    *(cubinsplice_cubin **)cubin = ARENA_NEW(arena, cubinsplice_cubin, 1);
    return true;
}

static bool read_image(struct arena *arena, void *context, struct error *err)
{
    cubinsplice_cubin *cubin = context;

    return api_adopt(arena, cubin, cubin->image, err);
}

cubinsplice_status cubinsplice_open(const void *image, size_t size, const cubinsplice_allocator *allocator,
                                    cubinsplice_cubin **cubin, cubinsplice_error *error)
{
    struct arena home = api_arena(allocator);
    struct error err;

    if (!image || !cubin)
        return api_status(invalid(&err, "an argument is NULL"), CUBINSPLICE_OK, &err, error);
    *cubin = NULL;

    bool ok = arena_run(&home, allocate_cubin, cubin, &err);
    if (ok) {
        **cubin = (cubinsplice_cubin){
            .home = home, .arenas = {api_arena(allocator), api_arena(allocator)}, .image = span_of(image, size)};
        ok = arena_run(&(*cubin)->arenas[0], read_image, *cubin, &err);
    }
    if (!ok) {
        cubinsplice_close(*cubin);
        *cubin = NULL;
    }
    return api_status(ok, CUBINSPLICE_OK, &err, error);
}

void cubinsplice_close(cubinsplice_cubin *cubin)
{
    if (!cubin)
        return;

    struct arena home = cubin->home;
    arena_release(&cubin->arenas[0]);
    arena_release(&cubin->arenas[1]);
    arena_release(&home);
}

bool api_write(struct arena *arena, const struct cubin *graph, cubinsplice_output *output, cubinsplice_status *status,
               struct error *err)
{
    const struct allocator *allocator = &arena->allocator;
    struct layout layout;

    if (!cubin_lay_out(arena, graph, &layout, err))
        return false;
    output->size = layout.size;
    if (!output->data) {
        output->data = allocator->allocate ? allocator->allocate(allocator->context, layout.size) : malloc(layout.size);
        if (!output->data)
            arena_exhausted(arena);
        output->capacity = layout.size;
    }
    if (output->capacity < layout.size) {
        *status = CUBINSPLICE_TOO_SMALL;
        return invalid(err, "the result needs %zu bytes, and the buffer has %zu", layout.size, output->capacity);
    }
    cubin_emit(graph, &layout, output->data);
    return true;
}
