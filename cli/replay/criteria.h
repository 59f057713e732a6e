/* The flags that say how results are judged. `try` has them too. */
#pragma once

#include "base/command.h"
#include "replay/replay.h"

enum { CRITERION_TYPE, CRITERION_TOLERANCE, CRITERION_IGNORE, CRITERION_TIMEOUT, CRITERIA };

// clang-format off
#define CRITERIA_FLAGS                                                                                \
    {"type", 0, "[P=]T", "what parameter P, counted from 0, points to: f32, f16, bf16, f64, i32..."}, \
    {"tolerance", 0, "X", "the error that is still `close`, as a part of the value; 0 for none"},     \
    {"ignore", 0, "P", "leave out a parameter or variable, such as a workspace"},                     \
    {"timeout", 0, "SECONDS", "when a kernel counts as hung (10)"}
// clang-format on

/* `first` is the position of those flags in the command's. */
bool criteria_read(const struct invocation *call, int first, struct criteria *criteria);

/* Says which parameters that the user named are in no record. */
void criteria_say_unused(const struct replay *replay);
