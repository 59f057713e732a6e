#include "registry/origins.h"

#include "base/file.h"
#include "base/limits.h"
#include "host/caller_memory.h"
#include "host/lock.h"

#include <limits.h>
#include <stdlib.h>

#define REMEMBERED_FILES 64u

struct remembered_image remembered_images[REMEMBERED_IMAGES];

/* LOCK_NOTES. A file's module is remembered with the address of its cell here as its image. */
static char *remembered_files[REMEMBERED_FILES];

void origin_note_file(const void *handle, const char *path)
{
    char **cell = &remembered_files[handle_hash(handle) % REMEMBERED_FILES], *copy = strdup(path);

    lock_take(LOCK_NOTES);
    free(*cell);
    *cell = copy;
    lock_drop(LOCK_NOTES);
    origin_note_image(handle, cell);
}

static const void *remembered_image(const void *handle)
{
    const struct remembered_image *cell = &remembered_images[handle_hash(handle) % REMEMBERED_IMAGES];

    return cell->handle == handle ? cell->image : NULL;
}

void origin_note_alias(const void *module, const void *library)
{
    origin_note_image(module, remembered_image(library));
}

struct origin origin_of_source(struct arena *arena, const void *source, bool is_path)
{
    struct origin origin = {.file = is_path ? source : caller_memory_file(arena, source)};
    struct caller_image given;
    struct span bytes = {0};
    struct error gone;

    /* The program may have freed or deleted it since. */
    if (!is_path && caller_image_measure(source, true, &given))
        bytes = caller_memory_copy(arena, given.bytes);
    if ((is_path && !file_read(arena, source, LIMIT_IMAGE_BYTES, &bytes, NULL, &gone)) ||
        !image_open(arena, bytes, &origin.image, &gone))
        origin.image = (struct image){0};
    return origin;
}

struct origin origin_of_module(struct arena *arena, const void *handle)
{
    const void *source = remembered_image(handle);

    if ((uintptr_t)source - (uintptr_t)remembered_files >= sizeof remembered_files)
        return origin_of_source(arena, source, false);

    char *path = ARENA_NEW(arena, char, PATH_MAX);
    lock_take(LOCK_NOTES);
    if (*(char *const *)source)
        strncpy(path, *(char *const *)source, PATH_MAX - 1);
    lock_drop(LOCK_NOTES);
    return origin_of_source(arena, path, true);
}
