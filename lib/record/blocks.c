#include "base/file.h"
#include "base/hash.h"
#include "record/record.h"

struct block_id block_id_of(struct span contents)
{
    const XXH128_hash_t hash = XXH3_128bits(contents.data, contents.size);

    return (struct block_id){hash.high64, hash.low64};
}

const char *block_id_text(struct arena *arena, struct block_id id)
{
    return arena_printf(arena, HASH_FORMAT HASH_FORMAT, id.high, id.low);
}

bool block_read(struct arena *arena, const char *directory, struct block_id id, size_t size, struct span *contents,
                struct error *err)
{
    const char *path = arena_printf(arena, "%s/" RECORD_BLOCK_DIRECTORY "/%s", directory, block_id_text(arena, id));

    return file_read(arena, path, RECORD_BLOCK_BYTES, contents, NULL, err) &&
           ((contents->size == size && block_id_equal(block_id_of(*contents), id)) ||
            invalid(err, "%s: its contents are not those that were recorded", path));
}
