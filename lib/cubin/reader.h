/* The state of one call of cubin_read(). */
#pragma once

#include "cubin/cubin.h"

struct reader {
    struct cubin *cubin;
    struct span image;
    uint64_t *offsets; /* of each section in the file */
    struct span segments;
    struct error *err;
};

/* ---- file_style.c ---- */

/* Sets the cubin's `style`, and each section's slack and alias. */
bool file_style_measure(struct reader *r);

/* Once the cubin is connected: sets `layout_understood`, by laying it out as the writer would. */
void file_style_confirm(struct reader *r);
