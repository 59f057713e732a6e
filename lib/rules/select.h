/* The matching rules, for one replacement and one cubin (docs/configuration.md). */
#pragma once

#include "rules/sites.h"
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
    struct own_shape *shapes; /* by donor function id */
    bool shaped;              /* one of those is given */
    bool control, independent;
    bool other_code; /* it was missed because of its pin */
};

/* For a site whose cubin has been read. */
struct selection select_functions(struct arena *arena, const struct rule *rule, const struct donor *donor,
                                  const struct site *site, const struct rules *rules, const struct plan_host *host);

/* What to advise for a refusal that has `recompile_advice`. */
const char *way_out_for(const struct site *site, const struct donor *donor, const struct error *err);
