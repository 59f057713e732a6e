#include "launch/graph_recording.h"

#include "base/clock.h"
#include "driver/driver.h"
#include "graphs/twins.h"

struct preparation {
    const struct graph_recording *request;
    struct due_nodes accepted;
    struct recorded_launch launches[MOST_RECORDED_NODES];
    part_list parts;
};

static uint32_t find_member(const struct executable *executable, const struct node_group *group, uint32_t number)
{
    uint32_t position = 0;

    while (executable->nodes[position].group != group || number-- > 0)
        position++;
    return position;
}

void graph_find_due(const struct executable *executable, struct due_nodes *due)
{
    for (size_t i = 0; i < executable->groups.count; i++) {
        const struct node_group *group = executable->groups.items[i];
        const struct due found = sampler_count(group->kernel, &group->shape, group->nodes);

        if (!found.series || due->count == MOST_RECORDED_NODES)
            continue;
        due->positions[due->count] = find_member(executable, group, found.position);
        due->dues[due->count++] = found;
    }
}

static bool describe_node(const struct graph_recording *request, uint32_t position, struct recorded_launch *launch,
                          struct error *err)
{
    const struct graph_node *node = &request->executable->nodes[position];
    CUDA_KERNEL_NODE_PARAMS_v2 parameters = {0};

    *launch = (struct recorded_launch){node->handle, request->executable->context, request->stream, .in_graph = true};
    if (!node_read_launch(node, &parameters, &launch->needs, err))
        return false;
    launch->parameters = parameters.kernelParams;
    launch->extra = parameters.extra;
    return true;
}

static bool prepare(struct arena *arena, void *context, struct error *err)
{
    struct preparation *p = context;
    struct executable *executable = p->request->executable;

    if (executable->serving != SERVED_BY_TWINS)
        return refuse(err, "%s", executable->obstacle);
    if (stream_context(p->request->stream) != executable->context->handle)
        return refuse(err, "it is launched on a stream of another context");
    for (size_t i = 0; i < p->accepted.count; i++)
        if (!describe_node(p->request, p->accepted.positions[i], &p->launches[i], err))
            return false;
    return twins_make_events(executable, err) &&
           parts_make(arena, executable, p->request->recipe, &(id_list){p->accepted.positions, p->accepted.count, 0},
                      &p->parts, err);
}

static struct kernel *kernel_of(const struct graph_recording *request, const struct due_nodes *due, size_t i)
{
    return request->executable->nodes[due->positions[i]].handle->kernel;
}

static bool try_to_prepare(struct arena *arena, struct preparation *p)
{
    const struct due_nodes *due = p->request->due;
    const int64_t began = clock_ns(CLOCK_MONOTONIC);
    struct error err;

    for (size_t i = 0; i < due->count; i++)
        if (recorder_accepts(kernel_of(p->request, due, i), &due->dues[i])) {
            p->accepted.positions[p->accepted.count] = due->positions[i];
            p->accepted.dues[p->accepted.count++] = due->dues[i];
        }

    const bool ready = p->accepted.count && arena_run(arena, prepare, p, &err);
    if (p->accepted.count && !ready)
        error_prefix(&err, "its CUDA graph cannot be launched in parts");
    for (size_t i = 0; !ready && i < p->accepted.count; i++)
        recorder_skip(kernel_of(p->request, &p->accepted, i), &p->accepted.dues[i], err.text);
    recorder_charge(clock_ns(CLOCK_MONOTONIC) - began);
    return ready;
}

/* Gives the number that were launched. */
static size_t launch_parts(const struct preparation *p, CUresult *result)
{
    for (size_t i = 0; i < p->parts.count; i++) {
        const struct graph_part *part = &p->parts.items[i];
        struct recording *recording =
            part->target == NO_TARGET ? NULL
                                      : recording_begin(&p->launches[part->target], &p->accepted.dues[part->target]);

        *result = p->request->issue(p->request->context, part->handle);
        if (recording)
            recording_end(recording, *result);
        if (*result == CUDA_SUCCESS)
            continue;
        for (const struct graph_part *later = part + 1; later < p->parts.items + p->parts.count; later++)
            if (later->target != NO_TARGET)
                sampler_advance(&p->accepted.dues[later->target]);
        return i;
    }
    return p->parts.count;
}

bool graph_launch_recorded(const struct graph_recording *request, CUresult *result)
{
    struct preparation p = {.request = request};
    struct arena arena = {0};
    const bool launched = try_to_prepare(&arena, &p) && launch_parts(&p, result);

    arena_release(&arena);
    return launched;
}
