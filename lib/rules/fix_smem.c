#include "rules/fix_smem.h"

#include "cubin/define_symbols.h"
#include "cubin/write.h"

bool image_define_reserved_symbols(struct arena *arena, const struct image *image, struct span *fixed,
                                   struct error *err)
{
    struct arena *scratch = arena_child(arena);
    change_list changes = {0};

    *fixed = span_of(NULL, 0);
    FOR_EACH_ENTRY (entry, image) {
        struct cubin *cubin;
        struct span bytes;

        if (entry->header.kind != ENTRY_CUBIN || !sm_is_12x(entry->arch.sm))
            continue;
        if (!entry_unpack(scratch, entry, &bytes, err) || !(cubin = cubin_read(scratch, bytes, err)))
            return false;
        if (!cubin_define_reserved_symbols(cubin))
            continue;
        if (!cubin->layout_understood)
            return refuse(err, "its cubin is not laid out as ptxas and nvlink do it");
        if (!cubin_write(scratch, cubin, &bytes, err))
            return false;
        LIST_PUSH(scratch, changes, (struct entry_change){entry, bytes});
    }
    if (changes.count && !image_rewrite(arena, image, &changes, fixed, err))
        return false;
    arena_release(scratch);
    return true;
}
