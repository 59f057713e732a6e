/* Writes lines to the event file, which other processes may share. No descriptor is kept, since hosts close them. */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/* A line that can be written over. All zeros is none. */
struct event_place {
    off_t offset;
    size_t size;
    uint64_t hash;
};

/* With a `place`, it leaves room for the line to grow, and says where it is. */
bool event_file_append(struct arena *arena, const char *path, struct span line, struct event_place *place,
                       struct error *err);

/* False if the line does not fit, or the place no longer holds what we wrote: the file may have been rotated. */
bool event_file_overwrite(struct arena *arena, const char *path, struct span line, struct event_place *place);
