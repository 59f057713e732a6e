/* Reads the edit and its original, and tells CUDA, PTX and finished code apart. */
#include "base/file.h"
#include "base/limits.h"
#include "build/build.h"
#include "fatbin/ptx.h"

enum source_kind { KIND_CUDA, KIND_PTX, KIND_FINISHED };

static bool read_source(struct build *b, enum source_role role, const char *path, enum source_kind *kind)
{
    struct span bytes;

    if (!file_read(b->arena, path, LIMIT_IMAGE_BYTES, &bytes, NULL, b->err))
        return false;
    if (is_cubin(bytes) || image_classify(bytes) == IMAGE_FATBIN) {
        *kind = KIND_FINISHED;
        b->files[role] = replacement_from_bytes(b->arena, path, bytes);
        if (b->files[role].problem)
            return invalid(b->err, "%s: %s", path, b->files[role].problem);
        return b->files[role].donors.items[0].cubin ||
               invalid(b->err, "%s: it holds only PTX; `cubinshim extract` takes that out", path);
    }
    *kind = source_is_ptx(path) ? KIND_PTX : KIND_CUDA;
    b->translator.sources[role] = path;
    b->translator.texts[role] = text_without_byte_order_mark(bytes);
    /* A dump's PTX may end in one. */
    if (bytes.size && memchr(bytes.data, '\0', *kind == KIND_PTX ? min64(bytes.size, 64) : bytes.size))
        return invalid(b->err, "%s: neither a cubin, a fatbin nor a source in UTF-8, since it holds NUL bytes", path);
    if (*kind == KIND_CUDA && ptx_target(bytes).sm)
        return invalid(b->err, "%s: it holds PTX, so its name must end in .ptx", path);
    return *kind == KIND_CUDA || ptx_target(bytes).sm ||
           invalid(b->err, "%s: not PTX, which starts with .version and .target", path);
}

bool build_read_sources(struct build *b)
{
    enum source_kind edited, original;

    if (!read_source(b, EDITED, b->source, &edited) ||
        (b->original && !read_source(b, ORIGINAL, b->original, &original)))
        return false;
    b->finished = edited == KIND_FINISHED;
    return !b->original || edited == original ||
           invalid(b->err, "%s and --original %s must be of one kind: CUDA, PTX or finished code", b->source,
                   b->original);
}
