#include "host/lock.h"

#include <pthread.h>

#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__) && !defined(NDEBUG)
#define NDEBUG
#endif
#include <assert.h>

#define FIRST_SHORT_LOCK LOCK_REGISTRY

static pthread_mutex_t mutexes[LOCKS] = {[0 ... LOCKS - 1] = PTHREAD_MUTEX_INITIALIZER};
static pthread_cond_t registry_changed = PTHREAD_COND_INITIALIZER;
static _Thread_local unsigned held __attribute__((tls_model("initial-exec"))); /* a bit for each */

void lock_take(enum lock lock)
{
    assert(held >> lock == 0);
    pthread_mutex_lock(&mutexes[lock]);
    held |= 1u << lock;
}

void lock_drop(enum lock lock)
{
    assert_locked(lock);
    held &= ~(1u << lock);
    pthread_mutex_unlock(&mutexes[lock]);
}

static void drop_deferred(void *lock)
{
    lock_drop(*(enum lock *)lock);
}

void lock_take_for(struct arena *arena, enum lock lock)
{
    *(enum lock *)arena_defer(arena, drop_deferred, sizeof lock) = lock;
    lock_take(lock);
}

void lock_wait(void)
{
    int cancellation;

    assert_locked(LOCK_REGISTRY);
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancellation);
    pthread_cond_wait(&registry_changed, &mutexes[LOCK_REGISTRY]);
    pthread_setcancelstate(cancellation, NULL);
}

void lock_wake(void)
{
    pthread_cond_broadcast(&registry_changed);
}

/* A fork does not wait for the long locks, so a child gives up what those guard. */
void locks_before_fork(void)
{
    for (enum lock lock = FIRST_SHORT_LOCK; lock < LOCKS; lock++)
        lock_take(lock);
}

void locks_after_fork(void)
{
    for (enum lock lock = FIRST_SHORT_LOCK; lock < LOCKS; lock++)
        lock_drop(lock);
}

void locks_after_fork_in_child(void)
{
    locks_after_fork();
    for (enum lock lock = 0; lock < FIRST_SHORT_LOCK; lock++)
        pthread_mutex_init(&mutexes[lock], NULL);
    pthread_cond_init(&registry_changed, NULL);
}

void assert_locked(enum lock lock)
{
    (void)lock;
    assert(held & 1u << lock);
}

void assert_nothing_locked(void)
{
    assert(!held);
}
