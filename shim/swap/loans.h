/*
 * If the replacements of several kernels add the same variable, they must share it, though each runs from a second
 * module of its own. So one module holds it, and lends it to the others.
 */
#pragma once

#include "swap/second_image.h"

/* Each adds to a table from names' keys to loans. The first offer of a variable stands. */
void loans_offer_image(struct arena *arena, struct table *lendable, struct second_image *image);
void loans_offer_splices(struct arena *arena, struct table *lendable, const outcome_list *spliced_at_load);

/* Whether one of the variables that those add is offered from a second module. */
bool loans_reach_second_module(struct arena *arena, const struct table *lendable, const outcome_list *outcomes);
