/* The load path: classify, plan, forward, and fall back. Whatever fails here, the program's own image still loads. */
#include "load/load.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "driver/driver.h"
#include "graphs/graphs.h"
#include "host/caller_memory.h"
#include "host/libelf_loader.h"
#include "life/watcher.h"
#include "load/dump.h"
#include "registry/explain.h"
#include "replacements/ledger.h"
#include "replacements/store.h"
#include "report/events.h"
#include "report/log.h"
#include "rules/fix_smem.h"
#include "rules/plan.h"
#include "swap/live.h"

struct loading {
    const struct process *process;
    const struct load_call *call;
    struct arena scratch;
    struct module *module;
    struct snapshot *snapshot;
    bool strict;
    enum fix_smem fix_smem;

    void *const *values; /* the JIT values as the caller gave them */
    bool values_used;
    struct caller_image given; /* no bytes until read, and if it is nothing that we know */
    struct image image;
    text_list functions;
    struct plan plan;
    struct span fixed;
    bool keeps_image; /* the driver holds one of ours */
};

/* The driver links them only for a device that the fatbin itself has nothing for. */
static bool needs_parts(const struct image *image)
{
    const struct device_kinds devices = driver_device_kinds();
    bool lacking = false;

    for (size_t i = 0; i < devices.count; i++)
        lacking |= !image_entry_for_device(image, devices.sm[i]);
    return lacking;
}

static bool read_source(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;
    const struct load_call *call = l->call;
    struct caller_image given = {0};

    if (l->given.bytes.data)
        return true;
    /* The driver rejects that option for a file, and would not for the image that we made of it. */
    if (call->from_file ? load_image_is_preserved(call) ||
                              !file_read(arena, call->source, LIMIT_IMAGE_BYTES, &given.bytes, NULL, err)
                        : !caller_image_measure(call->source, false, &given))
        return invalid(err, "not a whole cubin, fatbin or PTX");
    if (!image_open(arena, given.bytes, &l->image, err))
        return false;
    l->image.ptx_forced = driver_ptx_policy() == PTX_FORCED;
    if (needs_parts(&l->image) && !caller_image_open_parts(arena, given.wrapper, &l->image, err))
        return false;
    l->given = given;
    return true;
}

static const char *find_origin(struct arena *arena, const struct loading *l)
{
    return l->call->from_file ? arena_strdup(arena, l->call->source) : caller_memory_file(arena, l->given.bytes.data);
}

static void saw_function(void *context, const char *name, const char *key)
{
    struct loading *l = context;

    ledger_note_function(name, key);
    if (l->process->live)
        LIST_PUSH(&l->module->arena, l->module->key_hashes, hash_bytes(span_of_text(key)));
    if (events_wanted())
        LIST_PUSH(&l->module->arena, l->functions, arena_strdup(&l->module->arena, name));
}

static bool compile(void *context, struct arena *arena, const struct device_code *code, unsigned sm, struct span *cubin,
                    struct error *err)
{
    struct loading *l = context;

    return compiler_make(&l->module->compiler, arena, code, sm, cubin, err);
}

static bool plan(struct arena *arena, struct loading *l, struct error *err)
{
    static const struct rules none;
    const struct device_kinds devices = driver_device_kinds();
    const struct plan_host host = {devices.sm,
                                   devices.count,
                                   .context = l,
                                   .compile = compile,
                                   .other_body_seen = ledger_other_body_seen,
                                   .saw_function = saw_function,
                                   .jit_options = l->module->compiler.ptxas_options};

    l->functions.count = l->module->key_hashes.count = 0;
    ledger_note_load(l->snapshot);
    /* Under A/B the module loads as it is, and live_update() makes the variants. */
    return plan_image(arena, &l->image, l->process->ab ? &none : &l->snapshot->rules, &host, &l->plan, err);
}

/* For the watcher. Unless the program has promised to keep the image, that takes a copy. */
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

static bool prepare(struct arena *arena, struct loading *l, bool searched, struct error *err)
{
    const struct process *process = l->process;
    struct module *module = l->module;

    module->compiler = compiler_begin(arena, l->call->options, l->values, l->call->count);
    if (process->profile || process->settings.of[OPTION_DUMP].path || events_wanted())
        module->origin = find_origin(arena, l);
    if (process->profile || process->settings.of[OPTION_DUMP].path)
        dump_module(arena, process, module, &l->image);
    if (process->live && !keep_image(arena, &l->image, !load_image_is_preserved(l->call), &module->original, err))
        return false;
    if (!l->snapshot->directory.path && !events_wanted() && !process->live)
        return true;
    if (!plan(arena, l, err))
        return false;

    /* A file that matters now must be as it is now. */
    if (l->plan.hit && !searched && snapshot_files_changed(l->snapshot)) {
        snapshot_release(l->snapshot);
        l->snapshot = store_current(process, true, &searched);
        if (!l->snapshot)
            arena_exhausted(arena);
        if (!plan(arena, l, err))
            return false;
    }
    return true;
}

static bool prepare_module(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;
    bool searched;

    l->snapshot = store_current(l->process, false, &searched);
    if (!l->snapshot)
        return refuse(err, "the rules cannot be read");
    l->strict = l->snapshot->config->settings.of[OPTION_STRICT].number;
    l->fix_smem = (enum fix_smem)l->snapshot->config->settings.of[OPTION_FIX_SMEM].number;
    if (l->snapshot->config->problem && l->strict)
        return refuse(err, "the configuration is bad");
    return arena_run(&l->scratch, read_source, l, err) && prepare(arena, l, searched, err);
}

struct handing {
    const struct loading *l;
    struct span bytes;
    const void *pointer;
};

static bool wrap(struct arena *arena, void *context, struct error *err)
{
    struct handing *handing = context;
    struct fatbin_wrapper *wrapper = arena_copy(arena, span_of(handing->l->given.wrapper, sizeof *wrapper));

    (void)err;
    wrapper->fatbin = handing->bytes.data;
    handing->pointer = wrapper;
    return true;
}

/* `bytes` without data stands for the caller's own. */
static CUresult attempt(struct loading *l, struct span bytes)
{
    struct handing handing = {l, bytes, bytes.data};
    struct error err;

    if (image_classify(bytes) == IMAGE_FATBIN && l->given.wrapper &&
        !arena_run(&l->module->arena, wrap, &handing, &err))
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; l->values_used && l->values && i < l->call->count; i++)
        l->call->values[i] = l->values[i];
    l->values_used = true;
    l->keeps_image = bytes.data;
    return load_forward(l->call, handing.pointer);
}

static bool fix_symbols(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;
    struct image image;

    if (!libelf_open(err) || !arena_run(&l->scratch, read_source, l, err))
        return false;
    return image_open(arena, l->fixed.data ? l->fixed : l->given.bytes, &image, err) &&
           image_define_reserved_symbols(arena, &image, &l->fixed, err);
}

static bool make_fixed(struct loading *l, struct span bytes)
{
    struct error err;

    l->fixed = bytes;
    if (arena_run(&l->module->arena, fix_symbols, l, &err))
        return l->fixed.data;
    if (l->given.bytes.data || err.code == ERROR_MEMORY)
        say_once(LOG_WARN, "the reserved shared-memory symbols cannot be defined: %s", err.text);
    return false;
}

static CUresult attempt_fixed(struct loading *l, const char *when)
{
    const CUresult result = attempt(l, l->fixed);

    say(result == CUDA_SUCCESS ? LOG_INFO : LOG_WARN, "%s: %s with the reserved shared-memory symbols defined: %s",
        l->call->name, when, result == CUDA_SUCCESS ? "it loaded" : driver_error_name(result));
    event_note("fix_smem",
               result == CUDA_SUCCESS ? "loaded with the reserved symbols defined" : driver_error_name(result));
    return result;
}

static bool find_other_cause(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;

    return read_source(arena, l, err) && explain_refused_code(arena, l->call->name, &l->image);
}

/* tcgen05 code and unlinked code get the same answer, and no reserved symbol changes that. */
static bool is_worth_a_retry(struct loading *l, CUresult result)
{
    struct error err;

    return result == CUDA_ERROR_NOT_FOUND && driver_has_sm_12x() &&
           !arena_run(&l->scratch, find_other_cause, l, &err) && l->fix_smem == FIX_AUTO;
}

/* `known` is what the driver has already answered to these bytes, or CUDA_SUCCESS. */
static CUresult attempt_under_policy(struct loading *l, struct span bytes, CUresult known)
{
    if (l->fix_smem == FIX_ALWAYS && make_fixed(l, bytes) && attempt_fixed(l, "loading") == CUDA_SUCCESS)
        return CUDA_SUCCESS;

    const CUresult result = known ? known : attempt(l, bytes);
    if (is_worth_a_retry(l, result) && make_fixed(l, bytes) &&
        attempt_fixed(l, "after CUDA_ERROR_NOT_FOUND, retried") == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    return result;
}

/* Under lazy loading the driver looks at a kernel only when it is needed, which is too late to fall back. */
static CUresult confirm_splices(struct loading *l)
{
    void *handle = *(void **)l->call->handle;
    CUresult result = CUDA_SUCCESS;
    const unsigned sm = graphs_capturing() ? 0 : driver_current_sm();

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
    if (result == CUDA_SUCCESS)
        return CUDA_SUCCESS;
    if ((l->call->form == LOAD_LIBRARY ? DRIVER(cuLibraryUnload)(handle) : DRIVER(cuModuleUnload)(handle)) !=
        CUDA_SUCCESS)
        l->module->references++; /* the driver may still read the image */
    *(void **)l->call->handle = NULL;
    return result;
}

static void fill_load(struct json event, const void *context)
{
    const struct loading *l = context;
    const struct json functions = json_add_array(event, "functions");

    json_add_text(event, "call", l->call->name);
    json_add_text(event, "library", l->module->origin);
    for (size_t i = 0; i < l->functions.count; i++)
        json_add_text(functions, NULL, l->functions.items[i]);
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
        ledger_record(arena, &outcome);
    }
    if (t->final == CUDA_SUCCESS && l->functions.count)
        event_write("load", fill_load, l);
    return true;
}

static CUresult forward_plan(struct loading *l, CUresult known)
{
    struct telling t = {l, CUDA_ERROR_INVALID_IMAGE, CUDA_ERROR_INVALID_IMAGE, !(l->strict && l->plan.refused)};
    struct error err;

    if (t.attempted) {
        t.spliced = attempt_under_policy(l, l->plan.image, known);
        if (t.spliced == CUDA_SUCCESS && l->plan.image.data)
            t.spliced = confirm_splices(l);
        t.final = t.spliced != CUDA_SUCCESS && l->plan.image.data && !l->strict && !is_about_the_call(t.spliced)
                      ? attempt_under_policy(l, span_of(NULL, 0), known)
                      : t.spliced;
    }
    if ((l->plan.outcomes.count || l->functions.count) && !arena_run(&l->scratch, tell, &t, &err))
        say(LOG_ERROR, "a module was loaded %s its replacements, and the details were lost: %s",
            t.spliced ? "without" : "with", err.text);
    if (!t.attempted)
        say(LOG_ERROR, "%s fails, because `strict` is set and a replacement was refused", l->call->name);

    for (size_t i = 0; t.spliced == CUDA_SUCCESS && i < l->plan.outcomes.count; i++)
        if (l->plan.outcomes.items[i].kind == OUTCOME_SPLICED && !l->plan.outcomes.items[i].idle)
            l->plan.outcomes.items[l->module->splices.count++] = l->plan.outcomes.items[i];
    l->module->splices.items = l->plan.outcomes.items;
    return t.final;
}

static void keep_module(struct loading *l)
{
    const struct process *process = l->process;
    struct module *module = l->module;

    module->handle = *(void **)l->call->handle;
    module->is_library = l->call->form == LOAD_LIBRARY;
    if (l->call->from_file)
        explain_note_file(module->handle, l->call->source);
    else
        explain_note_image(module->handle, l->call->source);
    if (!l->keeps_image && !process->live && !process->profile)
        return;

    module->context = module->is_library ? NULL : driver_current_context();
    if (module->original.bytes.data) {
        if (process->ab)
            live_update_module(module, l->snapshot);
        module->planned_for = l->snapshot->fingerprint;
        watcher_start();
    }
    registry_add_module(module);
    l->module = NULL;
}

static bool save_values(struct arena *arena, void *context, struct error *err)
{
    struct loading *l = context;

    (void)err;
    l->values = arena_copy(arena, span_of(l->call->values, l->call->count * sizeof(void *)));
    return true;
}

/* True if the program's own image should be loaded all the same. */
static bool explain_failure(struct loading *l, const struct error *err)
{
    const bool unknown_image = err->code == ERROR_INVALID;

    l->plan = (struct plan){0};
    if (l->module)
        l->module->original = (struct image){0};
    if (unknown_image)
        say_once(LOG_DEBUG, "%s: an image goes to the driver unread: %s", l->call->name, err->text);
    else if (l->strict)
        say(LOG_ERROR, "%s fails, because `strict` is set and %s", l->call->name,
            err->code == ERROR_MEMORY ? "memory ran out" : err->text);
    else if (err->code == ERROR_MEMORY)
        say(LOG_ERROR, "%s: the program's own code is loaded: out of memory", l->call->name);
    return unknown_image || !l->strict;
}

CUresult load_through_rules(const struct process *process, const struct load_call *call, void *const *failed_values)
{
    struct loading l = {
        .process = process,
        .call = call,
        .module = module_new(),
        .strict = process->settings.of[OPTION_STRICT].number && !process->passive,
        .fix_smem = (enum fix_smem)process->settings.of[OPTION_FIX_SMEM].number,
        .values = call->values ? failed_values : NULL,
        .values_used = failed_values,
    };
    const CUresult known = failed_values ? CUDA_ERROR_NOT_FOUND : CUDA_SUCCESS;
    struct error err = {.code = ERROR_MEMORY, .text = "out of memory"};
    CUresult result = CUDA_ERROR_INVALID_IMAGE;

    if (!l.module || (call->values && !failed_values && !arena_run(&l.scratch, save_values, &l, &err))) {
        if (explain_failure(&l, &err))
            result = known ? known : load_forward(call, NULL);
    } else if (process->passive || arena_run(&l.module->arena, prepare_module, &l, &err) || explain_failure(&l, &err)) {
        result = forward_plan(&l, known);
        if (result == CUDA_SUCCESS)
            keep_module(&l);
    }
    module_release(l.module);
    snapshot_release(l.snapshot);
    arena_release(&l.scratch);
    return result;
}
