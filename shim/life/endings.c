#include "life/endings.h"

#include "graphs/graphs.h"
#include "host/guest.h"
#include "registry/captures.h"
#include "registry/contexts.h"
#include "registry/modules.h"
#include "swap/arms.h"
#include "swap/second_module.h"
#include "swap/update.h"
#include "timing/timers.h"

struct module *module_begin_ending(const void *handle)
{
    struct module *module = module_withdraw(handle);

    if (module && module->in_graphs) {
        const struct host_state host = host_state_save();

        graphs_leave_module(module);
        host_state_restore(host);
    }
    return module;
}

void module_end(struct module *module, bool unloaded)
{
    if (!module)
        return;

    const struct host_state host = host_state_save();
    if (unloaded) {
        swap_forget_module(module);
        module_free(module, false);
    } else {
        module_restore(module);
    }
    host_state_restore(host);
}

struct context *context_begin_ending(CUcontext handle)
{
    const struct host_state host = host_state_save();
    struct context *withdrawn = context_withdraw(handle);

    for (struct context *context = withdrawn; context; context = context->next) {
        graphs_leave_context(context);
        timers_collect(context);
    }
    host_state_restore(host);
    return withdrawn;
}

/* The driver has destroyed its modules and events, ours among them. */
static void forget(struct context *context, bool images_in_use)
{
    graphs_forget_context(context);
    for (struct module *module = context->modules, *next; module; module = next) {
        next = module->next_in_context;
        arms_drop_all(module);
        module_free(module, images_in_use);
    }
    second_modules_forget(context, images_in_use);
    timers_free(context);
    captures_forget(context);
    context_free(context);
}

void context_end(struct context *withdrawn, enum ending ending)
{
    const struct host_state host = host_state_save();

    if (ending == CONTEXT_SURVIVES)
        context_restore(withdrawn);
    for (struct context *context = withdrawn, *next; ending != CONTEXT_SURVIVES && context; context = next) {
        next = context->next;
        forget(context, ending == CONTEXT_ABANDONED);
    }
    host_state_restore(host);
}
