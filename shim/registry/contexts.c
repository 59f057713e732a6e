#include "registry/contexts.h"

#include "driver/driver.h"
#include "host/guest.h"
#include "host/lock.h"
#include "registry/handles.h"
#include "registry/modules.h"
#include "report/log.h"

#include <stdlib.h>
#include <utlist.h>

/* LOCK_REGISTRY. One that is withdrawn stays in the list until its holds have ended. */
static struct context *contexts;
static struct handle_table context_handles;

static struct context *add_context(const struct context *draft)
{
    struct context *context = handle_table_get(&context_handles, draft->handle);

    if (context || !(context = malloc(sizeof *context)))
        return context;
    *context = *draft;
    if (!handle_table_put(&context_handles, context->handle, context)) {
        free(context);
        return NULL;
    }
    DL_APPEND2(contexts, context, previous, next);
    return context;
}

struct context *context_for(CUcontext handle)
{
    struct context *context = handle_table_get(&context_handles, handle);

    if (context || !handle)
        return context;

    const struct host_state host = host_state_save();
    struct driver_scope scope = driver_enter(handle);
    struct context draft = {.handle = handle};
    if (scope.entered && DRIVER(cuCtxGetDevice)(&draft.device) == CUDA_SUCCESS)
        draft.sm = driver_device_sm(draft.device);
    driver_leave(&scope);
    if (draft.sm) {
        lock_take(LOCK_REGISTRY);
        context = add_context(&draft);
        lock_drop(LOCK_REGISTRY);
    }
    if (!context)
        say_once(LOG_WARN, "some kernels are not swapped or timed: %s",
                 draft.sm ? "out of memory" : "the driver does not name their context's device");
    host_state_restore(host);
    return context;
}

bool contexts_exist(void)
{
    return context_handles.current != NULL;
}

static void set_withdrawn(struct context *context, bool withdrawn)
{
    context->withdrawn = withdrawn;
    for (struct module *module = context->modules; module; module = module->next_in_context)
        module_set_withdrawn(module, withdrawn);
    for (struct handle *handle = context->handles; handle; handle = handle->next_in_context)
        handle_update_tables(handle);
}

static bool is_held(const struct context *context)
{
    bool held = context->holds;

    for (const struct module *module = context->modules; module; module = module->next_in_context)
        held |= module->holds != 0;
    return held;
}

static struct context *find_standing(CUcontext handle)
{
    struct context *context = contexts;

    while (context && (context->handle != handle || context->withdrawn))
        context = context->next;
    return context;
}

struct context *context_withdraw(CUcontext handle)
{
    struct context *withdrawn = NULL;

    lock_take(LOCK_REGISTRY);
    for (struct context *context; (context = find_standing(handle));) {
        handle_table_remove(&context_handles, handle);
        set_withdrawn(context, true);
        while (is_held(context))
            lock_wait();
        DL_DELETE2(contexts, context, previous, next);
        LL_PREPEND(withdrawn, context);
    }
    lock_drop(LOCK_REGISTRY);
    return withdrawn;
}

void context_restore(struct context *withdrawn)
{
    lock_take(LOCK_REGISTRY);
    for (struct context *context = withdrawn, *next; context; context = next) {
        next = context->next;
        set_withdrawn(context, false);
        DL_APPEND2(contexts, context, previous, next);
        handle_table_remove(&context_handles, context->handle);
        handle_table_put(&context_handles, context->handle, context);
    }
    lock_drop(LOCK_REGISTRY);
}

void context_free(struct context *context)
{
    lock_take(LOCK_REGISTRY);
    while (context->handles)
        handle_free(context->handles);
    lock_drop(LOCK_REGISTRY);
    free(context);
}

void contexts_visit(void (*work)(struct context *context, void *argument), void *argument)
{
    lock_take(LOCK_REGISTRY);
    for (struct context *context = contexts; context; context = context->next) {
        if (context->withdrawn)
            continue;
        context->holds++;
        lock_drop(LOCK_REGISTRY);
        work(context, argument);
        lock_take(LOCK_REGISTRY);
        if (--context->holds == 0 && context->withdrawn)
            lock_wake();
    }
    lock_drop(LOCK_REGISTRY);
}

struct context *contexts_first(void)
{
    assert_locked(LOCK_REGISTRY);
    return contexts;
}
