#include "base/file.h"
#include "base/tools.h"
#include "doctor/python.h"
#include "doctor/search.h"

#include <unistd.h>

#define SKIPPED_LISTED 5u
#define WHAT_ELSE "`cubinshim run --dump DIR` saves what a program really loads"

/* An interpreter stands for the packages that were installed for it. */
static void search_packages_of(struct search *search, const char *program)
{
    struct examination *e = search->survey.e;
    const text_list places = python_places_of_interpreter(e->arena, program);

    if (places.count)
        finding(e, FINDING_NOTE, "searched",
                "its packages were sought in %s; not searched: what a script adds to sys.path, and its own directory",
                text_join(e->arena, &places, SIZE_MAX));
    else
        search_skip(search, program, "its packages were not found; name their directory");
    search_imported(search, places);
}

static void report_extent(const struct search *search)
{
    struct examination *e = search->survey.e;
    const size_t listed = e->findings.value ? SIZE_MAX : SKIPPED_LISTED;

    if (search->with_code && !e->devices.count)
        finding(e, FINDING_NOTE, "no-device", "there is no device to judge its GPU code by; give --arch");
    if (!search->with_code && search->searched)
        finding(e, FINDING_NOTE, "nothing-found",
                "no fatbin or cubin was found in the %s searched; code that is packed in another way, kept as PTX in a "
                "string or compiled at run time cannot be seen, but " WHAT_ELSE,
                counted(e->arena, search->searched, "file"));
    else if (search->searched > 1)
        finding(e, FINDING_OK, "searched", "GPU code was found in %zu of the %zu files searched%s", search->with_code,
                search->searched,
                search->followed ? arena_printf(e->arena, " (%zu as needed libraries)", search->followed) : "");
    if (search->unlinked)
        finding(e, FINDING_NOTE, "not-searched", "not searched: %s, as nothing loads static archives and object files",
                counted(e->arena, search->unlinked, "file"));
    if (search->other_kinds)
        finding(e, FINDING_NOTE, "not-searched",
                "not searched: %s of other kinds, such as sources that are compiled at run time",
                counted(e->arena, search->other_kinds, "file"));
    else if (!search->unlinked && !search->searched && !search->skipped.count)
        finding(e, FINDING_NOTE, "nothing-found", "there is no file in it");
    for (size_t i = 0; i < search->skipped.count && i < listed; i++)
        finding(e, FINDING_NOTE, "not-searched", "not searched: %s", search->skipped.items[i]);
    if (search->skipped.count > listed)
        finding(e, FINDING_NOTE, "not-searched", "not searched: %zu more, which --json lists",
                search->skipped.count - listed);
}

static bool search_named_file(struct search *search, const char *path, struct error *err)
{
    struct examination *e = search->survey.e;
    struct arena *scratch = arena_child(e->arena);
    struct found_file file = {path, .package = path, .is_operand = true};

    if (!input_map_file(scratch, path, &file.bytes, err))
        return false;
    if (file.bytes.size > 2 && memcmp(file.bytes.data, "#!", 2) == 0) {
        search_skip(
            search, path,
            "it is a script, and the shim attaches to what it starts; ask about its interpreter or that program");
        return true;
    }
    examine_program(e, path, file.bytes);

    const bool ok = search_file_on_disk(search, scratch, &file, err);
    arena_release(scratch);
    return ok;
}

bool examine_operand(struct examination *e, const char *name, struct error *err)
{
    const char *on_path = access(name, F_OK) == 0 ? NULL : tool_find(e->arena, name), *path = on_path ? on_path : name;
    struct search search = {.survey.e = e, .needs = {e, .environment = enclosing_environment(e->arena, path)}};
    struct stat status;

    if (stat(path, &status) != 0)
        return invalid(err, "%s: %m", path);
    begin_subject(e, path);
    if (S_ISDIR(status.st_mode)) {
        search_directory(&search, path);
    } else {
        search_first_visit(&search, &status);
        if (!search_named_file(&search, path, err))
            return false;
    }

    const struct needer *first = search.needs.roots.count ? search.needs.roots.items[0].file : NULL;
    const bool is_program = first && text_equal(first->path, path) && first->dynamic.is_program;
    search_needed(&search);
    if (is_program) {
        needs_report(&search.needs, true);
        search.needs = (struct needs){.e = e};
        if (is_python_name(path))
            search_packages_of(&search, path);
        search_needed(&search);
    }
    needs_report(&search.needs, false);
    explain_survey(&search.survey);
    report_extent(&search);
    if (is_program && !first->dynamic.is_static)
        finding(e, FINDING_NOTE, "not-searched",
                "not searched: plug-ins and other files that it opens as it runs; name those too");
    return true;
}
