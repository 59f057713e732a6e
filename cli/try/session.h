/* The loop of `try`: build each save, replay it on each record, and let the program time what was right. */
#pragma once

#include "try/source.h"
#include "try/workspace.h"

struct try_request {
    text_list program;
    text_list build_flags, compiler_flags, replay_flags;
    const char *output;
    bool json;
};

/* In the keeper. `status` becomes the exit status, or minus the signal that ended it. */
bool session_run(struct arena *arena, const struct try_request *request, struct watched_source *source,
                 struct workspace *workspace, int *status, struct error *err);
