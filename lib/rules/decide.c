#include "rules/decide.h"

enum step decide_step(const struct situation *s)
{
    const bool stays = s->planned.id == s->running.id || s->file_unusable;

    if (s->alternates && s->running.tied && (stays || s->planned.tied))
        return STEP_STOP;
    if (stays)
        return STEP_KEEP;
    if (s->planned.tied || (s->running.tied && !s->alternates))
        return STEP_REFUSE;
    return s->planned.id == s->as_loaded && !s->borrows ? STEP_RESTORE : STEP_SWAP;
}

enum swap_state swap_state_after(enum swap_state state, enum swap_event event)
{
    static const enum swap_state next[][3] = {
        [SWAP_PLANNED] = {SWAP_LOADED, SWAP_REFUSED, SWAP_WAITING},
        [SWAP_LOADED] = {SWAP_LOADED, SWAP_REFUSED, SWAP_RUNNING},
        [SWAP_WAITING] = {SWAP_RUNNING, SWAP_WAITING, SWAP_WAITING},
        [SWAP_RUNNING] = {SWAP_RUNNING, SWAP_RUNNING, SWAP_RUNNING},
        [SWAP_REFUSED] = {SWAP_REFUSED, SWAP_REFUSED, SWAP_REFUSED},
    };

    return next[state][event];
}
