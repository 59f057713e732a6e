/* The `ab` and `profile` events of every release. */
#pragma once

#include "timing/results.h"

/* Borrows the event's strings. False if it names no function. */
bool result_from_event(struct arena *arena, json_object *event, bool compares, struct kernel_result *result);
