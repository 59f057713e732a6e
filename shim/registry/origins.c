#include "registry/origins.h"

#include "base/file.h"
#include "base/limits.h"
#include "host/caller_memory.h"
#include "host/lock.h"
#include "host/objects.h"

#include <stdlib.h>

#define REMEMBERED_FILES 256u

struct remembered_image remembered_images[REMEMBERED_IMAGES];

/* LOCK_NOTES. A module from a file has the address of this table as its image. */
static struct remembered_file {
    const void *handle;
    char *path;
} remembered_files[REMEMBERED_FILES];

/* It takes over `path`, which may be NULL. */
static void remember_file(const void *handle, char *path)
{
    struct remembered_file *cell = &remembered_files[handle_hash(handle) % REMEMBERED_FILES];

    lock_take(LOCK_NOTES);
    free(cell->path);
    *cell = (struct remembered_file){handle, path};
    lock_drop(LOCK_NOTES);
    origin_note_image(handle, remembered_files);
}

/* A copy to free, or NULL if another module has taken its cell. */
static char *remembered_path(const void *handle)
{
    const struct remembered_file *cell = &remembered_files[handle_hash(handle) % REMEMBERED_FILES];

    lock_take(LOCK_NOTES);
    char *path = cell->handle == handle && cell->path ? strdup(cell->path) : NULL;
    lock_drop(LOCK_NOTES);
    return path;
}

void origin_note_file(const void *handle, const char *path)
{
    remember_file(handle, strdup(path));
}

static const void *remembered_image(const void *handle)
{
    const struct remembered_image *cell = &remembered_images[handle_hash(handle) % REMEMBERED_IMAGES];

    return cell->handle == handle ? cell->image : NULL;
}

void origin_note_alias(const void *module, const void *library)
{
    const void *image = remembered_image(library);

    if (image == remembered_files)
        remember_file(module, remembered_path(library));
    else
        origin_note_image(module, image);
}

struct origin origin_of_source(struct arena *arena, const void *source, bool is_path)
{
    struct origin origin = {.file = is_path ? source : object_file_at(arena, source)};
    struct span bytes = {0};
    struct error gone;

    /* The program may have freed or deleted it since. */
    if (!is_path)
        bytes = caller_image_copy(arena, source);
    if ((is_path && !file_read(arena, source, LIMIT_IMAGE_BYTES, &bytes, NULL, &gone)) ||
        !image_open(arena, bytes, &origin.image, &gone))
        origin.image = (struct image){0};
    return origin;
}

struct origin origin_of_module(struct arena *arena, const void *handle)
{
    const void *source = remembered_image(handle);

    if (source != remembered_files)
        return origin_of_source(arena, source, false);

    char **path = arena_defer_free(arena);
    *path = remembered_path(handle);
    return *path ? origin_of_source(arena, *path, true) : (struct origin){0};
}
