/* Knows a file that a full disk, a stopped writer or a broken download has left unusable. */
#pragma once

#include "base/span.h"

/* A .cubin or a .fatbin. */
bool is_named_as_module(const char *path);

bool is_named_as_ptx(const char *path);

/* Such as `_C.so` or `libops.so.1.2`. */
bool is_named_as_library(const char *path);

/* What is wrong with it, or NULL. The GPU code inside is not looked at. */
const char *find_damage(const char *path, struct span bytes);
