#include "swap/second_module.h"

#include "driver/driver.h"
#include "host/guest.h"
#include "host/lock.h"
#include "registry/contexts.h"
#include "registry/loader.h"
#include "report/log.h"
#include "swap/transitions.h"

#include <stdlib.h>
#include <utlist.h>

/*
 * An unload waits for the GPU, and ends the module's strings, which printf reads late. So the latest are kept, and a
 * few edits cost the program no unload.
 */
#define KEPT_RETIRED 16u

struct loading {
    struct second_image *image;
    struct second_module *second;
    bool is_private;
};

struct second_module *second_module_find(const struct second_image *image, const struct context *context)
{
    struct second_module *second;

    assert_locked(LOCK_REGISTRY);
    LL_SEARCH_SCALAR2(image->modules, second, context, context, next_of_image);
    return second;
}

/* Where the variable is now. It stays 0 for one that is to live in this module. */
// NOLINTNEXTLINE(misc-no-recursion): it goes only to lenders, which are older
static bool find_variable(struct arena *arena, const struct loading *l, const struct excerpt_variable *variable,
                          CUdeviceptr *address, struct error *err)
{
    const struct module *module = l->image->kernel->module;
    const struct loan *loan = variable->added ? second_image_loan(arena, l->image, variable->name) : NULL;
    const struct loan own = {.name = variable->name, .lender = l->image};

    if (l->is_private && variable->added && !variable->constant && !loan)
        loan = &own;

    const char *name = loan ? loan->name : variable->name;
    size_t size = 0;

    /* The driver may know the name all the same, from an earlier replacement that was spliced at load. */
    if (variable->added && !loan)
        return true;

    const struct second_module *lender =
        loan && loan->lender ? second_module_for(loan->lender, l->second->context) : NULL;
    if (loan && loan->lender && !lender)
        return refuse(err, "the module that holds variable " NAME_FORMAT " could not be loaded", name);

    const CUresult result =
        module->is_library && !lender
            ? DRIVER(cuLibraryGetGlobal)(address, &size, module->handle, name)
            : DRIVER(cuModuleGetGlobal_v2)(address, &size, lender ? lender->handle : module->handle, name);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return driver_accepts(result, "a look-up of its variables", err);
    if (result != CUDA_SUCCESS || size != variable->size)
        return refuse(err, "the address of variable " NAME_FORMAT " cannot be had (%s)", variable->name,
                      result ? driver_error_name(result) : "it has another size");
    return variable->constant || *address % variable->alignment == 0 ||
           refuse(err, "variable " NAME_FORMAT " may need more alignment than it has in the running program",
                  variable->name);
}

/* Each copy is a launch of the driver's, so neighbours make one. */
static bool add_constant(struct arena *arena, struct second_module *second, const char *name, CUdeviceptr from,
                         struct error *err)
{
    struct constant_copy copy = {.from = from};
    struct constant_copy *copies = second->constants.items;
    const size_t last = second->constants.count - 1;

    if (!driver_accepts(DRIVER(cuModuleGetGlobal_v2)(&copy.to, &copy.size, second->handle, name),
                        "a look-up of its constants", err))
        return false;
    if (second->constants.count && copies[last].to + copies[last].size == copy.to &&
        copies[last].from + copies[last].size == copy.from)
        copies[last].size += copy.size;
    else
        LIST_PUSH(arena, second->constants, copy);
    return true;
}

static bool hand_to_driver(struct arena *arena, struct arena *scratch, const struct loading *l, struct span bytes,
                           struct error *err)
{
    struct second_module *second = l->second;
    CUmodule handle;
    const struct load_call call = {"the load of a second module", (void *)DRIVER(cuModuleLoadData), LOAD_MODULE,
                                   &handle, .source = bytes.data};
    struct loader loader = {&call, l->image->fix_smem, arena, .scratch = scratch};

    if (!driver_accepts(loader_load(&loader, span_of(NULL, 0), CUDA_SUCCESS), "its load", err))
        return false;
    second->handle = handle;
    return driver_accepts(DRIVER(cuModuleGetFunction)(&second->function, handle, l->image->kernel->name), "its load",
                          err);
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool load(struct arena *arena, void *context, struct error *err)
{
    const struct loading *l = context;
    const struct excerpt *excerpt = second_image_excerpt(l->image, l->second->context->sm);
    struct arena *scratch = arena_child(arena);
    struct span bytes;

    if (!excerpt)
        return refuse(err, "it has no code for sm_%u", l->second->context->sm);

    const struct excerpt_variable *variables = excerpt->variables.items;
    CUdeviceptr *found = ARENA_NEW(scratch, CUdeviceptr, excerpt->variables.count);
    uint64_t *bound = ARENA_NEW(scratch, uint64_t, excerpt->variables.count);
    for (size_t i = 0; i < excerpt->variables.count; i++) {
        if (!find_variable(scratch, l, &variables[i], &found[i], err))
            return false;
        bound[i] = variables[i].constant ? 0 : found[i];
    }
    if (!excerpt_bind(arena, excerpt, bound, &bytes, err) || !hand_to_driver(arena, scratch, l, bytes, err))
        return false;
    for (size_t i = 0; i < excerpt->variables.count; i++)
        if (variables[i].constant && found[i] && !add_constant(arena, l->second, variables[i].name, found[i], err))
            return false;
    arena_release(scratch);
    return true;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool load_in_context(struct loading l, struct error *err)
{
    struct driver_scope scope = driver_enter(l.second->context->handle);
    const bool ok =
        scope.entered ? arena_run(&l.second->arena, load, &l, err) : refuse(err, "its context cannot be made current");

    driver_leave(&scope);
    if (!ok)
        l.second->function = NULL;
    return ok;
}

// NOLINTNEXTLINE(misc-no-recursion)
static bool load_and_tell(struct second_image *image, struct second_module *second)
{
    const struct host_state host = host_state_save();
    struct error err;
    const bool ok = load_in_context((struct loading){image, second, false}, &err);
    const bool passing = !ok && (err.passing || err.code == ERROR_MEMORY);

    lock_take(LOCK_REGISTRY);
    second->state = ok ? SECOND_READY : SECOND_UNFIT;
    if (passing) {
        LL_DELETE2(image->modules, second, next_of_image);
        second->image = NULL;
        image->next_try = clock_ns(CLOCK_MONOTONIC) + PAUSE_BEFORE_RETRY_NS;
    }
    lock_wake();
    lock_drop(LOCK_REGISTRY);
    if (ok)
        transition(image, SWAP_LOADS);
    else if (passing)
        say_up_to(1, image->subject.file_hash, LOG_ERROR, "%s: %s not swapped yet: %s", image->subject.file,
                  image->kernel->name, err.text);
    else
        transition_fails(image, err.text);
    host_state_restore(host);
    return ok;
}

static struct second_module *add_second_module(struct second_image *image, struct context *context)
{
    struct second_module *second = calloc(1, sizeof *second);

    if (!second)
        return NULL;
    second->context = context;
    second->beside = image->kernel->module;
    image->kernel->module->had_second_modules = true;
    second->image = image;
    DL_APPEND(context->second_modules, second);
    return second;
}

// NOLINTNEXTLINE(misc-no-recursion)
struct second_module *second_module_for(struct second_image *image, struct context *context)
{
    struct second_module *second, *added = NULL;

    lock_take(LOCK_REGISTRY);
    while ((second = second_module_find(image, context)) && second->state == SECOND_LOADING)
        lock_wait();

    const bool to_load = !second && (!image->next_try || clock_ns(CLOCK_MONOTONIC) >= image->next_try);
    if (to_load && (added = add_second_module(image, context)))
        LL_PREPEND2(image->modules, added, next_of_image);
    else if (to_load)
        image->next_try = clock_ns(CLOCK_MONOTONIC) + PAUSE_BEFORE_RETRY_NS;
    lock_drop(LOCK_REGISTRY);

    if (to_load && !added)
        say_once(LOG_ERROR, "%s: %s not swapped yet: out of memory", image->subject.file, image->kernel->name);
    if (added)
        return load_and_tell(image, added) ? added : NULL;
    return second && second->function ? second : NULL;
}

struct second_module *second_module_private(struct second_image *image, struct context *context, struct error *err)
{
    lock_take(LOCK_REGISTRY);
    struct second_module *second = add_second_module(image, context);
    lock_drop(LOCK_REGISTRY);

    if (!second) {
        error_set(err, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    if (load_in_context((struct loading){image, second, true}, err)) {
        second->state = SECOND_READY;
        return second;
    }
    second_module_retire(second);
    return NULL;
}

void second_module_retire(struct second_module *second)
{
    lock_take(LOCK_REGISTRY);
    second->image = NULL;
    lock_drop(LOCK_REGISTRY);
}

/* Takes the oldest retired ones out of the context: all beside `module`, or for NULL all but those that are kept. */
static struct second_module *take_retired(struct context *context, const struct module *module)
{
    struct second_module *taken = NULL, *second, *next;
    size_t retired = 0;

    lock_take(LOCK_REGISTRY);
    for (second = context->second_modules; second; second = second->next)
        retired += !second->image;
    for (second = context->second_modules; second; second = next) {
        next = second->next;
        if (second->image || (module ? second->beside != module : retired-- <= KEPT_RETIRED))
            continue;
        DL_DELETE(context->second_modules, second); // NOLINT(clang-analyzer-core.NullDereference): the list is whole
        LL_PREPEND(taken, second);
    }
    lock_drop(LOCK_REGISTRY);
    return taken;
}

static void unload_retired(struct context *context, void *module)
{
    struct second_module *taken = take_retired(context, module);

    if (!taken)
        return;

    struct driver_scope scope = driver_enter(context->handle);
    for (struct second_module *second = taken, *next; second; second = next) {
        next = second->next;
        /* The driver may still read the image of a module that it will not unload. */
        if (!second->handle || (scope.entered && DRIVER(cuModuleUnload)(second->handle) == CUDA_SUCCESS))
            arena_release(&second->arena);
        free(second);
    }
    driver_leave(&scope);
}

void second_modules_trim(void)
{
    contexts_visit(unload_retired, NULL);
}

void second_modules_unload_beside(const struct module *module)
{
    contexts_visit(unload_retired, (void *)module);
}

void second_modules_forget(struct context *context, bool images_in_use)
{
    lock_take(LOCK_REGISTRY);
    for (struct second_module *second = context->second_modules; second; second = second->next)
        if (second->image)
            LL_DELETE2(second->image->modules, second, next_of_image);
    lock_drop(LOCK_REGISTRY);
    for (struct second_module *second = context->second_modules, *next; second; second = next) {
        next = second->next;
        if (!images_in_use)
            arena_release(&second->arena);
        free(second);
    }
}

void second_modules_stop_loading(struct context *context)
{
    assert_locked(LOCK_REGISTRY);
    for (struct second_module *second = context->second_modules; second; second = second->next)
        if (second->state == SECOND_LOADING) {
            second->function = NULL;
            second->state = SECOND_UNFIT;
        }
}
