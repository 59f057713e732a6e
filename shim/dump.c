#include "dump.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "base/text.h"
#include "driver.h"
#include "log.h"
#include "timing/results.h"

#define INDEX_NAME "index.jsonl"

struct dumping {
    const char *directory; /* or NULL */
    bool wants_hashes;
    struct module *module;
    const struct image *image;
    const struct entry *entry; /* a cubin, or NULL to compile the PTX */
    unsigned sm;
    bool closest;
    const struct cubin *cubin;
    uint64_t hash;
};

static bool add_to_index(struct arena *arena, const struct dumping *d, bool has_ptx, struct error *err)
{
    const struct json line = json_new(arena);

    json_add_integer(line, "v", EVENT_FORMAT_VERSION);
    json_add_text(line, "file", arena_printf(arena, HASH_FORMAT ".cubin", d->hash));
    json_add_text(line, "ptx", has_ptx ? arena_printf(arena, HASH_FORMAT ".ptx", d->hash) : NULL);
    json_add_text(line, "arch", arch_name(d->entry && d->entry->arch.suffix ? d->entry->arch : d->cubin->arch).text);
    json_add_text(line, "library", d->module->origin);

    const struct json functions = json_add_array(line, "functions");
    for (uint32_t id = 1; id < d->cubin->functions.count; id++) {
        const struct json function = json_add_object(functions, NULL);

        json_add_text(function, "name", function_at(d->cubin, id)->name);
        json_add_hash(function, "code", function_code_hash(d->cubin, function_at(d->cubin, id)));
    }
    return file_append(path_join(arena, d->directory, INDEX_NAME), span_of_text(json_format(line, false)), err);
}

static bool save(struct arena *arena, const struct dumping *d, struct span cubin, struct span ptx, struct error *err)
{
    const char *stem = arena_printf(arena, "%s/" HASH_FORMAT, d->directory, d->hash);
    bool created;

    /* Of several processes that share the directory, the one that creates a file lists it. */
    return file_make_directory(arena, d->directory, 0700, err) &&
           (!ptx.data || file_create(arena, arena_printf(arena, "%s.ptx", stem), ptx, &created, err)) &&
           file_create(arena, arena_printf(arena, "%s.cubin", stem), cubin, &created, err) &&
           (!created || !d->cubin || add_to_index(arena, d, ptx.data, err));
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
    struct span bytes, ptx = {0};

    if (!(d->entry ? entry_unpack(arena, d->entry, &bytes, err)
                   : compiler_cubin_for_device(&d->module->compiler, arena, d->image, d->sm, &bytes, &ptx, err)))
        return false;
    d->hash = hash_bytes(bytes);
    /* One that we cannot read is saved all the same: it may be why the user is looking. */
    d->cubin = cubin_read(arena, bytes, err);
    return (!d->cubin || !d->wants_hashes || !d->closest || arena_run(&d->module->arena, keep_hashes, d, err)) &&
           (!d->directory || save(arena, d, bytes, ptx, err));
}

static void dump_one(struct dumping *d)
{
    struct error err;

    if ((d->directory || d->closest) && !run_without_signals(dump_cubin, d, &err)) {
        /* Without the file's own name, so that a full disk is one message. */
        const bool names_file = d->directory && text_starts_with(err.text, d->directory);

        say_once(LOG_WARN, "%s%s is incomplete: %s", d->directory ? "the dump in " : "the profile",
                 d->directory ? d->directory : "", names_file ? strrchr(err.text, ':') + strlen(": ") : err.text);
    }
}

void dump_module(const struct process *process, struct module *module, const struct image *image)
{
    const struct device_kinds devices = driver_device_kinds();
    struct dumping d = {process->settings.of[OPTION_DUMP].path, process->profile, module, image, .closest = true};

    for (size_t i = 0; i < devices.count; i++) {
        const struct entry *entry = image_entry_for_device(image, devices.sm[i]);

        d.sm = devices.sm[i];
        if (entry && entry->header.kind == ENTRY_PTX)
            dump_one(&d);
    }
    FOR_EACH_ENTRY (entry, image) {
        bool runs = devices.count == 0;

        d.entry = entry;
        d.closest = false;
        for (size_t i = 0; i < devices.count; i++) {
            runs |= arch_cubin_runs_on(entry->arch, devices.sm[i]);
            d.closest |= entry == image_entry_for_device(image, devices.sm[i]);
        }
        if (runs && entry->header.kind == ENTRY_CUBIN)
            dump_one(&d);
    }
}
