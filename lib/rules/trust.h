/* A replacement is code, and the configuration chooses it, so neither is taken from a stranger. */
#pragma once

#include "base/arena.h"

#include <sys/stat.h>

/* `status` is that of the opened file. */
bool file_is_trusted(struct arena *arena, const char *path, const struct stat *status, struct error *err);
