#include "registry/modules.h"

#include "host/lock.h"
#include "registry/handles.h"

#include <stdlib.h>
#include <utlist.h>

/* Those that are not withdrawn. LOCK_REGISTRY. */
static struct module *modules;
static _Atomic size_t module_count;
static _Atomic uint64_t ever_added;

static void update_tables(struct handle *handles)
{
    for (struct handle *handle = handles; handle; handle = handle->next)
        handle_update_tables(handle);
}

void module_set_withdrawn(struct module *module, bool withdrawn)
{
    assert_locked(LOCK_REGISTRY);
    module->withdrawn = withdrawn;
    update_tables(module->handles);
    for (const struct kernel *kernel = module->kernels; kernel; kernel = kernel->hh.next)
        update_tables(kernel->handles);
    if (withdrawn) {
        DL_DELETE2(modules, module, previous, next);
        module_count--;
    } else {
        DL_APPEND2(modules, module, previous, next);
        module_count++;
        ever_added++;
    }
}

/* A module that is being unloaded leaves its context too, so that only one of the two frees it. */
static void set_unloading(struct module *module, bool unloading)
{
    module_set_withdrawn(module, unloading);
    if (module->context && unloading)
        DL_DELETE2(module->context->modules, module, previous_in_context, next_in_context);
    else if (module->context)
        DL_APPEND2(module->context->modules, module, previous_in_context, next_in_context);
}

void module_add(struct module *module)
{
    handle_add(module, module->handle, NULL, module->context);
    module_restore(module);
}

uint64_t modules_added(void)
{
    return ever_added;
}

struct module *module_withdraw(const void *value)
{
    if (!handle_of_module(value))
        return NULL;
    lock_take(LOCK_REGISTRY);

    /* The CUmodule of a library cannot be unloaded. */
    const struct handle *handle = handle_of_module(value);
    struct module *module = handle && handle->module->handle == value ? handle->module : NULL;
    if (module)
        set_unloading(module, true);
    while (module && module->holds)
        lock_wait();
    lock_drop(LOCK_REGISTRY);
    return module;
}

void module_restore(struct module *module)
{
    lock_take(LOCK_REGISTRY);
    set_unloading(module, false);
    lock_drop(LOCK_REGISTRY);
}

void module_free(struct module *module, bool image_in_use)
{
    struct kernel *kernel = module->kernels;

    lock_take(LOCK_REGISTRY);
    HASH_CLEAR(hh, module->kernels);
    for (struct kernel *next; kernel; kernel = next) {
        next = kernel->hh.next;
        while (kernel->handles)
            handle_free(kernel->handles);
        attribute_calls_free(kernel->attribute_calls);
        free(kernel);
    }
    while (module->handles)
        handle_free(module->handles);
    lock_drop(LOCK_REGISTRY);
    if (!image_in_use)
        arena_release(&module->arena);
    free(module);
}

void module_let_go(struct module **item)
{
    if (!*item)
        return;
    lock_take(LOCK_REGISTRY);
    if (--(*item)->holds == 0 && (*item)->withdrawn)
        lock_wake();
    lock_drop(LOCK_REGISTRY);
    *item = NULL;
}

static void let_all_go(void *object)
{
    const struct held_modules *held = object;

    for (size_t i = 0; i < held->count; i++)
        module_let_go(&held->items[i]);
}

struct held_modules modules_hold(struct arena *arena)
{
    for (;;) {
        const size_t capacity = module_count;
        struct module **items = ARENA_NEW(arena, struct module *, capacity);
        struct held_modules *held = arena_defer(arena, let_all_go, sizeof *held);

        held->items = items;
        lock_take(LOCK_REGISTRY);
        const bool fits = module_count <= capacity;
        for (struct module *module = modules; fits && module; module = module->next) {
            module->holds++;
            items[held->count++] = module;
        }
        lock_drop(LOCK_REGISTRY);
        if (fits)
            return *held;
    }
}

void modules_forget_holds(void)
{
    assert_locked(LOCK_REGISTRY);
    for (struct module *module = modules; module; module = module->next)
        module->holds = 0;
}
