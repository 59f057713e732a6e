/* The matching rules, for one replacement and one cubin (docs/configuration.md). */
#pragma once

#include "rules/plan.h"
#include "splice/splice.h"

enum verdict {
    VERDICT_UNRELATED, /* no function has a namesake */
    VERDICT_MISSED,
    VERDICT_OTHER_ARCH,
    VERDICT_REFUSED,
    VERDICT_SELECTED,
};

struct selection {
    enum verdict verdict;
    const char *function, *reason; /* unless selected; `function` may be NULL */
    const struct donor *donor;
    LIST(struct splice_pair) pairs;
    bool control, independent;
    bool other_code; /* it was missed because of its pin */
};

/* `arch` is the target's, with the suffix that its fatbin entry gives. */
struct selection select_functions(struct arena *arena, const struct rule *rule, const struct donor *donor,
                                  const struct cubin *target, struct arch arch, const struct rules *rules,
                                  const struct plan_host *host);

/* A function among `names` that the rule would look at in a cubin of that architecture, or NULL. */
const char *rule_first_namesake(struct arena *arena, const struct rule *rule, const text_list *names, struct arch arch);
