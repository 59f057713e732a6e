/* A program may launch a kernel early because it waits for the one before it. No attribute records that. */
#include "cubin/function.h"
#include "cubin/sass.h"
#include "splice/passes.h"

static bool any_waits(const struct cubin *cubin, const id_list *functions)
{
    for (size_t i = 0; i < functions->count; i++)
        if (sass_waits_for_previous_grid(function_code(cubin, function_at(cubin, functions->items[i]))))
            return true;
    return false;
}

/* A wait that only a pointer may lead to is no substitute for one that is called by name. */
enum wait { WAITS_NEVER, WAITS_THROUGH_POINTER, WAITS };

static enum wait find_wait(struct call_graph *calls, uint32_t function)
{
    id_list reached = {0};

    call_graph_reach_directly(calls, function, &reached);
    if (any_waits(calls->cubin, &reached))
        return WAITS;

    const size_t named = reached.count;
    call_graph_reach(calls, function, &reached);
    return reached.count > named && any_waits(calls->cubin, &reached) ? WAITS_THROUGH_POINTER : WAITS_NEVER;
}

/* Then the wait may have moved, and it is they that are judged. */
static bool all_its_kernels_are_replaced(struct splice *s, uint32_t function)
{
    id_list callers = {0};
    size_t kernels = 0;

    call_graph_reach_back(splice_target_calls(s), function, &callers);
    for (size_t i = 0; i < callers.count; i++) {
        const bool kernel = function_at(s->target, callers.items[i])->kernel;

        if (kernel && !s->source[callers.items[i]])
            return false;
        kernels += kernel;
    }
    return kernels > 0;
}

bool check_waits(struct splice *s)
{
    struct call_graph calls = {0};

    for (s->culprit = 0; s->culprit < s->pair_count; s->culprit++) {
        const uint32_t id = s->pairs[s->culprit].target;
        const enum wait before = find_wait(splice_target_calls(s), id);

        if (before == WAITS_NEVER || (!function_at(s->target, id)->kernel && all_its_kernels_are_replaced(s, id)))
            continue;
        if (!calls.cubin)
            calls = call_graph_build(s->arena, s->result);
        if (find_wait(&calls, id) < before)
            return refuse(s->err,
                          "the original waits for the kernel before it (cudaGridDependencySynchronize) and it does "
                          "not, though the program may launch it early; keep the wait");
    }
    return true;
}
