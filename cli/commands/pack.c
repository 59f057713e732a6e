#include "base/command.h"
#include "base/file.h"
#include "base/limits.h"
#include "code/input.h"
#include "manifest/manifest.h"

enum { FLAG_OUTPUT, FLAG_DROP_CAPSULE };

/* A directory that someone sent could otherwise put the user's own files into the cubin. */
static bool read_inside(struct arena *arena, const char *directory, const char *name, size_t limit,
                        struct span *contents, struct error *err)
{
    const char *path = path_join(arena, directory, name);
    struct stat link, opened;

    if (lstat(path, &link) != 0)
        return invalid(err, "%s: %m", path);
    if (S_ISLNK(link.st_mode))
        return invalid(err, "%s: it is a symbolic link, and nothing outside the directory is read", path);
    return file_read(arena, path, limit, contents, &opened, err) &&
           (file_status_equal(&link, &opened) || invalid(err, "%s: it changed while it was being read", path));
}

static bool read_section(void *directory, struct arena *arena, const char *name, struct span *contents,
                         struct error *err)
{
    return read_inside(arena, directory, name, LIMIT_IMAGE_BYTES, contents, err);
}

static bool pack(const struct invocation *call, int *status)
{
    const char *output = flag_required(call, FLAG_OUTPUT), *directory = call->operands.items[0];
    struct manifest_source source = {path_join(call->arena, directory, MANIFEST_NAME), .read_file = read_section,
                                     .context = (void *)directory};
    struct span image;

    (void)status;
    return output && flag_arch(call, FLAG_DROP_CAPSULE, &source.drop_capsules_for) &&
           read_inside(call->arena, directory, MANIFEST_NAME, LIMIT_MANIFEST_BYTES, &source.text, call->err) &&
           manifest_pack(call->arena, &source, &image, call->err) &&
           write_output(call->arena, output, image, call->err);
}

const struct command pack_command = {
    .name = "pack",
    .usage = "DIR [--drop-capsule SM] -o CUBIN",
    .summary = "Join an unpacked cubin again",
    .details = "From sm_100 on, an edit to .text alone leaves the function's Mercury capsule stale, and is refused.\n\n"
               "Examples:\n"
               "  cubinshim pack kernel -o kernel.cubin\n"
               "  cubinshim pack kernel --drop-capsule sm_121 -o kernel.cubin\n",
    .flags = {{"output", 'o', "CUBIN", "the file to write"},
              {"drop-capsule", 0, "SM", "drop the Mercury sections; the result is for this exact architecture"}},
    .fewest_operands = 1,
    .most_operands = 1,
    .run = pack,
};
