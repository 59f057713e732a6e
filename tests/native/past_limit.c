/* Reads the cubins of an image, and prints whether a limit is why that fails, and the error. */
#include "base/file.h"
#include "base/limits.h"
#include "cubin/cubin.h"
#include "fatbin/image.h"

#include <stdio.h>

static bool read_cubins(struct arena *arena, void *path, struct error *err)
{
    struct image image;
    struct span bytes;

    if (!file_read(arena, path, LIMIT_IMAGE_BYTES, &bytes, NULL, err) || !image_open(arena, bytes, &image, err))
        return false;
    FOR_EACH_ENTRY (entry, &image)
        if (!entry_unpack(arena, entry, &bytes, err) || !cubin_read(arena, bytes, err))
            return failed_in(err, "an entry");
    return true;
}

int main(int argc, char **argv)
{
    struct error err = {.past_limit = true};

    if (argc == 2 && !arena_run_once(read_cubins, argv[1], &err))
        printf("%s: %s\n", err.past_limit ? "past" : "malformed", err.text);
    return 0;
}
