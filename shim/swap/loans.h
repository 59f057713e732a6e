/* Keeps a variable that two files add one variable, though each file runs from a module of its own. */
#pragma once

#include "swap/variants.h"

/* The variables that the files of a plan have in common, where one of those files runs already and goes on running. */
loan_list loans_for_plan(struct arena *arena, struct module *module, const outcome_list *planned);

/* NULL if the variable is not among them. */
const struct loan *loan_of(struct arena *arena, const loan_list *loans, const char *variable);
