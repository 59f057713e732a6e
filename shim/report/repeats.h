/* Thins out an event that keeps coming, and still accounts for each occasion. */
#pragma once

#include "base/arena.h"

/* How many occasions the line with this text now stands for. 0 if it is to be left out. */
uint64_t repeats_count(const char *text);

/* Gives one thinned event with how often it came since its last line, and forgets it. NULL if there is no more. */
const char *repeats_take_unwritten(struct arena *arena, uint64_t *times);
