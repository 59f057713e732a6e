/* Swaps kernels in the program's own executable, where no twin can be made. */
#pragma once

#include "graphs/recipe.h"

/* Sets each node that does not run what the recipe says. The executable is claimed, and its context is current. */
bool set_in_place(struct executable *executable, const struct recipe *recipe, struct error *err);
