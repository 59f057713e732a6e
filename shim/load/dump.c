#include "load/dump.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "driver/driver.h"
#include "report/log.h"
#include "timing/results.h"

#define INDEX_NAME "index.jsonl"

struct dumping {
    const char *directory; /* or NULL */
    bool wants_hashes;
    struct module *module;
    struct device_code code;
    unsigned sm; /* where there are sources */
    bool runs;
    const struct cubin *cubin;
    uint64_t hash;
};

static bool add_to_index(struct arena *arena, const struct dumping *d, bool has_ptx, struct error *err)
{
    const struct json line = json_new(arena);

    json_add_integer(line, "v", EVENT_FORMAT_VERSION);
    json_add_text(line, "file", arena_printf(arena, HASH_FORMAT ".cubin", d->hash));
    json_add_text(line, "ptx", has_ptx ? arena_printf(arena, HASH_FORMAT ".ptx", d->hash) : NULL);
    json_add_text(
        line, "arch",
        arch_name(!d->code.sources.count && d->code.entry->arch.suffix ? d->code.entry->arch : d->cubin->arch).text);
    json_add_text(line, "library", d->module->origin);

    const struct json functions = json_add_array(line, "functions");
    for (uint32_t id = 1; id < d->cubin->functions.count; id++) {
        const struct json function = json_add_object(functions, NULL);

        json_add_text(function, "name", function_at(d->cubin, id)->name);
        json_add_hash(function, "code", function_code_hash(d->cubin, function_at(d->cubin, id)));
    }
    return file_append(path_join(arena, d->directory, INDEX_NAME), span_of_text(json_format(line, false)), err);
}

/* Beside a cubin that the driver made, so that `build` can compile an edit in the same way. */
static bool save_sources(struct arena *arena, const struct dumping *d, const char *stem, size_t *count,
                         struct error *err)
{
    for (size_t i = 0; i < d->code.sources.count; i++) {
        const struct entry *entry = d->code.sources.items[i];
        struct span ptx;
        bool created;

        if (entry->header.kind != ENTRY_PTX)
            continue;

        const char *name = ++*count == 1 ? stem : arena_printf(arena, "%s.%zu", stem, *count);
        const char *options =
            arena_printf(arena, "%s %s\n", d->module->compiler.ptxas_options, entry_ptx_options(arena, entry));
        if (!entry_unpack(arena, entry, &ptx, err) ||
            !file_create(arena, arena_printf(arena, "%s.options", name), span_of_text(options), &created, err) ||
            !file_create(arena, arena_printf(arena, "%s.ptx", name), ptx, &created, err))
            return false;
    }
    return true;
}

static bool save(struct arena *arena, const struct dumping *d, struct span cubin, struct error *err)
{
    const char *stem = arena_printf(arena, "%s/" HASH_FORMAT, d->directory, d->hash);
    size_t sources = 0;
    bool created;

    /* Of several processes that share the directory, the one that creates a file lists it. */
    return file_make_directory(arena, d->directory, 0700, err) && save_sources(arena, d, stem, &sources, err) &&
           file_create(arena, arena_printf(arena, "%s.cubin", stem), cubin, &created, err) &&
           (!created || !d->cubin || add_to_index(arena, d, sources, err));
}

static bool keep_hashes(struct arena *arena, void *context, struct error *err)
{
    const struct dumping *d = context;

    (void)err;
    for (uint32_t id = 1; id < d->cubin->functions.count; id++) {
        const struct function *function = function_at(d->cubin, id);

        LIST_PUSH(arena, d->module->code_hashes,
                  (struct code_hash){hash_bytes(span_of_text(function->name)), function_code_hash(d->cubin, function),
                                     d->hash});
    }
    return true;
}

static bool dump_cubin(struct arena *arena, void *context, struct error *err)
{
    struct dumping *d = context;
    struct span bytes;

    if (!(d->code.sources.count ? compiler_make(&d->module->compiler, arena, &d->code, d->sm, &bytes, err)
                                : entry_unpack(arena, d->code.entry, &bytes, err)))
        return false;
    d->hash = hash_bytes(bytes);
    /* One that we cannot read is saved all the same: it may be why the user is looking. */
    d->cubin = cubin_read(arena, bytes, err);
    return (!d->cubin || !d->wants_hashes || !d->runs || arena_run(&d->module->arena, keep_hashes, d, err)) &&
           (!d->directory || save(arena, d, bytes, err));
}

static void dump_one(struct dumping *d)
{
    struct error err;

    if ((d->directory || d->runs) && !run_without_signals(dump_cubin, d, &err)) {
        /* Without the file's own name, so that a full disk is one message. */
        const bool names_file = d->directory && text_starts_with(err.text, d->directory);

        say_once(LOG_WARN, "%s%s is incomplete: %s", d->directory ? "the dump in " : "the profile",
                 d->directory ? d->directory : "", names_file ? strrchr(err.text, ':') + strlen(": ") : err.text);
    }
}

void dump_module(struct arena *scratch, const struct process *process, struct module *module, const struct image *image)
{
    const struct device_kinds devices = driver_device_kinds();
    struct dumping d = {process->settings.of[OPTION_DUMP].path, process->profile, module, .runs = true};

    for (size_t i = 0; i < devices.count; i++) {
        d.code = image_code_for_device(scratch, image, d.sm = devices.sm[i]);
        if (d.code.sources.count)
            dump_one(&d);
    }
    FOR_EACH_ENTRY (entry, image) {
        bool could_run = devices.count == 0;

        d.code = (struct device_code){.entry = entry};
        d.runs = false;
        for (size_t i = 0; i < devices.count; i++) {
            could_run |= arch_cubin_runs_on(entry->arch, devices.sm[i]);
            d.runs |= entry == image_entry_for_device(image, devices.sm[i]);
        }
        if (could_run && entry->header.kind == ENTRY_CUBIN && !image_ignores_cubins(image))
            dump_one(&d);
    }
}
