/* Notes the calls that configure a kernel. Reading its attributes back would miss those that we never heard of. */
#pragma once

#include "registry/records.h"

/* `function` is a CUfunction's record, or NULL if the call is for every context on `call->device`. */
void attributes_record(struct kernel *kernel, struct handle *function, const struct attribute_call *call);

/* Configures `other` as the program has configured that kernel in this context, but for one attribute, or -1. */
CUresult attributes_replay(const struct kernel *kernel, const struct context *context, CUfunction other, int left_out);
