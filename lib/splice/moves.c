/* What the passes share: the functions that move, and the call graphs from which more of them follow. */
#include "splice/passes.h"

void splice_add_move(struct splice *s, uint32_t donor_function, uint32_t result_function)
{
    LIST_PUSH(s->arena, s->moves, (struct move){donor_function, result_function});
    s->destination[donor_function] = result_function;
    s->source[result_function] = donor_function;
    s->symbol_map[function_at(s->donor, donor_function)->symbol] = function_at(s->result, result_function)->symbol;
}

struct call_graph *splice_target_calls(struct splice *s)
{
    if (!s->target_calls.cubin)
        s->target_calls = call_graph_build(s->arena, s->target);
    return &s->target_calls;
}

struct call_graph *splice_donor_calls(struct splice *s)
{
    if (!s->donor_calls.cubin)
        s->donor_calls = call_graph_build(s->arena, s->donor);
    return &s->donor_calls;
}
