/* From the program's handles to modules and kernels. */
#pragma once

#include "host/handle_table.h"
#include "registry/records.h"

extern struct handle_table module_handles, kernel_handles;

static inline struct handle *handle_of_module(const void *value)
{
    return handle_table_get(&module_handles, value);
}

static inline struct handle *handle_of_kernel(const void *value)
{
    return handle_table_get(&kernel_handles, value);
}

/* `name` is NULL for a module's or library's own handle. NULL, and said, if memory runs out. */
struct handle *handle_add(struct module *module, const void *value, const char *name, struct context *context);

/* Made if it is missing; NULL if memory runs out. */
struct kernel *module_kernel(struct module *module, const char *name);

/* The CUfunction behind a kernel's handle in a context, which must be current. NULL if the driver gives none. */
struct handle *handle_in_context(struct handle *handle, struct context *context);

/* The rest need LOCK_REGISTRY. */

/* In or out of the tables, as its module and context are withdrawn or not. */
void handle_update_tables(struct handle *handle);
void handle_free(struct handle *handle);
void attribute_calls_free(struct attribute_call *calls);
