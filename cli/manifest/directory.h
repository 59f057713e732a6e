/* An unpacked cubin on disk. */
#pragma once

#include "cubin/cubin.h"

/* Gives the cubin's bytes, and adds the path of each file that it read to `inputs`. sm 0 keeps the capsules. */
bool manifest_pack_directory(struct arena *arena, const char *directory, struct arch drop_capsules_for,
                             struct span *image, text_list *inputs, struct error *err);

/* `output` must be new or empty. */
bool manifest_write_directory(struct arena *arena, const struct cubin *cubin, const char *output, struct error *err);
