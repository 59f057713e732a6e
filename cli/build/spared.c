/* Keeps what `build` writes from landing on a file that it reads. */
#include "base/file.h"
#include "build/build.h"
#include "rules/template.h"

static bool is_earlier_result(struct arena *arena, const struct image *image)
{
    const struct template *pin = NULL;
    const struct cubin *cubin;
    struct error unreadable;
    struct span contents;

    return image->entries.count && entry_unpack(arena, image->entries.items, &contents, &unreadable) &&
           (cubin = cubin_read(arena, contents, &unreadable)) && template_from_note(arena, cubin, &pin, &unreadable) &&
           pin;
}

bool build_check_spared(const struct build *b, const char *flag, const char *path)
{
    const text_list *headers = &b->translator.edits_headers;

    for (size_t i = 0; i < b->target.images.count; i++) {
        const struct located_image *located = &b->target.images.items[i];

        if (!located->number && paths_are_one_file(located->path, path) &&
            !is_earlier_result(b->arena, &located->image))
            return check_inputs_spared(flag, path, &located->path, 1, b->err);
    }
    return check_inputs_spared(flag, path, headers->items, headers->count, b->err);
}
