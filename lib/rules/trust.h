/* A replacement is code, and the configuration chooses it, so neither is taken from a stranger. */
#pragma once

#include "rules/source.h"

/* `status` is that of the opened file. */
bool file_is_trusted(struct arena *arena, const char *path, const struct stat *status, struct error *err);

/* Of a file that has been read. Notes in its source what the answer rests on, and may set its delay. */
bool source_is_trusted(struct arena *arena, struct source_reading *reading, struct error *err);
