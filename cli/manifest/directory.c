#include "manifest/directory.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/tools.h"
#include "manifest/manifest.h"

#include <errno.h>
#include <stdio.h>

struct directory_reader {
    struct arena *arena; /* of `paths` */
    const char *directory;
    text_list *paths; /* of the files read so far */
};

/* A directory that someone sent could otherwise put the user's own files into the cubin. */
static bool read_inside(struct arena *arena, const struct directory_reader *reader, const char *name, size_t limit,
                        struct span *contents, struct error *err)
{
    const char *path = path_join(reader->arena, reader->directory, name);
    struct stat link, opened;

    LIST_PUSH(reader->arena, *reader->paths, path);
    if (lstat(path, &link) != 0)
        return invalid(err, "%s: %m", path);
    if (S_ISLNK(link.st_mode))
        return invalid(err, "%s: it is a symbolic link, and nothing outside the directory is read", path);
    return file_read(arena, path, limit, contents, &opened, err) &&
           (file_status_equal(&link, &opened) || invalid(err, "%s: it changed while it was being read", path));
}

static bool read_section(void *reader, struct arena *arena, const char *name, struct span *contents, struct error *err)
{
    return read_inside(arena, reader, name, LIMIT_IMAGE_BYTES, contents, err);
}

bool manifest_pack_directory(struct arena *arena, const char *directory, struct arch drop_capsules_for,
                             struct span *image, text_list *inputs, struct error *err)
{
    struct directory_reader reader = {arena, directory, inputs};
    struct manifest_source source = {path_join(arena, directory, MANIFEST_NAME), .read_file = read_section,
                                     .context = &reader, .drop_capsules_for = drop_capsules_for};

    return read_inside(arena, &reader, MANIFEST_NAME, LIMIT_MANIFEST_BYTES, &source.text, err) &&
           manifest_pack(arena, &source, image, err);
}

bool manifest_write_directory(struct arena *arena, const struct cubin *cubin, const char *output, struct error *err)
{
    manifest_files files = {0};
    const struct span manifest = manifest_write(arena, cubin, &files);

    LIST_PUSH(arena, files, (struct manifest_file){MANIFEST_NAME, manifest});

    /* Filled under another name, so that it appears whole, and never over edits that are already there. */
    char *directory = arena_strdup(arena, output);
    for (size_t length = strlen(directory); length > 1 && directory[length - 1] == '/';)
        directory[--length] = '\0';

    const char *parent = path_directory(arena, directory);
    const char *draft = file_make_directory(arena, parent, 0777, err) ? scratch_directory(arena, parent, err) : NULL;
    for (size_t i = 0; draft && i < files.count; i++)
        if (!file_replace(arena, path_join(arena, draft, files.items[i].name), files.items[i].contents, 0644, err))
            return false;
    return draft && (rename(draft, directory) == 0 ||
                     invalid(err, "%s: %m%s", output, errno == ENOTEMPTY ? "; give a new or empty directory" : ""));
}
