/* Makes a cubin for each architecture, and writes them as one file. */
#include "base/file.h"
#include "base/output.h"
#include "build/build.h"
#include "fatbin/ptx.h"

static bool has_unserved_ptx(const struct build *b)
{
    bool found = false;

    for (size_t i = 0; b->target.bytes.data && i < b->target.images.count; i++)
        FOR_EACH_ENTRY (entry, &b->target.images.items[i].image)
            found |= entry->header.kind == ENTRY_PTX &&
                     !table_get(&b->served_ptx, span_of_text(arch_name(entry->arch).text));
    return found;
}

/* NULL if the source can give code for that architecture. */
static const char *why_left_out(const struct build *b, struct arch arch)
{
    const struct arch ptx = source_is_ptx(b->source) ? ptx_target(b->translator.texts[EDITED]) : (struct arch){0};

    if (b->finished && !replacement_donor_for(&b->files[EDITED], arch))
        return arena_printf(b->arena, "the file is for %s", replacement_architectures(b->arena, &b->files[EDITED]));
    return !b->finished && ptx.sm && !arch_ptx_runs_on(ptx, arch.sm)
               ? arena_printf(b->arena, "the PTX is for %s", arch_name(ptx).text)
               : NULL;
}

/* No data if the edit leaves that architecture alone. */
static bool build_for_site(struct build *b, const struct build_site *site, struct span *replacement)
{
    struct job j = {.b = b, .shape = build_given_shape(b, site->arch)};

    *replacement = span_of(NULL, 0);
    if (!build_find_changes(&j, site) || !build_check_edit(&j) || !build_check_shape(&j))
        return false;
    build_find_twins(&j);
    j.pins_module = build_must_pin_module(&j);
    if (!(j.changed.count ? build_fitting_cubin(&j, replacement) : build_check_variables(&j, j.module.unit.cubin)))
        return false;
    build_report_headers(&j);
    return true;
}

bool build_all_sites(struct build *b, const build_site_list *sites, const char *output)
{
    span_list cubins = {0};
    struct span result;
    bool any_tried = false;

    for (size_t i = 0; !b->finished && i < sites->count; i++) {
        const struct compilation how = build_compilation(b, sites->items[i].modules.items[0]);

        translator_start(&b->translator, &how);
    }
    for (size_t i = 0; i < sites->count; i++) {
        const char *why = why_left_out(b, sites->items[i].arch);

        if (why)
            print_message("%s: left out, since %s", arch_name(sites->items[i].arch).text, why);
        else if (!build_for_site(b, &sites->items[i], &result))
            return false;
        else if (result.data)
            LIST_PUSH(b->arena, cubins, result);
        any_tried |= !why;
    }
    if (!cubins.count)
        return refuse(b->err, "%s: %s", b->source,
                      any_tried ? "the edit changes no function that the target has"
                                : "the target has its functions only for other architectures");
    if (!(b->finished && paths_are_one_file(b->source, output)) && !build_check_spared(b, "-o", output))
        return false;
    if (!b->only_arch.sm && has_unserved_ptx(b))
        print_message("note: a GPU for which %s has no cubin runs its PTX; for such a GPU, build against a dump",
                      b->target.path);
    if (cubins.count == 1 && !text_ends_with_any_case(output, ".fatbin"))
        return write_output(b->arena, output, cubins.items[0], b->err);
    return fatbin_from_cubins(b->arena, cubins.items, cubins.count, &result, b->err) &&
           write_output(b->arena, output, result, b->err);
}
