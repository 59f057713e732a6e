/* Raises each kernel's needs to those of everything that it can now call, as nvlink does. */
#include "cubin/function.h"
#include "splice/passes.h"

struct needs {
    uint32_t registers, barriers;
    uint32_t greediest; /* the function with the most registers */
};

static uint32_t mbarriers_of_callees(const struct cubin *cubin, const id_list *reached)
{
    uint32_t sum = 0;

    for (size_t i = 1; i < reached->count; i++)
        sum += attribute_number(cubin, function_at(cubin, reached->items[i])->own[SASS][ROLE_INFO], ATTR_NUM_MBARRIERS);
    return sum;
}

/* Sets or, for 0, removes an attribute on both sides. */
static void set_number(struct cubin *cubin, const struct function *function, uint8_t id, uint8_t format, uint32_t value)
{
    const struct attribute attribute = {
        format, id, (uint16_t)value, span_of(&value, format == FORMAT_SIZED ? sizeof value : 0), {0}};

    FOR_EACH_SIDE (side)
        if (value)
            attribute_set(cubin, function->own[side][ROLE_INFO], &attribute);
        else
            attribute_remove(cubin, function->own[side][ROLE_INFO], id);
}

static void set_barriers(struct cubin *cubin, const struct function *kernel, uint32_t barriers)
{
    uint64_t *flags = &section_at(cubin, kernel->own[SASS][ROLE_CODE])->flags;

    if (cubin_abi(cubin) == ABI_NEW)
        set_number(cubin, kernel, ATTR_NUM_BARRIERS, FORMAT_BYTE, barriers);
    else
        *flags = (*flags & ~((uint64_t)CODE_FLAGS_BARRIERS_MASK << CODE_FLAGS_BARRIERS_SHIFT)) |
                 (uint64_t)barriers << CODE_FLAGS_BARRIERS_SHIFT;
}

/* A linked kernel's count is the sum over its call tree, so its own part is what the old callees leave. */
static void recount_mbarriers(struct splice *s, uint32_t id, const id_list *reached)
{
    const struct function *kernel = function_at(s->result, id);
    uint32_t own = attribute_number(s->result, kernel->own[SASS][ROLE_INFO], ATTR_NUM_MBARRIERS);
    id_list before = {0};

    if (s->source[id] && !s->links)
        return;
    if (own && !s->source[id]) {
        call_graph_reach(splice_target_calls(s), id, &before);
        own -= (uint32_t)min64(own, mbarriers_of_callees(s->target, &before));
    }
    set_number(s->result, kernel, ATTR_NUM_MBARRIERS, FORMAT_HALF,
               (uint32_t)min64(own + mbarriers_of_callees(s->result, reached), UINT16_MAX));
}

static void list_externs(struct splice *s, const struct call_graph *calls, const id_list *reached)
{
    const struct function *kernel = function_at(s->result, reached->items[0]);
    struct buffer externs = {0};
    struct table listed = {0};

    for (size_t i = 0; i < reached->count; i++) {
        const id_list *called = &calls->externs[reached->items[i]];

        for (size_t j = 0; j < called->count; j++)
            if (table_add(s->arena, &listed, span_of(&called->items[j], sizeof called->items[j])))
                buffer_append32(s->arena, &externs, called->items[j]);
    }

    const struct attribute attribute = {.format = FORMAT_SIZED, .id = ATTR_EXTERNS, .payload = buffer_span(externs)};
    FOR_EACH_SIDE (side)
        if (externs.size)
            attribute_set(s->result, kernel->own[side][ROLE_INFO], &attribute);
        else
            attribute_remove(s->result, kernel->own[side][ROLE_INFO], ATTR_EXTERNS);
}

static bool raise_kernel(struct splice *s, const struct call_graph *calls, const id_list *reached, uint32_t stack)
{
    const uint32_t id = reached->items[0];
    struct function *kernel = function_at(s->result, id);
    const uint32_t info = kernel->own[SASS][ROLE_INFO];
    /* Only before sm_90 does a linked kernel still show its own count. Elsewhere it can only rise. */
    const uint32_t own_registers =
        section_at(s->result, kernel->own[SASS][ROLE_CODE])->info >> CODE_INFO_REGISTERS_SHIFT;
    struct needs needs = {own_registers && reached->count > 1 ? own_registers : kernel->registers,
                          function_barriers(s->result, kernel), id};

    for (size_t i = 1; i < reached->count; i++) {
        const struct function *callee = function_at(s->result, reached->items[i]);

        if (callee->registers > needs.registers)
            needs = (struct needs){callee->registers, needs.barriers, reached->items[i]};
        needs.barriers = max32(needs.barriers, function_barriers(s->result, callee));
    }

    const uint32_t cap = attribute_number(s->result, info, ATTR_MAXREG_COUNT);
    if (cap && needs.registers > cap && needs.greediest != id)
        return refuse(s->err,
                      NAME_FORMAT " needs %u registers, but kernel " NAME_FORMAT ", which calls it, may use %u; "
                                  "compile it with -maxrregcount=%u",
                      function_at(s->result, needs.greediest)->name, needs.registers, kernel->name, cap, cap);

    if (stack == UNBOUNDED_STACK || attribute_number(s->result, info, ATTR_CRS_STACK_SIZE) == UNBOUNDED_STACK)
        set_number(s->result, kernel, ATTR_CRS_STACK_SIZE, FORMAT_SIZED, stack == UNBOUNDED_STACK ? stack : 0);
    kernel->registers = needs.registers;
    kernel->stack = stack;
    set_barriers(s->result, kernel, needs.barriers);
    recount_mbarriers(s, id, reached);
    list_externs(s, calls, reached);
    return true;
}

/* A whole-program kernel holds its callees, and comes with its final needs. */
static bool needs_linking(const struct splice *s, const id_list *reached)
{
    for (size_t i = reached->count > 1 || s->links ? 0 : 1; i < reached->count; i++)
        if (s->source[reached->items[i]])
            return true;
    return false;
}

bool link_result(struct splice *s)
{
    bool calls_change = s->links;

    for (size_t i = 0; i < s->moves.count; i++) {
        const struct function *moved = function_at(s->donor, s->moves.items[i].donor);

        calls_change = calls_change || !moved->kernel || relocation_count(s->donor, moved->own[SASS][ROLE_CODE]);
    }
    if (cubin_is_relocatable(s->target) || !calls_change)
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
        if (!raise_kernel(s, &calls, &reached, stacks[id]))
            return false;
        LIST_PUSH(s->arena, kernels, id);
    }
    return !s->links || resolve_offsets(s, &calls, &kernels);
}
