#include "build/host_listing.h"

#include "base/file.h"
#include "base/tools.h"

#include <stdlib.h>

struct place {
    const char *location; /* "path:line", or NULL */
    const char *contents; /* an instruction, or bytes */
};

/* The last entry of the listing at or before the offset. */
static struct place find_place(char *listing, uint64_t offset)
{
    struct place place = {0};
    const char *location = NULL;

    for (char *line; (line = strsep(&listing, "\n"));) {
        char *rest;
        const uint64_t address = strtoull(line, &rest, 16);

        if (line[0] == '/')
            location = strsep(&line, "(");
        else if (line[0] == ' ' && rest != line && address <= offset)
            place = (struct place){location, rest + strspn(rest, ":\t ")};
    }
    return place;
}

static const char *line_of(struct arena *arena, struct span text, unsigned long number)
{
    char *rest = arena_text(arena, text), *line = NULL;

    while (number-- && (line = strsep(&rest, "\n")))
        continue;
    if (!line)
        return "";
    line[strcspn(line, "\r")] = '\0';
    return line + strspn(line, " \t");
}

static void describe(const struct translator *t, enum source_role role, struct place place, struct buffer *out)
{
    struct arena *arena = t->tools->arena;
    const char *spelled = t->tools->flags.spelled_source ? t->tools->flags.spelled_source : t->sources[ORIGINAL];
    const char *colon = place.location ? strrchr(place.location, ':') : NULL;
    const char *file =
        colon ? path_base_name(arena_text(arena, span_of(place.location, (size_t)(colon - place.location)))) : NULL;
    const unsigned long line = colon ? strtoul(colon + 1, NULL, 10) : 0;

    if (file && text_equal(file, path_base_name(spelled)))
        buffer_printf(arena, out, "%s:%lu: %.160s\n", t->sources[role], line, line_of(arena, t->texts[role], line));
    else
        buffer_printf(arena, out, "%s%s:\n", t->sources[role],
                      file ? arena_printf(arena, ", in %s:%lu", file, line) : "");
    buffer_printf(arena, out, "    %.100s\n", place.contents);
}

const char *host_listing(struct translator *translator, const struct translation *const sides[SOURCE_ROLES],
                         const struct host_difference *difference)
{
    struct arena *arena = translator->tools->arena;
    const char *objdump = tool_find(arena, "objdump");
    struct buffer out = {0};

    for (size_t i = 0; objdump && i < COUNT_OF(difference->sections); i++) {
        const enum source_role role = i ? EDITED : ORIGINAL;
        const char *path = toolchain_scratch_path(translator->tools, ".o"), *listing;
        text_list command = {0};
        struct error unwritten;

        if (!difference->sections[i] || !file_replace(arena, path, sides[role]->host_object, 0600, &unwritten))
            continue;
        ARGUMENTS(arena, &command, objdump, difference->is_code ? "-dlC" : "-s", "--no-show-raw-insn", "-j",
                  difference->sections[i], path);

        const struct place place = tool_run(arena, &command, &listing)
                                       ? find_place(arena_strdup(arena, listing), difference->offset)
                                       : (struct place){0};
        if (place.contents)
            describe(translator, role, place, &out);
    }
    return buffer_text(arena, &out);
}
