/* A program that does one thing many times, to be measured with the shim and without. */
#include "fatbin/image.h"
#include "routes.h"
#include "timing.h"

#include <dlfcn.h>
#include <malloc.h>

static LIST(struct image) images;

static size_t heap_in_use(void)
{
    return mallinfo2().uordblks + mallinfo2().hblkhd;
}

static void unpack_for_gb10(struct arena *arena, struct error *err)
{
    struct arena *scratch = arena_child(arena);
    const double start = now();
    struct span contents;

    for (size_t i = 0; i < images.count; i++)
        FOR_EACH_ENTRY (entry, &images.items[i]) {
            MUST(entry->header.kind != ENTRY_CUBIN || !sm_is_12x(entry->arch.sm) ||
                 entry_unpack(scratch, entry, &contents, err));
            arena_release(scratch);
        }
    printf("unpack %g\n", now() - start);
}

/* As the CUDA runtime does: in a wrapper, with the promise that the image stays. */
static void load_all(struct arena *arena)
{
    struct fatbin_wrapper *wrappers = ARENA_NEW(arena, struct fatbin_wrapper, images.count);
    __typeof__(cuLibraryLoadData) *load = CALL(cuLibraryLoadData);
    CUlibraryOption preserved = CU_LIBRARY_BINARY_IS_PRESERVED;
    const size_t before = heap_in_use();
    const double start = now();
    CUlibrary library;

    for (size_t i = 0; i < images.count; i++) {
        wrappers[i] = (struct fatbin_wrapper){WRAPPER_MAGIC, 1, images.items[i].bytes.data, NULL};
        MUST(!load(&library, &wrappers[i], NULL, NULL, 0, &preserved, (void *[]){(void *)1}, 1));
    }
    printf("load %g\nkept %zu\n", now() - start, heap_in_use() - before);
}

static bool libraries(struct arena *arena, void *paths, struct error *err)
{
    struct image image;
    struct span rest;

    for (char **path = paths; *path; path++) {
        rest.data = (const uint8_t *)read_whole_file(*path, &rest.size);
        while (fatbin_find_next(arena, &rest, &image))
            LIST_PUSH(arena, images, image);
    }
    load_all(arena);
    unpack_for_gb10(arena, err);
    return true;
}

static void repeat(const char *what, const char *image, long count)
{
    __typeof__(cuModuleLoadData) *load = CALL(cuModuleLoadData);
    void *libc = dlopen("libc.so.6", RTLD_NOW);
    const size_t before = heap_in_use();
    const double start = now();
    CUmodule module;

    MUST(!load(&module, image));
    for (long i = 0; i < count; i++)
        MUST(strcmp(what, "load") == 0 ? !load(&module, image) : dlsym(libc, "qsort") != NULL);
    printf("time %g\nkept %zu\n", now() - start, heap_in_use() - before);
}

int main(int argc, char **argv)
{
    CUcontext context;

    MUST(argc >= 3);
    route_choose("look-up-v2");
    MUST(!CALL(cuDevicePrimaryCtxRetain)(&context, 0) && !CALL(cuCtxSetCurrent)(context));
    if (strcmp(argv[1], "libraries") == 0)
        return !arena_run_once(libraries, argv + 2, &(struct error){0});
    repeat(argv[1], read_whole_file(argv[2], &(size_t){0}), strtol(argv[3], NULL, 10));
    return 0;
}
