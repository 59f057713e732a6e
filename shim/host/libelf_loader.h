#pragma once

#include "base/error.h"

/* Must have succeeded before anything reads a cubin. Takes the loader's lock, so hold none of ours. */
bool libelf_open(struct error *err);
