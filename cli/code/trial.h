/* A splice of one file into one image that the user named, through the same code as the load hook. */
#pragma once

#include "base/command.h"
#include "rules/plan.h"

/* The promises on the command line, and these functions by their exact names. */
struct template template_of_call(const struct invocation *call, const text_list *functions);

/* `template` may be NULL. */
bool trial_splice(struct arena *arena, struct span target, const struct replacement *replacement,
                  const struct template *template, const struct plan_host *host, struct plan *plan, struct error *err);
