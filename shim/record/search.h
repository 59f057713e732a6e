/*
 * Finds the memory that a launch can reach. Nothing says which words are pointers, so each aligned one that lies in the
 * driver's memory is taken for one. A false hit costs only a copy.
 */
#pragma once

#include "cubin/function.h"
#include "record/pause.h"
#include "record/record.h"

/* Starts from the record's parameters and variables, and sets its regions, pointers and `partial`. */
bool search_memory(struct arena *arena, struct record *record, const parameter_list *layout, struct pause *pause,
                   uint64_t most_bytes, struct error *err);
