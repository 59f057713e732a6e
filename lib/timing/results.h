/* What A/B and the profile found for one kernel. The shim writes these to the event file, and `report` reads them. */
#pragma once

#include "base/json.h"
#include "timing/statistics.h"

#define EVENT_FORMAT_VERSION 1
#define HISTOGRAM_BINS 32

struct launch_shape {
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared;
};

/* Bins of equal width on a logarithmic scale. The outer ones also hold what lies beyond them. */
struct histogram {
    double low_us, high_us;
    uint32_t original[HISTOGRAM_BINS], replacement[HISTOGRAM_BINS];
};

struct shape_result {
    struct launch_shape shape; /* all zeros for the shapes past the limit, together */
    uint64_t launches;
    double total_us;          /* the profile's */
    struct estimate estimate; /* A/B's */
    struct histogram histogram;
};

struct kernel_result {
    const char *function;
    const char *code;             /* the original's hash */
    const char *library, *dump;   /* the profile's; may be NULL */
    const char *file, *file_hash; /* A/B's replacement */
    bool control, overlaps, in_graph, provisional;
    LIST(struct shape_result) shapes;
};

typedef LIST(struct kernel_result) result_list;

struct histogram histogram_of(struct arena *arena, const struct timed_pair *pairs, size_t count);

struct judgement result_judge(struct arena *arena, const struct kernel_result *result);

/* Adds what another process found for the same kernel. */
void result_merge(struct arena *arena, struct kernel_result *into, const struct kernel_result *other);

uint64_t result_launches(const struct kernel_result *result);
double result_total_us(const struct kernel_result *result);

void result_to_json(struct json object, const struct kernel_result *result, bool ab);

/* Borrows the object's strings. False if it names no function. */
bool result_from_json(struct arena *arena, json_object *object, struct kernel_result *result);

const char *shape_text(struct arena *arena, const struct launch_shape *shape);
const char *judgement_text(struct arena *arena, const struct judgement *judgement);

/* What the reader should know before trusting an A/B result; may be empty. */
text_list result_caveats(struct arena *arena, const struct kernel_result *result);

/* Most time first. */
void results_sort_by_time(result_list *results);

/* "12.5% 1.20 ms 400 launches name (…)". `name` is the function's, as it should be shown. */
const char *result_profile_line(struct arena *arena, const struct kernel_result *result, const char *name,
                                double all_us);
