#include "load/load.h"

#include "base/hash.h"
#include "driver/driver.h"
#include "host/objects.h"
#include "record/sampler.h"
#include "registry/contexts.h"
#include "registry/examine.h"
#include "registry/loader.h"
#include "registry/modules.h"
#include "registry/origins.h"
#include "replacements/current.h"
#include "replacements/fates.h"
#include "replacements/seen.h"
#include "report/events.h"
#include "report/log.h"
#include "swap/update.h"

#include <stdlib.h>

struct loading {
    const struct process *process;
    const struct load_call *call;
    struct loader loader;
    struct arena scratch;
    struct module *module;
    struct snapshot *snapshot;
    bool strict;
    bool has_recorded_kernel;
    bool image_in_use;   /* the driver would not unload it */
    struct arena *names; /* a child of the module's, for `functions` */
    text_list functions;
    struct plan plan;
};

static void saw_function(void *context, const char *name, const char *key)
{
    struct loading *l = context;
    const uint64_t key_hash = hash_bytes(span_of_text(key));

    seen_function(name, key_hash);
    if (l->process->follows_all)
        LIST_PUSH(&l->module->arena, l->module->key_hashes, key_hash);
    l->has_recorded_kernel |= l->process->records && sampler_names(name);
    if (events_wanted())
        LIST_PUSH(l->names, l->functions, arena_strdup(l->names, name));
}

static bool compile(void *context, struct arena *arena, const struct device_code *code, unsigned sm, struct span *cubin,
                    struct error *err)
{
    return compiler_make(&((struct loading *)context)->module->compiler, arena, code, sm, cubin, err);
}

static bool plan(struct arena *arena, struct loading *l, struct error *err)
{
    static const struct rules none;
    const struct device_kinds devices = driver_device_kinds();
    struct plan_host host = compiler_plan_host(&l->module->compiler, &devices);

    host.context = l;
    host.compile = compile;
    host.other_body_seen = seen_other_body;
    host.saw_function = saw_function;
    host.redirects = true;
    l->names = arena_child(arena);
    seen_load(l->names, l->snapshot);
    /* Under A/B the module loads as it is, and the replacements go into second modules. */
    return plan_image(arena, &l->loader.image, l->process->ab ? &none : &l->snapshot->rules, &host, &l->plan, err);
}

/* For later. Unless the program has promised to keep the image, that takes a copy. */
static bool keep_image(struct arena *arena, const struct image *image, bool copy, struct image *kept, struct error *err)
{
    if (!image_open(arena, copy ? span_of(arena_text(arena, image->bytes), image->bytes.size) : image->bytes, kept,
                    err))
        return false;
    kept->ptx_forced = image->ptx_forced;
    for (size_t i = 0; i < image->parts.count; i++) {
        struct image part;

        if (!keep_image(arena, &image->parts.items[i], copy, &part, err))
            return false;
        LIST_PUSH(arena, kept->parts, part);
    }
    return true;
}

/* The profile looks only at modules that launch something, unless waiting for that would take a copy in vain. */
static bool examines_later(const struct loading *l)
{
    const struct setting *settings = l->process->settings.of;

    if (settings[OPTION_DUMP].path)
        return l->process->profile && !settings[OPTION_DUMP_ALL].number;
    return l->process->profile && (l->process->live || load_call_preserves_image(l->call));
}

static bool prepare(struct arena *arena, struct loading *l, struct error *err)
{
    const struct process *process = l->process;
    const bool examines = process->profile || process->settings.of[OPTION_DUMP].path;
    struct module *module = l->module;

    module->compiler = compiler_begin(arena, l->call->options, l->loader.values, l->call->count);
    if (examines || events_wanted())
        module->origin = l->call->from_file ? arena_strdup(arena, l->call->source)
                                            : object_file_at(arena, l->loader.given.bytes.data);
    if (examines && !examines_later(l))
        module_examine(module, &l->loader.image);
    if ((l->snapshot->directory.path || events_wanted() || process->follows_all) && !plan(arena, l, err))
        return false;
    return !(process->live || examines_later(l) || l->plan.needs_redirection || l->has_recorded_kernel) ||
           keep_image(arena, &l->loader.image, !load_call_preserves_image(l->call), &module->original, err);
}

static bool prepare_module(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;

    if (!(l->snapshot = snapshot_for_load(l->process)))
        return refuse(err, "the rules cannot be read");
    /* Before the file's module comes, since a graph that is made now may be updated to its kernels. */
    if (l->snapshot->rules.has_shapes)
        launches_are_redirected = true;
    l->strict = l->snapshot->config->settings.of[OPTION_STRICT].number;
    l->loader.fix_smem = (enum fix_smem)l->snapshot->config->settings.of[OPTION_FIX_SMEM].number;
    if (l->snapshot->config->problem && l->strict)
        return refuse(err, "the configuration is bad");
    if (l->strict && l->snapshot->directory.path && !l->snapshot->directory.exists &&
        !l->snapshot->directory.passing_errno)
        return refuse(err, "%s does not exist", l->snapshot->directory.path);
    if (l->snapshot->incomplete && l->strict)
        return refuse(err, "the rules cannot be read");
    return arena_run(&l->scratch, loader_read, &l->loader, err) && prepare(arena, l, err);
}

static void undo(struct loading *l)
{
    l->image_in_use |= load_call_undo(l->call) != CUDA_SUCCESS;
}

/* Under lazy loading the driver looks at a kernel only when it is needed, which is too late to fall back. */
static CUresult confirm_splices(struct loading *l)
{
    void *handle = *(void **)l->call->handle;
    CUresult result = CUDA_SUCCESS;
    struct driver_scope scope = driver_enter(NULL);
    const unsigned sm = driver_current_sm();

    for (size_t i = 0; i < l->plan.outcomes.count && result == CUDA_SUCCESS; i++) {
        const struct outcome *outcome = &l->plan.outcomes.items[i];
        CUfunction function;
        CUkernel kernel;

        if (!outcome_splices_kernel(outcome) || !arch_cubin_runs_on(outcome->arch, sm))
            continue;
        if (l->call->form != LOAD_LIBRARY)
            result = DRIVER(cuModuleGetFunction)(&function, handle, outcome->function);
        else if ((result = DRIVER(cuLibraryGetKernel)(&kernel, handle, outcome->function)) == CUDA_SUCCESS)
            result = DRIVER(cuKernelGetFunction)(&function, kernel);
    }
    if (result != CUDA_SUCCESS)
        undo(l);
    driver_leave(&scope);
    return result;
}

static void fill_load(struct json event, const void *context)
{
    const struct loading *l = context;

    json_add_text(event, "call", l->call->name);
    json_add_text(event, "library", l->module->origin);
    json_add_texts(event, "functions", &l->functions);
}

struct telling {
    struct loading *l;
    CUresult spliced, final; /* what the driver answered to the new image, and what the program gets */
    bool attempted;
};

/* These come before the driver looks at the image. */
static bool is_about_the_call(CUresult result)
{
    return result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
           result == CUDA_ERROR_NOT_INITIALIZED || result == CUDA_ERROR_DEINITIALIZED;
}

static void explain_rejection(struct arena *arena, const struct telling *t, struct outcome *outcome)
{
    const bool own_reason = t->attempted && t->final != CUDA_SUCCESS && (!t->l->strict || is_about_the_call(t->final));

    outcome->kind = own_reason ? OUTCOME_MISSED : OUTCOME_REFUSED;
    if (!t->attempted)
        outcome->reason = "another replacement for this module was refused";
    else if (own_reason)
        outcome->reason = arena_printf(arena, "the program's %s failed with %s, as it does without the replacement",
                                       t->l->call->name, driver_error_name(t->final));
    else
        outcome->reason =
            arena_printf(arena, "the driver answered the spliced image with %s; %s", driver_error_name(t->spliced),
                         t->l->strict ? "under `strict` the load fails" : "the original was loaded instead");
}

static bool tell(struct arena *arena, void *context, struct error *err)
{
    const struct telling *t = context;
    struct loading *l = t->l;

    (void)err;
    for (size_t i = 0; i < l->plan.outcomes.count; i++) {
        struct outcome outcome = l->plan.outcomes.items[i];

        if (outcome.kind == OUTCOME_SPLICED && t->spliced != CUDA_SUCCESS)
            explain_rejection(arena, t, &outcome);
        fate_tell(arena, &outcome, MOST_REPEATS);
    }
    if (t->final == CUDA_SUCCESS && l->functions.count)
        event_write("load", fill_load, l);
    return true;
}

static void say_strict_failure(const struct loading *l)
{
    say(LOG_ERROR, "%s fails, because `strict` is set and a replacement was refused", l->call->name);
}

static CUresult forward_plan(struct loading *l, CUresult known)
{
    struct telling t = {l, CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE, !(l->strict && l->plan.refused)};
    struct error err;

    if (t.attempted) {
        t.spliced = loader_load(&l->loader, l->plan.image, known);
        if (t.spliced == CUDA_SUCCESS && l->plan.image.data)
            t.spliced = confirm_splices(l);
        t.final = t.spliced != CUDA_SUCCESS && l->plan.image.data && !l->strict && !is_about_the_call(t.spliced)
                      ? loader_load(&l->loader, span_of(NULL, 0), known)
                      : t.spliced;
    }
    if ((l->plan.outcomes.count || l->functions.count) && !arena_run(&l->scratch, tell, &t, &err))
        say(LOG_ERROR, "a module was loaded %s its replacements, and the details were lost: %s",
            t.spliced ? "without" : "with", err.text);
    if (!t.attempted)
        say_strict_failure(l);

    for (size_t i = 0; t.spliced == CUDA_SUCCESS && i < l->plan.outcomes.count; i++)
        if (l->plan.outcomes.items[i].kind == OUTCOME_SPLICED && !l->plan.outcomes.items[i].idle)
            l->plan.outcomes.items[l->module->splices.count++] = l->plan.outcomes.items[i];
    l->module->splices.items = l->plan.outcomes.items;
    if (l->names)
        arena_release(l->names);
    return t.final;
}

/* Gives the module to the registry, if there is a reason to follow it. */
static CUresult keep_module(struct loading *l)
{
    struct module *module = l->module;

    module->handle = *(void **)l->call->handle;
    module->is_library = l->call->form == LOAD_LIBRARY;
    if (l->call->from_file)
        origin_note_file(module->handle, l->call->source);
    else
        origin_note_image(module->handle, l->call->source);
    if (!l->loader.driver_holds_ours && !l->process->follows_all && !l->plan.needs_redirection)
        return CUDA_SUCCESS;

    struct context *current = context_for(module->loaded_under = driver_current_context());
    module->context = module->is_library ? NULL : current;
    if (!module->is_library && !current) {
        say_once(LOG_WARN, "a module's kernels are not swapped, timed or explained: its context is not known");
        l->image_in_use |= l->loader.driver_holds_ours;
        return CUDA_SUCCESS;
    }

    const bool needs_arms = module->original.bytes.data && (l->process->ab || l->plan.needs_redirection);
    if (module->original.bytes.data && !needs_arms)
        module->planned_for = l->snapshot->fingerprint;
    if (needs_arms && !swap_prepare_module(module, l->snapshot) && l->strict) {
        say_strict_failure(l);
        undo(l);
        swap_forget_module(module);
        return CUDA_ERROR_INVALID_IMAGE;
    }
    module_add(module);
    l->module = NULL;
    return CUDA_SUCCESS;
}

static bool save_values(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;

    (void)err;
    l->loader.values = arena_copy(arena, span_of(l->call->values, l->call->count * sizeof(void *)));
    return true;
}

/* True if the program's own image should be loaded all the same. */
static bool explain_failure(struct loading *l, const struct error *err)
{
    /* What is no image at all is the driver's to refuse. */
    const bool is_junk = err->code == ERROR_INVALID && !err->past_limit && !err->passing;

    l->plan = (struct plan){0};
    l->functions.count = 0;
    if (l->module)
        l->module->original = (struct image){0};
    if (is_junk)
        say_once(LOG_DEBUG, "%s: an image goes to the driver unread: %s", l->call->name, err->text);
    else if (l->strict)
        say(LOG_ERROR, "%s fails, because `strict` is set and %s", l->call->name,
            err->code == ERROR_MEMORY ? "memory ran out" : err->text);
    else if (err->code != ERROR_REFUSED)
        say(LOG_ERROR, "%s: the program's own code is loaded: %s", l->call->name, err->text);
    if (!is_junk)
        seen_unread_image(err->text);
    return is_junk || !l->strict;
}

CUresult load_through_rules(const struct process *process, const struct load_call *call, void *const *failed_values)
{
    struct loading l = {
        .process = process,
        .call = call,
        .module = calloc(1, sizeof *l.module),
        .strict = process->settings.of[OPTION_STRICT].number && !process->passive,
    };
    const CUresult known = failed_values ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
    struct error err = {.code = ERROR_MEMORY, .text = "out of memory"};
    CUresult result = CUDA_ERROR_INVALID_IMAGE;

    l.loader = (struct loader){call,
                               (enum fix_smem)process->settings.of[OPTION_FIX_SMEM].number,
                               l.module ? &l.module->arena : NULL,
                               &l.scratch,
                               call->values ? failed_values : NULL,
                               .values_used = failed_values};
    if (!l.module || (call->values && !failed_values && !arena_run(&l.scratch, save_values, &l, &err))) {
        if (explain_failure(&l, &err))
            result = known ? known : load_call_forward(call, NULL);
    } else if (process->passive || arena_run(&l.module->arena, prepare_module, &l, &err) || explain_failure(&l, &err)) {
        result = forward_plan(&l, known);
        if (result == CUDA_SUCCESS)
            result = keep_module(&l);
    }
    if (l.module)
        module_free(l.module, l.image_in_use);
    snapshot_release(l.snapshot);
    arena_release(&l.scratch);
    return result;
}
