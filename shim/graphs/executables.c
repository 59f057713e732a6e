#include "graphs/executables.h"

#include "host/handle_table.h"
#include "host/lock.h"

#include <stdio.h>
#include <stdlib.h>
#include <utlist.h>

/* LOCK_REGISTRY. */
static struct executable *executables;
static struct handle_table executable_handles;

static void wait_for_turn(struct executable *executable)
{
    for (const uint64_t turn = executable->claims++; executable->claims_ended != turn;)
        lock_wait();
}

static void end_claim(struct executable *executable)
{
    if (++executable->claims_ended != executable->claims) {
        lock_wake();
    } else if (executable->gone) {
        DL_DELETE(executables, executable);
        free(executable);
    }
}

struct executable *executable_add(CUgraphExec handle, unsigned long long flags)
{
    struct executable *executable = malloc(sizeof *executable);

    if (!executable)
        return NULL;
    *executable = (struct executable){handle, flags, .claims = 1};
    lock_take(LOCK_REGISTRY);
    const bool added = handle_table_put(&executable_handles, handle, executable);
    if (added)
        DL_APPEND(executables, executable);
    lock_drop(LOCK_REGISTRY);
    if (added)
        return executable;
    free(executable);
    return NULL;
}

struct executable *executable_claim(CUgraphExec handle)
{
    if (!executable_handles.current)
        return NULL;
    lock_take(LOCK_REGISTRY);

    struct executable *executable = handle_table_get(&executable_handles, handle);
    if (executable)
        wait_for_turn(executable);
    if (executable && executable->gone) {
        end_claim(executable);
        executable = NULL;
    }
    lock_drop(LOCK_REGISTRY);
    return executable;
}

void executable_release(struct executable *executable)
{
    lock_take(LOCK_REGISTRY);
    end_claim(executable);
    lock_drop(LOCK_REGISTRY);
}

void executable_remove(struct executable *executable)
{
    lock_take(LOCK_REGISTRY);
    handle_table_remove(&executable_handles, executable->handle);
    executable->gone = true;
    lock_drop(LOCK_REGISTRY);
}

void executables_visit(void (*work)(struct executable *executable, void *argument), void *argument, bool waits)
{
    lock_take(LOCK_REGISTRY);
    for (struct executable *executable = executables, *next; executable; executable = next) {
        next = executable->next;
        if (!waits && executable->claims != executable->claims_ended)
            continue;
        wait_for_turn(executable);
        if (!executable->gone) {
            lock_drop(LOCK_REGISTRY);
            work(executable, argument);
            lock_take(LOCK_REGISTRY);
        }
        next = executable->next;
        end_claim(executable);
    }
    lock_drop(LOCK_REGISTRY);
}

/* The driver is of no use to a child, so its records are left behind. */
void executables_restart(void)
{
    assert_locked(LOCK_REGISTRY);
    for (; executables; executables = executables->next)
        handle_table_remove(&executable_handles, executables->handle);
}

void executable_stop_serving(struct executable *executable, const char *obstacle)
{
    executable->serving = NOT_SERVED;
    snprintf(executable->obstacle, sizeof executable->obstacle, "%.*s", (int)sizeof executable->obstacle - 1, obstacle);
}
