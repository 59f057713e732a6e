/* What `try` says of an edit. Text goes to stderr, since stdout is the program's. */
#pragma once

#include "try/edit.h"

struct answer {
    const char *source;
    const char *file; /* that holds this edit, or NULL */
    bool json;
    bool final; /* nothing more will be learnt */
};

/* Says what is new and worth saying. True if that was a verdict. */
bool answer_news(struct edit *edit, const struct answer *answer);

void answer_error(const struct edit *edit, const struct answer *answer);
