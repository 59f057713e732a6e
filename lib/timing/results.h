/* What A/B and the profile found for one kernel. The shim writes these to the event file, and `report` reads them. */
#pragma once

#include "base/json.h"
#include "rules/own_shape.h"
#include "timing/pairs.h"

#define EVENT_FORMAT_VERSION 1

struct launch_shape {
    uint32_t grid[3], block[3];
    uint32_t dynamic_shared;
};

static inline struct launch_shape launch_shape_with(const struct own_shape *own, struct launch_shape shape)
{
    for (size_t i = 0; i < COUNT_OF(shape.grid); i++) {
        shape.grid[i] = extent_apply(own->grid[i], shape.grid[i]);
        shape.block[i] = extent_apply(own->block[i], shape.block[i]);
    }
    shape.dynamic_shared = own->has_shared ? own->shared : shape.dynamic_shared;
    return shape;
}

struct shape_result {
    struct launch_shape shape; /* all zeros for the shapes that are not listed, together */
    struct estimate estimate;  /* the profile's total time is `totals.a` */
    struct quantiles quantiles[ARM_SIDES];
};

typedef LIST(struct shape_result) shape_list;

struct kernel_result {
    const char *function;
    const char *code;             /* the original's hash */
    const char *reach;            /* the rest of its pin, where callees may tell it from another; or NULL */
    const char *library, *dump;   /* the profile's; may be NULL */
    const char *file, *file_hash; /* A/B's replacement; NULL in the profile */
    uint64_t began_us;            /* since 1970: when that version of the file was first compared */
    bool control;                 /* the file does not differ from the original, so the ratio shows the noise */
    bool overlaps;                /* it uses programmatic dependent launch */
    bool provisional;             /* written while the program still ran */
    bool shares_code;             /* with a function of another name in its module, so that its handle needs the name */
    bool in_graph;                /* it also runs in a CUDA graph where it is not timed */
    bool stopped;                 /* it was clearly slower, and made way for other candidates */
    struct estimate graph;        /* under A/B: of the whole launches of the graphs that hold it */
    shape_list shapes;
};

typedef LIST(struct kernel_result) result_list;

/* Merges the entries that have the same shape, and puts the most launched first. */
void shapes_merge_equal(struct arena *arena, shape_list *shapes);

/* How many files were compared with its original at once. The intervals allow for that. */
void result_set_candidates(struct kernel_result *result, uint32_t candidates);

/* A key that is equal for results about the same function with the same original code. */
const char *result_body(struct arena *arena, const struct kernel_result *result);

/* Over all its shapes. */
struct estimate result_estimate(const struct kernel_result *result);
struct shape_result result_overall(struct arena *arena, const struct kernel_result *result);

/* What a launch of a graph gains, in microseconds. False if none was timed in both arms. */
struct graph_gain {
    double original_us, gain_us, low_us, high_us;
    bool has_interval;
};

bool result_graph_gain(const struct kernel_result *result, struct graph_gain *gain);

/* Most time first. */
void results_sort_by_time(result_list *results);

void result_to_json(struct json object, const struct kernel_result *result);
void judgement_to_json(struct json object, const struct judgement *judgement); /* its ratio and interval */
void shape_to_json(struct json object, const struct launch_shape *shape);
struct launch_shape shape_from_json(json_object *object);
void dimensions_to_json(struct json object, const char *key, const uint32_t dimensions[3]);
