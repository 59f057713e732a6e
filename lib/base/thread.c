#include "base/thread.h"

#include <signal.h>

#define STACK_BYTES ((size_t)16 << 20)

bool thread_start(pthread_t *thread, void *(*work)(void *context), void *context)
{
    pthread_attr_t attributes;
    sigset_t all, before;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    /* It inherits this mask. */
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    const int failure = pthread_create(thread, &attributes, work, context);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    return !failure;
}

bool run_on_large_stack(void *(*work)(void *context), void *context)
{
    pthread_t thread;

    return thread_start(&thread, work, context) && pthread_join(thread, NULL) == 0;
}
