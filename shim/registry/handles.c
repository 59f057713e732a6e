#include "registry/handles.h"

#include "base/text.h"
#include "driver/driver.h"
#include "host/guest.h"
#include "host/lock.h"
#include "report/log.h"

#include <stdlib.h>
#include <utlist.h>

struct handle_table module_handles, kernel_handles;

static struct handle_table *table_for(const struct kernel *kernel)
{
    return kernel ? &kernel_handles : &module_handles;
}

static struct handle **list_of(const struct handle *handle)
{
    return handle->kernel ? &handle->kernel->handles : &handle->module->handles;
}

static void leave_table(struct handle *handle)
{
    if (handle_table_get(table_for(handle->kernel), handle->value) == handle)
        handle_table_remove(table_for(handle->kernel), handle->value);
}

/* A record of the same value is stale: its module went by a route that we do not see. */
static bool enter_table(struct handle *handle)
{
    handle_table_remove(table_for(handle->kernel), handle->value);
    return handle_table_put(table_for(handle->kernel), handle->value, handle);
}

void handle_update_tables(struct handle *handle)
{
    assert_locked(LOCK_REGISTRY);
    if (handle->module->withdrawn || (handle->context && handle->context->withdrawn))
        leave_table(handle);
    else
        enter_table(handle);
}

void attribute_calls_free(struct attribute_call *calls)
{
    for (struct attribute_call *next; calls; calls = next) {
        next = calls->next;
        free(calls);
    }
}

void handle_free(struct handle *handle)
{
    assert_locked(LOCK_REGISTRY);
    leave_table(handle);
    LL_DELETE(*list_of(handle), handle);
    if (handle->context)
        DL_DELETE2(handle->context->handles, handle, previous_in_context, next_in_context);
    attribute_calls_free(handle->attribute_calls);
    free(handle);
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
    lock_take(LOCK_REGISTRY);
    struct kernel *kernel = find_or_add_kernel(module, name);
    lock_drop(LOCK_REGISTRY);
    return kernel;
}

static struct handle *find_or_add_handle(struct module *module, const void *value, const char *name,
                                         struct context *context)
{
    struct kernel *kernel = name ? find_or_add_kernel(module, name) : NULL;
    struct handle *handle = handle_table_get(table_for(kernel), value);

    if (name && !kernel)
        return NULL;
    if (handle && handle->module == module && handle->kernel == kernel)
        return handle;
    if (!(handle = malloc(sizeof *handle)))
        return NULL;
    *handle = (struct handle){value, module, kernel, .context = context};
    LL_PREPEND(*list_of(handle), handle);
    if (context)
        DL_APPEND2(context->handles, handle, previous_in_context, next_in_context);
    return enter_table(handle) ? handle : NULL;
}

struct handle *handle_add(struct module *module, const void *value, const char *name, struct context *context)
{
    const struct host_state host = host_state_save();

    lock_take(LOCK_REGISTRY);
    struct handle *handle = find_or_add_handle(module, value, name, context);
    lock_drop(LOCK_REGISTRY);
    if (!handle)
        say_once(LOG_WARN, "out of memory: a kernel will not be swapped, timed or explained");
    host_state_restore(host);
    return handle;
}

struct handle *handle_in_context(struct handle *handle, struct context *context)
{
    struct handle *known;
    CUfunction function;

    if (handle->context)
        return handle;
    lock_take(LOCK_REGISTRY);
    LL_SEARCH_SCALAR(handle->kernel->handles, known, context, context);
    lock_drop(LOCK_REGISTRY);
    if (known || DRIVER(cuKernelGetFunction)(&function, (CUkernel)handle->value) != CUDA_SUCCESS)
        return known;
    if ((known = handle_add(handle->module, function, handle->kernel->name, context)))
        known->code_loaded = true;
    return known;
}
