/* What a rule has to do with a program's functions, going by their names alone. */
#pragma once

#include "cubin/kinship.h"
#include "rules/sites.h"

/* A function among `names` that the rule would look at in that site, or NULL. */
const char *rule_first_namesake(struct arena *arena, const struct rule *rule, const text_list *names,
                                const struct site *site, const struct plan_host *host);

/*
 * `names` are all of a program's functions. If the rule has one of them only under another mangled name, that becomes
 * `*function`, and the result says so; otherwise it is NULL.
 */
const char *rule_changed_signature(struct arena *arena, const struct rule *rule, const text_list *names,
                                   const char **function);

/* Likewise for renamings that have been found in one site. */
const char *rule_explain_renaming(struct arena *arena, const struct rule *rule, const renaming_list *renamings,
                                  const struct site *site, const struct plan_host *host, const char **function);
