/* Keeps a file's own launch shape and its code together: neither may run without the other. */
#include "cubin/renumber.h"
#include "rules/excerpt.h"
#include "rules/matches.h"

static bool is_idle(const struct planner *p, size_t site)
{
    return p->host->device_count && !p->sites.items[site].runs;
}

bool match_has_shape(const struct planner *p, const struct match *match)
{
    for (size_t i = 0; i < p->sites.count; i++)
        if (match_is_active(match, i) && match->selections[i].shaped && !is_idle(p, i))
            return true;
    return false;
}

bool match_is_redirected(const struct planner *p, const struct match *match)
{
    return p->host->redirects && !p->host->for_excerpts && match_has_shape(p, match);
}

bool match_is_spliced_at(const struct planner *p, const struct match *match, size_t site)
{
    return match_is_active(match, site) && !match_is_redirected(p, match) &&
           !(match->selections[site].shaped && is_idle(p, site));
}

/* Also true where the site has no such kernel. */
static bool has_shape_at(const struct planner *p, const struct match *match, size_t site, const char *kernel,
                         const struct own_shape *shape)
{
    const struct selection *selection = &match->selections[site];
    const struct cubin *cubin = p->sites.items[site].cubin;

    for (size_t i = 0; match_is_active(match, site) && i < selection->pairs.count; i++)
        if (strcmp(function_at(cubin, selection->pairs.items[i].target)->name, kernel) == 0)
            return own_shape_equal(&selection->shapes[selection->pairs.items[i].donor], shape);
    return !cubin || !table_get(&cubin->names, span_of_text(kernel));
}

static bool check_devices_agree(struct planner *p, struct match *match, size_t site)
{
    const struct selection *selection = &match->selections[site];

    for (size_t i = 0; i < selection->pairs.count; i++) {
        const struct own_shape *shape = &selection->shapes[selection->pairs.items[i].donor];
        const char *kernel = function_at(p->sites.items[site].cubin, selection->pairs.items[i].target)->name;

        for (size_t other = 0; own_shape_is_given(shape) && other < p->sites.count; other++)
            if (other != site && p->sites.items[other].runs && !has_shape_at(p, match, other, kernel, shape)) {
                match_refuse(p, match, site, kernel,
                             "its launch shape would hold on only some of the visible devices; build it for all of "
                             "them, or make one kind visible with CUDA_VISIBLE_DEVICES");
                return false;
            }
    }
    return true;
}

void match_check_shapes(struct planner *p, struct match *match)
{
    const struct plan_host *host = p->host;

    for (size_t i = 0; i < p->sites.count; i++) {
        if (!match_is_active(match, i) || !match->selections[i].shaped || is_idle(p, i))
            continue;
        if (!host->redirects && !host->for_excerpts && !host->only_judges)
            match_refuse(p, match, i, NULL,
                         "it has a launch shape of its own, which an image cannot hold, so the program would launch "
                         "it with the old one; apply it with `cubinshim run --dir`, or rebuild the program");
        else if (p->sites.items[i].runs && !check_devices_agree(p, match, i))
            return;
    }
}

bool match_check_blocks(const struct selection *selection, const struct splice_pair *pairs, const struct cubin *before,
                        const struct cubin *after, size_t *culprit, struct error *err)
{
    for (size_t i = 0; i < selection->pairs.count; i++)
        if (!own_shape_check_block(&selection->shapes[pairs[i].donor],
                                   function_dimensions(before, function_at(before, pairs[i].target), ATTR_REQNTID),
                                   after, function_at(after, pairs[i].target), err)) {
            *culprit = i;
            return false;
        }
    return true;
}

bool match_check_second_module(struct planner *p, struct match *match, size_t site, size_t first_outcome)
{
    const bool shaped = match->selections[site].shaped;
    const struct cubin *whole = NULL;
    struct error err;

    if (!p->host->only_judges || is_idle(p, site) || !(shaped || p->host->apart))
        return true;
    for (size_t i = first_outcome; i < match->splices.count; i++) {
        const struct outcome *outcome = &match->splices.items[i];

        if (!outcome->kernel)
            continue;
        if (!whole)
            whole = cubin_reconnect(p->arena, p->sites.items[site].spliced, &err);
        if (whole && excerpt_check(p->arena, whole, p->sites.items[site].cubin, outcome->function, &err))
            continue;
        error_prefix(&err, "%s needs a second module", shaped ? "a launch shape of its own" : "A/B");
        error_add_way_out(&err, shaped ? "keep the program's shape, or rebuild the program"
                                       : "a run without `ab` applies the file at load");
        match_refuse(p, match, site, outcome->function, err.text);
        return false;
    }
    return true;
}
