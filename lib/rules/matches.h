/* The state of one plan: which files have namesakes in which of an image's cubins, and what became of each. */
#pragma once

#include "rules/select.h"

#define BUILD_AGAINST_A_DUMP "run it with --dump DIR, and make the file with `cubinshim build --against DIR`"

/* A rule with a name in the image. */
struct match {
    const struct rule *rule;
    struct selection *selections; /* by site */
    const struct site *refused_at;
    bool recompiling_may_help;
    bool moved_first; /* it did not fit after the other files, and now goes before them */
    outcome_list splices;
    const struct cubin **alone; /* under `apart`, by site: the program's cubin with only this file's changes, or NULL */
};

struct planner {
    struct arena *arena; /* released when the plan is made, unless it is for excerpts */
    const struct image *image;
    const struct rules *rules;
    const struct plan_host *host;
    site_list sites;
    LIST(struct match) matches;
    struct table matched; /* rules, by address */
    struct error *err;
};

static inline bool match_is_active(const struct match *match, size_t site)
{
    return !match->refused_at && match->selections[site].verdict == VERDICT_SELECTED;
}

/* For messages: without the `a` that the driver adds to what it compiles, which the user never asked for. */
static inline struct arch site_shown_arch(const struct site *site)
{
    return site->device ? (struct arch){site->arch.sm, '\0'} : site->arch;
}

/* ---- matches.c ---- */

/* Selects each file's functions at each site, and refuses files that conflict. Fails only if the image is malformed. */
bool matches_find(struct planner *p);

/* Every device must run the new code, or none. Returns whether it refused the file. */
bool match_check_architectures(struct planner *p, struct match *match);

/* The first reason stands. `index` is the site's. */
void match_refuse(struct planner *p, struct match *match, size_t index, const char *function, const char *reason);

/* ---- match_shapes.c ---- */

/* Whether it gives a launch shape to code that can run. */
bool match_has_shape(const struct planner *p, const struct match *match);

/* Whether it is left out of the image, because its launch shape needs a second module. */
bool match_is_redirected(const struct planner *p, const struct match *match);

bool match_is_spliced_at(const struct planner *p, const struct match *match, size_t site);

/* Refuses a shape that the host cannot apply, or that would hold on only some devices. */
void match_check_shapes(struct planner *p, struct match *match);

/* After a splice, since linking can raise a kernel's registers. `pairs` are the selection's, with ids in `before`. */
bool match_check_blocks(const struct selection *selection, const struct splice_pair *pairs, const struct cubin *before,
                        const struct cubin *after, size_t *culprit, struct error *err);

/* Under `only_judges`, refuses as excerpt_make() would the kernels of the splice that the site has just had. */
bool match_check_second_module(struct planner *p, struct match *match, size_t site, size_t first_outcome);

/* ---- match_report.c ---- */

/* Adds its outcomes to the plan, in `arena`. */
void match_report(struct arena *arena, const struct planner *p, const struct match *match, struct plan *plan);
