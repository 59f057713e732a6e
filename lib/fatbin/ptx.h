/* Just enough of PTX to find its directives and names. */
#pragma once

#include "base/span.h"
#include "cubin/arch.h"

/* Takes the next word, string or punctuation mark off `rest`, skipping comments. */
bool ptx_next_token(struct span *rest, struct span *token);

static inline bool ptx_token_is(struct span token, const char *text)
{
    return span_equal(token, span_of_text(text));
}

/* Its .target; sm 0 if the text is not PTX. */
struct arch ptx_target(struct span text);

/* Its .version, as 90 for 9.0. */
unsigned ptx_version(struct span text);

/* Whether it was compiled with -G. */
bool ptx_is_for_debugging(struct span text);

/* Takes everything up to the next .entry's or .func's name off `rest`. */
bool ptx_next_function(struct span *rest, struct span *name, bool *kernel);

/* `rest` is as ptx_next_function() left it. False for a mere declaration. */
bool ptx_function_has_body(struct span rest);
