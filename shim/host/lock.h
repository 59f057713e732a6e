/* The shim's locks, in the order in which they are taken. None is held over a call that we forward. */
#pragma once

#include "base/arena.h"

enum lock {
    /* These may be held for long: over files, compilers and our own driver calls. */
    LOCK_RETAINS,    /* counting the users of a primary context, and withdrawing it with the last */
    LOCK_WRITER,     /* changing what kernels run, and working on a loaded module's image */
    LOCK_DUMP_INDEX, /* what is known of that file */

    /* These for a few steps only, and never over an arena, which may jump out. */
    LOCK_REGISTRY, /* contexts, modules, kernels, handles, arms and second modules */
    LOCK_TIMING,   /* measures and timers */
    LOCK_NOTES,    /* the current snapshot, each file's fate, and what has been said */
    LOCKS,
};

void lock_take(enum lock lock);
void lock_drop(enum lock lock);

/* Until the arena is released. */
void lock_take_for(struct arena *arena, enum lock lock);

/* For LOCK_REGISTRY. Drops it until another thread has called lock_wake(). */
void lock_wait(void);
void lock_wake(void);

void locks_before_fork(void);
void locks_after_fork(void);
void locks_after_fork_in_child(void);

/* They check only in sanitizer builds. */
void assert_locked(enum lock lock);
void assert_nothing_locked(void);
