#include "host/guest.h"

#include <errno.h>
#include <pthread.h>
#include <signal.h>

struct host_state host_state_save(void)
{
    struct host_state state = {.error_number = errno};

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &state.cancellation);
    return state;
}

void host_state_restore(struct host_state state)
{
    pthread_setcancelstate(state.cancellation, NULL);
    errno = state.error_number;
}

bool run_without_signals(arena_work *work, void *context, struct error *err)
{
    static const int raised_by_writes[] = {SIGPIPE, SIGXFSZ};
    sigset_t ours, before, pending;

    sigemptyset(&ours);
    for (size_t i = 0; i < COUNT_OF(raised_by_writes); i++)
        sigaddset(&ours, raised_by_writes[i]);
    pthread_sigmask(SIG_BLOCK, &ours, &before);
    sigpending(&pending);
    for (size_t i = 0; i < COUNT_OF(raised_by_writes); i++)
        if (sigismember(&pending, raised_by_writes[i]))
            sigdelset(&ours, raised_by_writes[i]);

    const bool ok = arena_run_once(work, context, err);
    while (!ok && sigtimedwait(&ours, NULL, &(struct timespec){0}) > 0)
        continue;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return ok;
}

bool may_be_in_signal_handler(void)
{
    sigset_t blocked;
    stack_t stack;

    sigemptyset(&blocked);
    pthread_sigmask(SIG_BLOCK, NULL, &blocked);
    return !sigisemptyset(&blocked) || (sigaltstack(NULL, &stack) == 0 && (stack.ss_flags & SS_ONSTACK));
}
