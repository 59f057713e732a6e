#include "replacements/bypass.h"

#include "base/file.h"
#include "base/text.h"
#include "driver/driver.h"
#include "host/caller_memory.h"
#include "host/objects.h"
#include "host/symbols.h"

#include <stdlib.h>

#define PIECE_BYTES ((size_t)64 << 10)
#define MOST_BYTES_OF_A_SEGMENT ((size_t)8 << 20)

static const char *const load_calls[] = {"cuModuleLoad",          "cuModuleLoadData",  "cuModuleLoadDataEx",
                                         "cuModuleLoadFatBinary", "cuLibraryLoadData", "cuLibraryLoadFromFile"};

static atomic_bool looked_up, has_old_runtime;

void bypass_note_look_up(void)
{
    looked_up = true;
}

void bypass_note_old_look_up(void)
{
    has_old_runtime = true;
}

bool bypass_driver_is_loaded(void)
{
    return looked_up || driver_export("cuInit");
}

bool bypass_driver_was_used(void)
{
    CUcontext context;

    return looked_up || DRIVER(cuCtxGetCurrent)(&context) != CUDA_ERROR_NOT_INITIALIZED;
}

struct search {
    uintptr_t calls[COUNT_OF(load_calls)];
    struct arena *scratch;
};

/* From a copy, since a program may have made some of its own pages unreadable. */
static bool holds_a_call(const struct search *search, uintptr_t start, size_t size)
{
    for (size_t done = 0; done < size; done += PIECE_BYTES) {
        arena_release(search->scratch);

        const struct span piece =
            caller_memory_copy(search->scratch, span_of((const void *)(start + done), min64(size - done, PIECE_BYTES)));
        for (size_t at = 0; at + sizeof start <= piece.size; at += sizeof start)
            for (size_t call = 0; load64(piece.data + at) && call < COUNT_OF(load_calls); call++)
                if (load64(piece.data + at) == search->calls[call])
                    return true;
    }
    return false;
}

/* A preload that hooks the driver has its calls too, and so have we and the driver. */
static bool is_entitled(const char *path)
{
    const char *name = path_base_name(path), *preloads = secure_getenv("LD_PRELOAD");

    return text_starts_with(name, "libcuda.") || text_starts_with(name, "libcubinshim") ||
           (name[0] && preloads && strstr(preloads, name));
}

static bool has_a_call_in_its_data(const struct search *search, const struct object *object)
{
    for (size_t i = 0; i < object->segment_count; i++) {
        const Elf64_Phdr *segment = &object->segments[i];

        if (segment->p_type == PT_LOAD && (segment->p_flags & PF_W) &&
            holds_a_call(search, (object->base + segment->p_vaddr) / sizeof(void *) * sizeof(void *),
                         min64(segment->p_memsz, MOST_BYTES_OF_A_SEGMENT)))
            return true;
    }
    return false;
}

static const char *find_holder(struct arena *arena)
{
    struct search search = {.scratch = arena_child(arena)};
    const object_list objects = objects_list(arena);

    /* Whoever got them from us has our wrappers instead. */
    for (size_t i = 0; i < COUNT_OF(load_calls); i++)
        search.calls[i] = (uintptr_t)driver_export(load_calls[i]);
    for (size_t i = 0; i < objects.count; i++)
        if (!is_entitled(objects.items[i].name) && has_a_call_in_its_data(&search, &objects.items[i]))
            return object_path(objects.items[i].name);
    return NULL;
}

const char *bypass_find(struct arena *arena)
{
    if (has_old_runtime)
        return "the program has a CUDA 11 runtime, which loads its kernels by a route that cannot be hooked; build it "
               "with CUDA 12 or later";

    const char *holder = find_holder(arena);
    return holder ? arena_printf(arena,
                                 "%s has the driver's own load calls, as a library does that is opened with "
                                 "RTLD_DEEPBIND; open it without that flag",
                                 holder)
                  : NULL;
}
