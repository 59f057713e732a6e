#include "rules/sites.h"

#include "base/hash.h"
#include "base/text.h"
#include "cubin/names.h"
#include "cubin/write.h"
#include "fatbin/ptx.h"
#include "fatbin/scan.h"
#include "jit/compiler.h"

static entry_list only(struct arena *arena, const struct entry *entry)
{
    entry_list list = {0};

    LIST_PUSH(arena, list, entry);
    return list;
}

static void add_compiled(struct arena *arena, site_list *sites, const struct entry *entry, entry_list sources,
                         unsigned device)
{
    LIST_PUSH(arena, *sites, (struct site){entry, sources, {device, '\0'}, device, .runs = true});
}

static bool could_run(const struct image *image, const struct entry *entry, const struct plan_host *host)
{
    bool could = !host->device_count || image->kind == IMAGE_CUBIN;

    for (size_t i = 0; i < host->device_count; i++)
        could |= arch_cubin_runs_on(entry->arch, host->devices[i]);
    return could && !image_ignores_cubins(image);
}

site_list sites_find(struct arena *arena, const struct image *image, const struct plan_host *host)
{
    site_list sites = {0};

    FOR_EACH_ENTRY (entry, image)
        if (entry->header.kind == ENTRY_CUBIN && could_run(image, entry, host))
            LIST_PUSH(arena, sites,
                      (struct site){entry, only(arena, entry), entry->arch, host->dumped ? entry->arch.sm : 0,
                                    .runs = image->kind == IMAGE_CUBIN});
    for (size_t device = 0; device < host->device_count; device++) {
        const struct device_code code = image_code_for_device(arena, image, host->devices[device]);

        if (code.sources.count)
            add_compiled(arena, &sites, code.entry, code.sources, host->devices[device]);
        for (size_t i = 0; code.entry && i < sites.count; i++)
            sites.items[i].runs |= sites.items[i].entry == code.entry;
    }
    /* With no device to go by, PTX matters only where there is nothing else. */
    if (!host->device_count && !sites.count)
        FOR_EACH_ENTRY (entry, image)
            if (entry->header.kind == ENTRY_PTX)
                add_compiled(arena, &sites, entry, only(arena, entry), entry->arch.sm);
    return sites;
}

static bool site_contents(struct arena *arena, struct site *site, const struct plan_host *host, struct span *contents,
                          struct error *err)
{
    if (site->entry && !entry_unpack(arena, site->entry, contents, err))
        return false;
    if (site->entry && site->entry->header.kind == ENTRY_CUBIN) {
        site->ptx_hash = host->dumped ? host->dumped->ptx_hash : 0;
        return true;
    }
    if (!host->compile || !host->device_count)
        return refuse(err,
                      "the device would run this module from PTX, which is compiled only when the program loads it; "
                      "run it with --dump to get that cubin");
    site->ptx_hash = site->entry ? hash_bytes(*contents) : 0;
    return host->compile(host->context, arena, &(struct device_code){site->entry, site->sources}, site->device,
                         contents, err) ||
           failed_in(err, "the device would run this module from PTX, and compiling that failed");
}

const struct cubin *site_cubin(struct arena *arena, struct site *site, const struct plan_host *host)
{
    struct span contents;
    struct error err;

    if (site->cubin || site->unavailable)
        return site->cubin;
    if (site_contents(arena, site, host, &contents, &err))
        site->cubin = cubin_read(arena, contents, &err);
    if (!site->cubin) {
        site->unavailable = arena_strdup(arena, err.text);
        return NULL;
    }
    cubin_index_names(site->cubin);
    if (site->cubin->arch.suffix || site->device)
        site->arch = site->cubin->arch;
    return site->cubin;
}

static bool has_ptx_for(const struct donor *donor, unsigned device)
{
    return device && donor->ptx.text.data && arch_ptx_runs_on(ptx_target(donor->ptx.text), device);
}

bool site_may_take(const struct site *site, const struct replacement *replacement)
{
    for (size_t i = 0; i < replacement->donors.count; i++)
        if (replacement->donors.items[i].cubin->arch.sm == site->arch.sm ||
            has_ptx_for(&replacement->donors.items[i], site->device))
            return true;
    return false;
}

static bool was_built_against(const struct donor *donor, const struct site *site)
{
    return donor->ptx.module && donor->ptx.module == site->ptx_hash;
}

/* One that was built against this very PTX, then one for the device, then the newest PTX that the device can take. */
static const struct donor *choose_donor(const struct site *site, const struct replacement *replacement)
{
    const struct donor *for_device = replacement_donor_for(replacement, site->arch), *newest = NULL;

    if (for_device && was_built_against(for_device, site))
        return for_device;
    for (size_t i = 0; i < replacement->donors.count; i++) {
        const struct donor *donor = &replacement->donors.items[i];

        if (!has_ptx_for(donor, site->device))
            continue;
        if (was_built_against(donor, site))
            return donor;
        if (!newest || arch_rank(ptx_target(donor->ptx.text)) > arch_rank(ptx_target(newest->ptx.text)))
            newest = donor;
    }
    return for_device ? for_device : newest;
}

static bool entry_has_function(struct arena *arena, const struct entry *entry, const char *function)
{
    text_list names = {0};
    struct error read_before;
    bool found = false;

    entry_function_names(arena, entry, false, &names, &read_before);
    for (size_t i = 0; i < names.count; i++)
        found |= text_equal(names.items[i], function);
    return found;
}

/* The files of a linked program each have their own. */
static const char *options_of(struct arena *arena, const struct site *site, const struct plan_host *host,
                              const char *function)
{
    size_t i = 0;

    if (host->dumped)
        return host->dumped->options;
    while (function && i + 1 < site->sources.count && !entry_has_function(arena, site->sources.items[i], function))
        i++;
    return arena_printf(arena, "%s %s", host->jit_options ? host->jit_options : "",
                        entry_ptx_options(arena, site->sources.items[i]));
}

static bool compile_donor(struct arena *arena, const struct site *site, const char *options, struct donor *donor,
                          struct error *err)
{
    struct span bytes;

    options = arena_printf(arena, "%s %s", jit_options_for_any_code(arena, options), donor->ptx.options);
    return (jit_compile(arena, donor->ptx.text, site->arch, options, &bytes, err) &&
            (donor->cubin = cubin_read(arena, bytes, err))) ||
           failed_in(err, "the driver cannot compile the file's PTX");
}

/* The driver's linker leaves them out, since its result is for one device. */
static bool drop_mercury(struct arena *arena, struct donor *donor, struct error *err)
{
    struct cubin *plain = cubin_clone(arena, donor->cubin, 0);
    struct span bytes;

    cubin_drop_mercury(plain);
    return cubin_write(arena, plain, &bytes, err) && (donor->cubin = cubin_read(arena, bytes, err));
}

bool site_donor(struct arena *arena, const struct site *site, const struct plan_host *host,
                const struct replacement *replacement, const char *function, const struct donor **result,
                struct error *err)
{
    *result = choose_donor(site, replacement);
    if (!*result || !site->device)
        return true;

    struct donor *donor = arena_copy(arena, span_of(*result, sizeof *donor));
    *result = donor;
    /* That pin outlasts a new driver or another device, which change the code's hash. */
    if (donor->note && was_built_against(donor, site)) {
        struct template *note = arena_copy(arena, span_of(donor->note, sizeof *note));

        note->pin.kind = PIN_ANY;
        donor->note = note;
    }
    if (host->compile && has_ptx_for(donor, site->device) &&
        !compile_donor(arena, site, options_of(arena, site, host, function), donor, err))
        return false;
    if (!arch_fits(donor->cubin->arch, site->arch)) {
        *result = NULL;
        return true;
    }
    return cubin_has_mercury(site->cubin) || !cubin_has_mercury(donor->cubin) || drop_mercury(arena, donor, err);
}
