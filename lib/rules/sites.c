#include "rules/sites.h"

#include "cubin/names.h"
#include "cubin/write.h"
#include "fatbin/ptx.h"
#include "jit/compiler.h"

static entry_list only(struct arena *arena, const struct entry *entry)
{
    entry_list list = {0};

    LIST_PUSH(arena, list, entry);
    return list;
}

static struct site compiled_site(const struct image *image, struct device_code code, unsigned device)
{
    return (struct site){code.entry, code.sources, {device, '\0'},
                         device,     .runs = true, .ptx_forced = image->ptx_forced};
}

static bool could_run(const struct image *image, const struct entry *entry, const struct plan_host *host)
{
    bool could = !host->device_count || image->kind == IMAGE_CUBIN;

    for (size_t i = 0; i < host->device_count; i++)
        could |= arch_cubin_runs_on(entry->arch, host->devices[i]);
    return could && !image_ignores_cubins(image);
}

static void drop_idle(site_list *sites)
{
    size_t kept = 0;

    for (size_t i = 0; i < sites->count; i++)
        if (sites->items[i].runs)
            sites->items[kept++] = sites->items[i];
    sites->count = kept;
}

site_list sites_find(struct arena *arena, const struct image *image, const struct plan_host *host)
{
    site_list sites = {0};

    FOR_EACH_ENTRY (entry, image)
        if (entry->header.kind == ENTRY_CUBIN && could_run(image, entry, host))
            LIST_PUSH(arena, sites,
                      (struct site){entry, only(arena, entry), entry->arch, host->dumped ? entry->arch.sm : 0,
                                    .runs = image->kind == IMAGE_CUBIN, .image = image});
    for (size_t device = 0; device < host->device_count; device++) {
        const struct device_code code = image_code_for_device(arena, image, host->devices[device]);

        if (code.sources.count)
            LIST_PUSH(arena, sites, compiled_site(image, code, host->devices[device]));
        for (size_t i = 0; code.entry && i < sites.count; i++)
            sites.items[i].runs |= sites.items[i].entry == code.entry;
    }
    /* With no device to go by, PTX matters only where there is nothing else. */
    if (!host->device_count && !sites.count)
        FOR_EACH_ENTRY (entry, image)
            if (entry->header.kind == ENTRY_PTX)
                LIST_PUSH(arena, sites,
                          compiled_site(image, (struct device_code){entry, only(arena, entry)}, entry->arch.sm));
    if (host->for_excerpts && host->device_count)
        drop_idle(&sites);
    return sites;
}

const struct site *site_for_device(const site_list *sites, const struct image *image, unsigned device)
{
    const struct entry *entry = image_entry_for_device(image, device);

    for (size_t i = 0; i < sites->count; i++)
        if (sites->items[i].image ? sites->items[i].entry == entry : sites->items[i].device == device)
            return &sites->items[i];
    return NULL;
}

bool site_serves_device(const struct site *site, const struct plan_host *host, struct arch device)
{
    bool visible = !host->device_count;

    for (size_t i = 0; i < host->device_count; i++)
        visible |= host->devices[i] == device.sm;
    return visible && !device.suffix && site->image && arch_cubin_runs_on(site->arch, device.sm) &&
           site->entry == image_entry_for_device(site->image, device.sm);
}

static bool read_origin(struct arena *arena, struct site *site, const struct plan_host *host, struct error *err)
{
    site->origin.linked = !site->entry;
    for (size_t i = 0; i < site->sources.count; i++) {
        const struct entry *entry = site->sources.items[i];
        struct ptx_source source = {.options = arena_printf(arena, "%s %s", host->jit_options ? host->jit_options : "",
                                                            entry_ptx_options(arena, entry))};

        if (entry->header.kind == ENTRY_PTX && !entry_unpack(arena, entry, &source.text, err))
            return false;
        LIST_PUSH(arena, site->origin.sources, source);
    }
    return true;
}

static bool site_contents(struct arena *arena, struct site *site, const struct plan_host *host, struct span *contents,
                          struct error *err)
{
    if (host->dumped)
        site->origin = *host->dumped;
    if (site->entry && site->entry->header.kind == ENTRY_CUBIN)
        return entry_unpack(arena, site->entry, contents, err);
    if (!host->compile || !host->device_count)
        return refuse(err,
                      "the device would run this module from PTX, which is compiled only when the program loads it; "
                      "run it with --dump to get that cubin");
    if (!read_origin(arena, site, host, err))
        return false;
    return host->compile(host->context, arena, &(struct device_code){site->entry, site->sources}, site->device,
                         contents, err) ||
           failed_in(err, "the device would run this module from PTX, and compiling that failed");
}

const struct cubin *site_cubin(struct arena *arena, struct site *site, const struct plan_host *host)
{
    struct error err;

    if (site->cubin || site->unavailable)
        return site->cubin;
    if (site_contents(arena, site, host, &site->file, &err))
        site->cubin = cubin_read(arena, site->file, &err);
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
        if ((replacement->donors.items[i].cubin && replacement->donors.items[i].cubin->arch.sm == site->arch.sm) ||
            has_ptx_for(&replacement->donors.items[i], site->device))
            return true;
    return false;
}

static bool was_built_against(const struct donor *donor, const struct site *site)
{
    return donor->ptx.module && donor->ptx.module == origin_hash(&site->origin);
}

/* One that the driver would take before that PTX. It need not fit: sm_120 code runs on sm_121, but is refused here. */
static bool has_preferred_cubin(const struct replacement *replacement, const struct donor *ptx, unsigned device)
{
    bool found = false;

    for (size_t i = 0; i < replacement->donors.count; i++) {
        const struct donor *donor = &replacement->donors.items[i];

        found |= donor->cubin && !donor->note && arch_cubin_runs_on(donor->cubin->arch, device) &&
                 donor->cubin->arch.sm != ptx_target(ptx->ptx.text).sm;
    }
    return found;
}

/*
 * One that was built against this very PTX, or else what the driver would take of the file. PTX for the device itself
 * goes before its cubin, so that the same compiler makes both.
 */
static const struct donor *choose_donor(const struct site *site, const struct replacement *replacement)
{
    const struct donor *for_device = replacement_donor_for(replacement, site->arch), *ptx = NULL;

    if (!site->device || (for_device && was_built_against(for_device, site)))
        return for_device;
    for (size_t i = 0; i < replacement->donors.count; i++) {
        const struct donor *donor = &replacement->donors.items[i];

        if (!has_ptx_for(donor, site->device))
            continue;
        if (was_built_against(donor, site))
            return donor;
        if (!ptx || arch_is_preferred(ptx_target(donor->ptx.text), ptx_target(ptx->ptx.text)))
            ptx = donor;
    }
    if (!ptx || (for_device && for_device->note))
        return for_device;
    return site->ptx_forced || ptx_target(ptx->ptx.text).sm == site->device ||
                   !has_preferred_cubin(replacement, ptx, site->device)
               ? ptx
               : for_device;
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

bool site_donor(struct arena *arena, const struct site *site, const struct plan_host *host,
                const struct replacement *replacement, const struct donor **result, struct error *err)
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
        !compile_donor(arena, site, origin_source_of(arena, &site->origin, &replacement->keys)->options, donor, err))
        return false;
    if (!donor->cubin || !arch_fits(donor->cubin->arch, site->arch)) {
        *result = NULL;
        return true;
    }

    /* The driver's linker leaves Mercury out, since its result is for one device. */
    struct span plain;
    return cubin_has_mercury(site->cubin) || !cubin_has_mercury(donor->cubin) ||
           (cubin_write_without_mercury(arena, donor->cubin, &plain, err) &&
            (donor->cubin = cubin_read(arena, plain, err)));
}
