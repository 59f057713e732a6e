/* The GPU code in a cubin, a fatbin, PTX, an executable, a library or a dump directory. */
#pragma once

#include "code/filter.h"
#include "cubin/cubin.h"
#include "fatbin/image.h"

struct located_image {
    const char *path;
    size_t number; /* from 1, among the fatbins and then the bare cubins of a host file; 0 if it is the whole file */
    struct image image;
};

struct input {
    const char *path;
    struct span bytes; /* none for a directory */
    LIST(struct located_image) images;
    LIST(struct located_image) unreadable; /* a host file's bare cubins that cubin_read() refuses */
};

/* With `may_be_empty`, a host file without GPU code is no error. */
bool input_open(struct arena *arena, const char *path, bool may_be_empty, struct input *input, struct error *err);

/* The two steps of input_open() for a file. `path` is only a name to the second. */
bool input_map_file(struct arena *arena, const char *path, struct span *bytes, struct error *err);
bool input_from_bytes(struct arena *arena, const char *path, struct span bytes, struct input *input, struct error *err);

/* A program, a library, an object file or a static archive. */
bool is_host_file(struct span bytes);

/* Where a file that was linked with -rdc keeps its code as it was before linking. Empty for other files. */
struct span input_unlinked_parts(const struct input *input);

static inline bool image_lies_in(const struct image *image, struct span bytes)
{
    return (uintptr_t)image->bytes.data - (uintptr_t)bytes.data < bytes.size;
}

/* Without the code that a program built with -rdc also holds as it was before linking, which never runs. */
bool input_open_running_code(struct arena *arena, const char *path, struct input *input, struct error *err);

/* "app" or "libx.so#12". */
const char *located_name(struct arena *arena, const struct located_image *located);

/* One entry, unpacked. */
struct unit {
    const struct located_image *located;
    const struct entry *entry;
    struct arch arch;
    struct span contents;
    struct cubin *cubin; /* NULL for PTX and Tile IR */
};

/*
 * What --arch means. With a suffix it names code. Without one it names a device, and takes the entries of its own SM,
 * and an older one if that is what the driver would run. sm 0 takes all.
 */
bool entry_is_for(const struct image *image, const struct entry *entry, struct arch arch);

/*
 * A dump holds a fatbin's entries as separate files. Marks, by image, each that has a newer twin which the device would
 * prefer.
 */
const bool *input_find_outranked(struct arena *arena, const struct input *input, struct arch device);

struct walk {
    struct arch arch;      /* as entry_is_for() takes it */
    struct filter *filter; /* only units with a function that it selects; may be NULL */
    bool with_ptx;
    /* `scratch` and the unit are released afterwards. */
    bool (*visit)(struct arena *scratch, const struct unit *unit, void *context, struct error *err);
    void *context;
};

bool input_walk(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err);

/* Visits the Tile IR, which input_walk() does not. Its functions are not known, so a filter selects none of it. */
bool input_walk_tile_ir(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err);

/*
 * `names` gets the patterns, with each code hash among them replaced by the names of the input's functions that have
 * it. Refuses a hash that none has.
 */
bool input_names_for_hashes(struct arena *arena, const struct input *input, struct arch arch, const text_list *patterns,
                            text_list *names, struct error *err);

/* A copy of a cubin unit that outlasts the walk, with its names indexed. */
struct unit unit_keep(struct arena *arena, const struct unit *unit);

/* A file that must be one cubin. */
struct cubin *input_read_cubin(struct arena *arena, const char *path, struct span *bytes, struct error *err);

/* For a walk whose visitor writes or prints: a handle is known to be ambiguous only once all has been read. */
bool input_check_handles(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err);

/* Makes the directory that it lies in, too. */
bool write_output(struct arena *arena, const char *path, struct span contents, struct error *err);
