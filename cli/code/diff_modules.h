/* Decides which cubin of one input is compared with which of the other. */
#pragma once

#include "code/diff_functions.h"

/* Prints the differences, and counts them in `c`. */
bool compare_files(struct comparing *c, const char *first, const char *second, struct arch arch, struct error *err);
