#include "timing/profile_table.h"

#include "base/text.h"
#include "cubin/handle.h"
#include "cubin/short_name.h"
#include "timing/wording.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>

#define USUAL_WIDTH 100u
#define NARROWEST_TERMINAL 60u
#define SHAPES_LISTED 3u
#define ROW_FORMAT "%6s  %*s  %7s%s %-*s  %s"

size_t table_width(int fd)
{
    struct winsize size;

    return ioctl(fd, TIOCGWINSZ, &size) == 0 && size.ws_col ? max32(size.ws_col, NARROWEST_TERMINAL) : USUAL_WIDTH;
}

double profile_total_us(const result_list *profile)
{
    double all_us = 0;

    for (size_t i = 0; i < profile->count; i++)
        all_us += result_estimate(&profile->items[i]).totals.a;
    return all_us;
}

const char *profile_mean_text(struct arena *arena, const struct estimate *estimate)
{
    const uint64_t known = estimate->launches - min64(estimate->launches, estimate->unknown);

    return estimate->timed ? duration_text(arena, known ? estimate->totals.a / (double)known : 0) : "untimed";
}

const char *profile_summary(struct arena *arena, const result_list *profile)
{
    uint64_t launches = 0, timed = 0;
    bool provisional = false;

    for (size_t i = 0; i < profile->count; i++) {
        const struct estimate estimate = result_estimate(&profile->items[i]);

        launches += estimate.launches;
        timed += estimate.timed;
        provisional |= profile->items[i].provisional;
    }
    return arena_printf(arena, "%s, %s%s%s%s", count_text(arena, profile->count, "kernel", "kernels"),
                        count_text(arena, launches, "launch", "launches"),
                        timed < launches ? arena_printf(arena, " (%" PRIu64 " timed)", timed) : "",
                        timed ? arena_printf(arena, ", %s of GPU time", duration_text(arena, profile_total_us(profile)))
                              : "",
                        provisional ? " (provisional)" : "");
}

bool profile_is_partial(const struct kernel_result *result)
{
    const struct estimate estimate = result_estimate(result);

    return result->in_graph || (estimate.timed && estimate.unknown);
}

text_list profile_caveats(struct arena *arena, const struct kernel_result *result)
{
    const struct estimate estimate = result_estimate(result);
    text_list caveats = {0};

    if (!estimate.timed)
        LIST_PUSH(arena, caveats, "not timed");
    if (estimate.timed && estimate.timed < estimate.launches)
        LIST_PUSH(arena, caveats, arena_printf(arena, "estimated from %" PRIu64 " timed", estimate.timed));
    if (estimate.timed && estimate.unknown)
        LIST_PUSH(arena, caveats, arena_printf(arena, "the time leaves out %" PRIu64 " launches", estimate.unknown));
    if (result->in_graph)
        LIST_PUSH(arena, caveats, "also in a CUDA graph that is not timed");
    return caveats;
}

struct body {
    struct identity identity;
    const struct kernel_result *result;
};

static int compare_bodies(const void *left, const void *right)
{
    const uint64_t a = ((const struct body *)left)->identity.code, b = ((const struct body *)right)->identity.code;

    return (a > b) - (a < b);
}

/* Lengthens our handle until it no longer picks the other body too. */
static void tell_from(struct arena *arena, struct handle *handle, const struct body *ours, const struct body *other)
{
    const struct identity a = ours->identity, b = other->identity;

    if (a.code != b.code)
        handle->code.digits = max32(handle->code.digits, handle_digits_between(a.code, b.code));
    else if (!text_equal(ours->result->function, other->result->function))
        handle->name = handle_name_part(arena, ours->result->function);
    else if (a.reach && a.reach != b.reach)
        handle->reach.digits = max32(handle->reach.digits, handle_digits_between(a.reach, b.reach));
}

/* Sorted by code, only the bodies with our code and the nearest other on each side can be mistaken for ours. */
static const char *handle_among(struct arena *arena, const struct body *sorted, size_t count, size_t index)
{
    const struct body *ours = &sorted[index];
    struct handle handle = {{ours->identity.code, HANDLE_DIGITS}, .reach.hash = ours->identity.reach};

    if (ours->result->shares_code)
        handle.name = handle_name_part(arena, ours->result->function);
    for (size_t i = index; i-- > 0;) {
        tell_from(arena, &handle, ours, &sorted[i]);
        if (sorted[i].identity.code != ours->identity.code)
            break;
    }
    for (size_t i = index + 1; i < count; i++) {
        tell_from(arena, &handle, ours, &sorted[i]);
        if (sorted[i].identity.code != ours->identity.code)
            break;
    }
    return handle_text(arena, &handle);
}

text_list results_handles(struct arena *arena, const result_list *results)
{
    struct body *bodies = ARENA_NEW(arena, struct body, results->count);
    text_list handles = {0};
    size_t count = 0;

    for (size_t i = 0; i < results->count; i++) {
        const struct kernel_result *result = bodies[count].result = &results->items[i];

        LIST_PUSH(arena, handles, "-");
        if (result->code && identity_parse(result->code, &bodies[count].identity))
            bodies[count++].identity.reach = result->reach ? strtoull(result->reach, NULL, 16) : 0;
    }
    qsort(bodies, count, sizeof *bodies, compare_bodies);
    for (size_t i = 0; i < count; i++)
        handles.items[bodies[i].result - results->items] = handle_among(arena, bodies, count, i);
    return handles;
}

text_list results_short_names(struct arena *arena, const result_list *results, size_t width)
{
    text_list names = {0};

    for (size_t i = 0; i < results->count; i++)
        LIST_PUSH(arena, names, results->items[i].function);
    return short_names(arena, &names, width);
}

static void add_detail(struct arena *arena, text_list *lines, const char *label, const char *text)
{
    if (text && text[0])
        LIST_PUSH(arena, *lines, arena_printf(arena, "        %-8s %s", label, text));
}

static void add_details(struct arena *arena, text_list *lines, const struct kernel_result *result,
                        const struct table_style *style)
{
    const char *demangled = style->demangle ? style->demangle(arena, result->function) : result->function;
    const text_list caveats = profile_caveats(arena, result);

    add_detail(arena, lines, "name", result->function);
    add_detail(arena, lines, "that is", text_equal(demangled, result->function) ? NULL : demangled);
    add_detail(arena, lines, "code", result->code ? result->code : "unknown");
    for (size_t i = 0; i < result->shapes.count && i < SHAPES_LISTED; i++)
        add_detail(arena, lines, "shape", shape_text(arena, &result->shapes.items[i].shape));
    if (result->shapes.count > SHAPES_LISTED)
        add_detail(arena, lines, "shape", arena_printf(arena, "and %zu more", result->shapes.count - SHAPES_LISTED));
    add_detail(arena, lines, "library", result->library);
    add_detail(arena, lines, "dump", result->dump);
    add_detail(arena, lines, "note", text_join(arena, &caveats, caveats.count));
}

struct columns {
    int launches, handle;
};

static struct columns columns_for(const result_list *shown, const text_list *handles)
{
    struct columns columns = {(int)strlen("launches"), HANDLE_DIGITS};

    for (size_t i = 0; i < shown->count; i++) {
        const int digits = snprintf(NULL, 0, "%" PRIu64, result_estimate(&shown->items[i]).launches);

        columns.launches = (int)max32((uint32_t)columns.launches, (uint32_t)digits);
        columns.handle = (int)max64((size_t)columns.handle, strlen(handles->items[i]));
    }
    return columns;
}

static const char *share_text(struct arena *arena, const struct estimate *estimate, double all_us)
{
    return estimate->timed && all_us > 0 ? arena_printf(arena, "%.1f%%", 100 * estimate->totals.a / all_us) : "-";
}

text_list profile_table(struct arena *arena, const result_list *profile, const struct table_style *style)
{
    const result_list shown = {profile->items, min64(profile->count, style->most_rows), 0};
    const text_list handles = results_handles(arena, profile);
    const struct columns columns = columns_for(&shown, &handles);
    const char *heading = arena_printf(arena, ROW_FORMAT, "share", columns.launches, "launches", "mean", " ",
                                       columns.handle, "handle", "");
    const text_list names = results_short_names(arena, &shown, style->width - min64(style->width, strlen(heading)));
    const double all_us = profile_total_us(profile);
    text_list lines = {0};
    bool any_partial = false;

    LIST_PUSH(arena, lines, arena_printf(arena, "%skernel", heading));
    for (size_t i = 0; i < shown.count; i++) {
        const struct estimate estimate = result_estimate(&shown.items[i]);
        const bool partial = profile_is_partial(&shown.items[i]);

        any_partial |= partial;
        LIST_PUSH(arena, lines,
                  arena_printf(arena, ROW_FORMAT, share_text(arena, &estimate, all_us), columns.launches,
                               arena_printf(arena, "%" PRIu64, estimate.launches), profile_mean_text(arena, &estimate),
                               partial ? "*" : " ", columns.handle, handles.items[i], names.items[i]));
        if (style->full_names)
            add_details(arena, &lines, &shown.items[i], style);
    }
    if (any_partial)
        LIST_PUSH(arena, lines, "* its share leaves out launches that could not be timed; see --full-names");
    return lines;
}
