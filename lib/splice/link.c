/* Gives each kernel what everything that it can now call needs, as nvlink does. */
#include "cubin/function.h"
#include "splice/passes.h"

static bool raise_registers(struct splice *s, const id_list *reached)
{
    struct function *kernel = function_at(s->result, reached->items[0]);
    const uint32_t cap = attribute_number(s->result, kernel->own[SASS][ROLE_INFO], ATTR_MAXREG_COUNT);
    /* Only before sm_90 does a linked kernel still show its own count. Elsewhere it can only rise. */
    const uint32_t own = section_at(s->result, kernel->own[SASS][ROLE_CODE])->info >> CODE_INFO_REGISTERS_SHIFT;

    if (own && (reached->count > 1 || !s->source[reached->items[0]]))
        kernel->registers = own;
    for (size_t i = 1; i < reached->count; i++) {
        const struct function *callee = function_at(s->result, reached->items[i]);

        if (cap && callee->registers > max32(cap, kernel->registers))
            return refuse(s->err,
                          NAME_FORMAT " needs %u registers, but kernel " NAME_FORMAT ", which calls it, may use %u; "
                                      "compile it with -maxrregcount=%u",
                          callee->name, callee->registers, kernel->name, cap, cap);
        kernel->registers = max32(kernel->registers, callee->registers);
    }
    return true;
}

static void set_stack(struct splice *s, struct function *kernel, uint32_t stack)
{
    if (stack == UNBOUNDED_STACK ||
        attribute_number(s->result, kernel->own[SASS][ROLE_INFO], ATTR_CRS_STACK_SIZE) == UNBOUNDED_STACK)
        splice_set_attribute(s, kernel, ATTR_CRS_STACK_SIZE, FORMAT_SIZED, stack == UNBOUNDED_STACK ? stack : 0);
    kernel->stack = stack;
}

static bool needs_linking(struct splice *s, const id_list *reached)
{
    id_list before = {0};

    /* A whole-program kernel holds its callees, and comes with its final needs. */
    if (s->source[reached->items[0]])
        return s->links || reached->count > 1;

    /* Taking a function's address, or no longer doing so, changes what the callers of pointers can reach. */
    call_graph_reach(splice_target_calls(s), reached->items[0], &before);
    for (size_t i = 1; i < reached->count; i++)
        if (s->source[reached->items[i]] || !call_graph_reached(splice_target_calls(s), reached->items[i]))
            return true;
    return before.count != reached->count;
}

bool link_result(struct splice *s)
{
    if (cubin_is_relocatable(s->target) || (!s->links && !cubin_has_device_functions(s->result)))
        return true;

    struct call_graph calls = call_graph_build(s->arena, s->result);
    const uint32_t *stacks = call_graph_stacks(&calls);
    id_list reached = {0}, kernels = {0};
    for (uint32_t id = 1; id < s->result->functions.count; id++) {
        if (!function_at(s->result, id)->kernel)
            continue;
        call_graph_reach(&calls, id, &reached);
        if (!needs_linking(s, &reached))
            continue;
        if (!raise_registers(s, &reached) || !inherit_attributes(s, &reached) ||
            (!s->links && !reconcile_layouts(s, &reached)))
            return false;
        set_stack(s, function_at(s->result, id), stacks[id]);
        LIST_PUSH(s->arena, kernels, id);
    }
    if (!s->links)
        return true;
    for (size_t i = 0; i < s->moves.count; i++)
        if (!function_at(s->result, s->moves.items[i].result)->kernel)
            splice_set_attribute(s, function_at(s->result, s->moves.items[i].result), ATTR_AT_ENTRY_FRAGMENTS,
                                 FORMAT_SIZED, 0);
    return resolve_offsets(s, &calls, &kernels);
}
