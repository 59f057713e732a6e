#include "code/disassembly.h"

#include "base/file.h"
#include "base/output.h"
#include "base/tools.h"

#include <ctype.h>

/* Without addresses and label numbers, which one added instruction would change throughout. */
static struct span instructions_of(struct arena *arena, char *listing)
{
    struct buffer text = {0};

    for (const char *line; (line = strsep(&listing, "\n"));) {
        const char *address = strstr(line, "/*"),
                   *at = address && isxdigit((unsigned char)address[2]) ? strstr(address, "*/") : NULL;

        if (!at)
            continue;
        for (at += 2 + strspn(at + 2, " "); *at && *at != ';'; at++) {
            buffer_append(arena, &text, span_of(at, 1));
            if (text_starts_with(at, "L_x_"))
                at += strspn(at + 1, "_x0123456789");
        }
        buffer_append(arena, &text, span_of_text(";\n"));
    }
    return buffer_span(text);
}

static bool disassemble(struct arena *arena, const char *nvdisasm, const struct unit *unit,
                        const struct function *function, const char *path, struct error *err)
{
    text_list command = {0};
    const char *output;

    ARGUMENTS(arena, &command, nvdisasm, "--print-code", "--cuda-function-index",
              arena_printf(arena, "%u", function->symbol), path);
    if (!file_replace(arena, path, unit->contents, 0600, err))
        return false;
    if (!tool_run(arena, &command, &output))
        return invalid(err, "%.*s", (int)strcspn(output, "\n"), output);
    return file_replace(arena, path, instructions_of(arena, arena_strdup(arena, output)), 0600, err);
}

static enum colour colour_of(const char *line)
{
    if (line[0] == '-')
        return RED;
    return line[0] == '+' ? GREEN : PLAIN;
}

bool print_instruction_diff(struct arena *arena, const struct unit *a, const struct function *a_function,
                            const struct unit *b, const struct function *b_function, struct error *err)
{
    const char *nvdisasm = tool_find(arena, "nvdisasm"), *diff = tool_find(arena, "diff"), *output;
    const char *directory = scratch_directory(arena, NULL, err);
    text_list command = {0};

    if (!nvdisasm || !diff)
        return invalid(err, "%s is not installed", nvdisasm ? "diff" : "nvdisasm, which comes with the CUDA toolkit,");
    if (!directory)
        return false;
    ARGUMENTS(arena, &command, diff, "-U2", path_join(arena, directory, "a"), path_join(arena, directory, "b"));
    if (!disassemble(arena, nvdisasm, a, a_function, command.items[2], err) ||
        !disassemble(arena, nvdisasm, b, b_function, command.items[3], err))
        return false;
    tool_run(arena, &command, &output);

    char *rest = arena_strdup(arena, output);
    for (const char *line; (line = strsep(&rest, "\n"));)
        if (line[0] && !text_starts_with(line, "--- ") && !text_starts_with(line, "+++ "))
            print_coloured(colour_of(line), "    %s", line);
    return true;
}
