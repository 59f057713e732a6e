#include "registry/registry.h"

#include "base/text.h"
#include "report/log.h"
#include "swap/variants.h"

#include <sched.h>
#include <stdlib.h>
#include <utlist.h>

struct handle_table module_handles, kernel_handles;

static struct module *modules;
static _Atomic size_t module_count;

struct module *module_new(void)
{
    struct module *module = calloc(1, sizeof *module);

    if (module)
        module->references = 1;
    return module;
}

void module_release(struct module *module)
{
    if (!module || atomic_fetch_sub(&module->references, 1) != 1)
        return;

    struct kernel *kernel = module->kernels;
    HASH_CLEAR(hh, module->kernels);
    for (struct kernel *next; kernel; kernel = next) {
        next = kernel->hh.next;
        kernel_set_variant(kernel, NULL);
        free(kernel->settings);
        free(kernel);
    }
    for (struct handle *handle = module->handles, *next; handle; handle = next) {
        next = handle->next;
        free(handle);
    }
    variants_free(module);
    arena_release(&module->arena);
    free(module);
}

static struct handle_table *table_of(const struct handle *handle)
{
    return handle->kernel ? &kernel_handles : &module_handles;
}

static void leave_table(struct handle *handle)
{
    if (handle_table_get(table_of(handle), handle->value) == handle)
        handle_table_remove(table_of(handle), handle->value);
}

/* A record of the same value is stale: its module went by a route that we do not see. */
static bool enter_table(struct handle *handle)
{
    handle_table_remove(table_of(handle), handle->value);
    return handle_table_put(table_of(handle), handle->value, handle);
}

static struct kernel *find_or_add_kernel(struct module *module, const char *name)
{
    const size_t length = strlen(name);
    struct kernel *kernel;

    HASH_FIND(hh, module->kernels, name, (unsigned)length, kernel);
    if (kernel || !(kernel = calloc(1, sizeof *kernel + length + 1)))
        return kernel;
    memcpy(kernel->name, name, length + 1);
    kernel->module = module;
    for (size_t i = 0; i < module->splices.count; i++)
        if (text_equal(module->splices.items[i].function, name))
            kernel->splice = &module->splices.items[i];
    HASH_ADD_KEYPTR(hh, module->kernels, kernel->name, (unsigned)length, kernel);
    if (kernel->hh.tbl)
        return kernel;
    free(kernel);
    return NULL;
}

struct kernel *module_kernel(struct module *module, const char *name)
{
    shim_lock();
    struct kernel *kernel = find_or_add_kernel(module, name);
    shim_unlock();
    return kernel;
}

static bool add_handle(struct module *module, const void *value, const char *name, CUcontext context)
{
    struct kernel *kernel = name ? find_or_add_kernel(module, name) : NULL;
    struct handle *handle = handle_table_get(name ? &kernel_handles : &module_handles, value);

    if (handle && handle->module == module && handle->kernel == kernel)
        return true;
    if ((name && !kernel) || !(handle = malloc(sizeof *handle)))
        return false;
    *handle = (struct handle){value, module, kernel, context, module->handles};
    module->handles = handle;
    return enter_table(handle);
}

void registry_add_handle(struct module *module, const void *value, const char *name, CUcontext context)
{
    shim_lock();
    const bool added = add_handle(module, value, name, context);
    shim_unlock();
    if (!added)
        say_once(LOG_WARN, "out of memory: a kernel will not be swapped, timed or explained");
}

void registry_add_module(struct module *module)
{
    /* First, while no other thread can release it. */
    registry_add_handle(module, module->handle, NULL, module->context);
    shim_lock();
    DL_APPEND2(modules, module, previous, next);
    module_count++;
    shim_unlock();
}

static void let_unload(void *object)
{
    struct module *module = *(struct module **)object;

    if (module)
        module->busy--;
}

bool module_hold(struct arena *arena, struct module *module)
{
    struct module **held = arena_defer(arena, let_unload, sizeof(struct module *));

    shim_lock();
    if (!module->unloading) {
        module->busy++;
        *held = module;
    }
    shim_unlock();
    return *held;
}

static void release_modules(void *object)
{
    const module_list *list = object;

    for (size_t i = 0; i < list->count; i++)
        module_release(list->items[i]);
}

module_list registry_modules(struct arena *arena)
{
    for (;;) {
        const size_t capacity = module_count;
        struct module **items = ARENA_NEW(arena, struct module *, capacity);
        module_list *list = arena_defer(arena, release_modules, sizeof *list);

        *list = (module_list){items, 0, capacity};
        shim_lock();
        const bool fits = module_count <= capacity;
        for (struct module *module = modules; fits && module; module = module->next) {
            module->references++;
            items[list->count++] = module;
        }
        shim_unlock();
        if (fits)
            return *list;
    }
}

/* Unlocks. */
static struct module *withdraw(struct module *module)
{
    if (module) {
        module->unloading = true;
        for (struct handle *handle = module->handles; handle; handle = handle->next)
            leave_table(handle);
        DL_DELETE2(modules, module, previous, next);
        module_count--;
    }
    shim_unlock();
    while (module && module->busy)
        sched_yield();
    return module;
}

struct module *registry_withdraw(const void *value)
{
    const struct handle *handle = registry_find_module(value);

    /* The CUmodule of a library cannot be unloaded. */
    if (!handle || handle->module->handle != value)
        return NULL;
    shim_lock();
    return withdraw(handle->module);
}

void registry_restore(struct module *module)
{
    shim_lock();
    module->unloading = false;
    for (struct handle *handle = module->handles; handle; handle = handle->next)
        enter_table(handle);
    DL_APPEND2(modules, module, previous, next);
    module_count++;
    shim_unlock();
}

void registry_forget_holds(void)
{
    for (struct module *module = modules; module; module = module->next)
        module->busy = 0;
}

static void forget_context_in(struct module *module, CUcontext context)
{
    for (struct handle **link = &module->handles, *handle; (handle = *link);) {
        if (handle->context != context) {
            link = &handle->next;
            continue;
        }
        leave_table(handle);
        *link = handle->next;
        free(handle);
    }
    for (struct kernel *kernel = module->kernels; kernel; kernel = kernel->hh.next) {
        size_t kept = 0;

        for (size_t i = 0; i < kernel->setting_count; i++)
            if (kernel->settings[i].context != context)
                kernel->settings[kept++] = kernel->settings[i];
        kernel->setting_count = kept;
    }
    variants_forget_context(module, context);
}

struct module *registry_withdraw_from(CUcontext context)
{
    struct module *module;

    shim_lock();
    for (module = modules; module && module->context != context; module = module->next)
        continue;
    for (struct module *other = modules; !module && other; other = other->next)
        forget_context_in(other, context);
    return withdraw(module);
}
