#include "code/dumped_ptx.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/text.h"
#include "jit/compiler.h"

struct span file_beside_cubin(struct arena *arena, const char *cubin_path, const char *ending)
{
    struct error absent;
    struct span contents;

    if (!text_ends_with_any_case(cubin_path, ".cubin"))
        return span_of(NULL, 0);

    const char *path = arena_printf(arena, "%.*s%s", (int)(strlen(cubin_path) - strlen(".cubin")), cubin_path, ending);
    return file_read(arena, path, LIMIT_IMAGE_BYTES, &contents, NULL, &absent) ? contents : span_of(NULL, 0);
}

/* Triton's cache and `extract` also put PTX beside cubins, but not under a bare hash. */
static bool is_named_by_hash(const char *path)
{
    const char *name = path_base_name(path);

    return strspn(name, "0123456789abcdef") == HASH_DIGITS && text_equal(name + HASH_DIGITS, ".cubin");
}

bool dumped_ptx_find(struct arena *arena, const char *cubin_path, struct ptx_origin *dumped)
{
    *dumped = (struct ptx_origin){0};
    if (!is_named_by_hash(cubin_path) && !file_beside_cubin(arena, cubin_path, ".options").data)
        return false;
    for (size_t number = 1;; number++) {
        const char *part = number == 1 ? "" : arena_printf(arena, ".%zu", number);
        const struct span text = file_beside_cubin(arena, cubin_path, arena_printf(arena, "%s.ptx", part)),
                          options = file_beside_cubin(arena, cubin_path, arena_printf(arena, "%s.options", part));

        if (!text.data)
            break;
        LIST_PUSH(arena, dumped->sources, (struct ptx_source){text, options.data ? (const char *)options.data : ""});
    }
    if (!dumped->sources.count)
        return false;
    dumped->linked = dumped->sources.count > 1 || jit_options_are_relocatable(arena, dumped->sources.items[0].options);
    return true;
}
