/* The matching rules, for one replacement and one cubin (docs/configuration.md). */
#pragma once

#include "rules/sites.h"
#include "splice/splice.h"

/* The order counts: a later verdict says more than an earlier one. */
enum verdict {
    VERDICT_UNRELATED,  /* no function has a namesake */
    VERDICT_MISSED,     /* there are namesakes, but they are unchanged, or other code than the pin names */
    VERDICT_OTHER_ARCH, /* the file has no code for this cubin's architecture */
    VERDICT_REFUSED,
    VERDICT_SELECTED,
};

struct selection {
    enum verdict verdict;
    const char *function, *reason; /* unless selected; `function` may be NULL */
    const struct donor *donor;
    LIST(struct splice_pair) pairs;
    struct own_shape *shapes; /* by donor function id */
    bool shaped;              /* one of those is given */
    bool control;             /* nothing differs, and A/B times the file against the original */
    bool independent;         /* every template that selected something has that promise */
    bool other_code;          /* it was missed because of its pin */
};

/* For a site whose cubin has been read. */
struct selection select_functions(struct arena *arena, const struct rule *rule, const struct donor *donor,
                                  const struct site *site, const struct rules *rules, const struct plan_host *host);

/* What to advise for a refusal that has `recompile_advice`. */
const char *way_out_for(const struct site *site, const struct donor *donor, const struct error *err);
