#include "registry/examine.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/records.h"
#include "driver/driver.h"
#include "host/guest.h"
#include "host/lock.h"
#include "host/process.h"
#include "report/dump.h"
#include "report/log.h"

struct examination {
    const char *directory; /* or NULL */
    struct module *module;
    const struct image *image;
    struct device_code code;
    unsigned sm; /* where there are sources */
    bool runs;
    struct dumped_cubin found;
};

static bool add_sources(struct arena *arena, struct examination *e, struct error *err)
{
    for (size_t i = 0; i < e->code.sources.count; i++) {
        const struct entry *entry = e->code.sources.items[i];
        struct dumped_source source;

        if (entry->header.kind != ENTRY_PTX)
            continue;
        if (!entry_unpack(arena, entry, &source.ptx, err))
            return false;
        source.options =
            arena_printf(arena, "%s %s\n", e->module->compiler.ptxas_options, entry_ptx_options(arena, entry));
        LIST_PUSH(arena, e->found.sources, source);
    }
    if (e->found.cubin)
        e->found.arch =
            !e->code.sources.count && e->code.entry->arch.suffix ? e->code.entry->arch : e->found.cubin->arch;
    return true;
}

uint64_t reach_through_callees(struct identifier *identifier, uint32_t function)
{
    const struct cubin *cubin = identifier->cubin;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, function_at(cubin, function)->own[SASS][ROLE_CODE]) {
        const uint32_t callee = symbol_function(cubin, relocation.symbol);

        if (callee && callee != function)
            return function_identity(identifier, function).reach;
    }
    return 0;
}

static bool keep_hashes(struct arena *arena, void *context, struct error *err)
{
    const struct examination *e = context;
    const struct cubin *cubin = e->found.cubin;
    struct identifier identifier = {.arena = arena_child(arena), .cubin = cubin};

    (void)err;
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);

        LIST_PUSH(arena, e->module->code_hashes,
                  (struct code_hash){hash_bytes(span_of_text(function->name)), function_code_hash(cubin, function),
                                     function->kernel ? reach_through_callees(&identifier, id) : 0, e->found.hash});
    }
    arena_release(identifier.arena);
    return true;
}

static bool find_cubin(struct arena *arena, struct examination *e, struct error *err)
{
    struct span bytes;

    if (!(e->code.sources.count ? compiler_make(&e->module->compiler, arena, &e->code, e->sm, &bytes, err)
                                : entry_unpack(arena, e->code.entry, &bytes, err)))
        return false;
    e->found =
        (struct dumped_cubin){bytes, hash_bytes(bytes), cubin_read(arena, bytes, err), .library = e->module->origin};
    return true;
}

static bool examine_cubin(struct arena *arena, void *context, struct error *err)
{
    struct examination *e = context;

    if (!find_cubin(arena, e, err))
        return false;
    /* One that we cannot read is saved all the same: it may be why the user is looking. */
    return (!e->found.cubin || !process_if_started()->profile || !e->runs ||
            arena_run(&e->module->arena, keep_hashes, e, err)) &&
           (!e->directory || (add_sources(arena, e, err) && dump_save(arena, e->directory, &e->found, err)));
}

static void tell_failure(const char *directory, const struct error *err)
{
    /* Without the file's own name, so that a full disk is one message. */
    const bool names_file = directory && text_starts_with(err->text, directory);

    say_once(LOG_WARN, "%s%s is incomplete: %s", directory ? "the dump in " : "the profile", directory ? directory : "",
             names_file ? strrchr(err->text, ':') + strlen(": ") : err->text);
}

static void examine_one(struct examination *e)
{
    struct error err;

    if ((e->directory || e->runs) && !run_without_signals(examine_cubin, e, &err))
        tell_failure(e->directory, &err);
}

static bool examine_all(struct arena *arena, void *context, struct error *err)
{
    const struct device_kinds devices = driver_device_kinds();
    struct examination *e = context;
    const struct image *image = e->image;

    (void)err;
    for (size_t i = 0; i < devices.count; i++) {
        e->code = image_code_for_device(arena, image, e->sm = devices.sm[i]);
        if (e->code.sources.count)
            examine_one(e);
    }
    FOR_EACH_ENTRY (entry, image) {
        bool could_run = devices.count == 0;

        e->code = (struct device_code){.entry = entry};
        e->runs = false;
        for (size_t i = 0; i < devices.count; i++) {
            could_run |= arch_cubin_runs_on(entry->arch, devices.sm[i]);
            e->runs |= entry == image_entry_for_device(image, devices.sm[i]);
        }
        if (could_run && entry->header.kind == ENTRY_CUBIN && !image_ignores_cubins(image))
            examine_one(e);
    }
    return true;
}

void module_examine(struct module *module, const struct image *image)
{
    struct examination e = {process_if_started()->settings.of[OPTION_DUMP].path, module, image, .runs = true};
    struct error err;

    if (!arena_run_once(examine_all, &e, &err))
        tell_failure(e.directory, &err);
    module->examined = true;
}

void module_examine_once(struct module *module)
{
    if (module->examined || !module->original.bytes.data)
        return;
    lock_take(LOCK_WRITER);
    if (!module->examined)
        module_examine(module, &module->original);
    lock_drop(LOCK_WRITER);
}

bool module_running_cubin(struct arena *arena, struct module *module, unsigned sm, struct dumped_cubin *found,
                          struct error *err)
{
    struct examination e = {.module = module, .code = image_code_for_device(arena, &module->original, sm), .sm = sm};
    struct arena *locked = arena_child(arena);

    if (!e.code.entry && !e.code.sources.count)
        return refuse(err, "its module has no code that we know for sm_%u", sm);
    lock_take_for(locked, LOCK_WRITER);

    const bool ok = find_cubin(arena, &e, err) && e.found.cubin && add_sources(arena, &e, err);
    arena_release(locked);
    *found = e.found;
    return ok;
}
