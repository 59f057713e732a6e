#include "base/command.h"
#include "code/absence.h"
#include "code/input.h"
#include "cubin/write.h"
#include "manifest/directory.h"

enum { FLAG_OUTPUT, FLAG_ARCH };

struct choice {
    struct arena *arena;
    struct unit first;
    size_t count;
};

static bool count_unit(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct choice *choice = context;

    (void)scratch, (void)err;
    if (!choice->count++)
        choice->first = unit_keep(choice->arena, unit);
    return true;
}

/* The file itself, or under --arch the one cubin in it for that device. */
static const struct cubin *choose_cubin(const struct invocation *call, const char *path, struct span *bytes)
{
    struct choice choice = {.arena = call->arena};
    struct walk walk = {.visit = count_unit, .context = &choice};
    struct input input;

    if (!flag_value(call, FLAG_ARCH))
        return input_read_cubin(call->arena, path, bytes, call->err);
    if (!flag_arch(call, FLAG_ARCH, &walk.arch) || !input_open_running_code(call->arena, path, &input, call->err) ||
        !input_walk(call->arena, &input, &walk, call->err))
        return NULL;
    if (!choice.count)
        absence_explain_nothing(call->arena, &input, &walk, call->err);
    if (choice.count > 1)
        error_set(call->err, ERROR_REFUSED, "%s has %zu cubins for %s; `cubinshim extract` takes them out of it", path,
                  choice.count, arch_name(walk.arch).text);
    *bytes = choice.first.contents;
    return choice.count == 1 ? choice.first.cubin : NULL;
}

static bool unpack(const struct invocation *call, int *status)
{
    struct arena *arena = call->arena;
    const char *output = flag_required(call, FLAG_OUTPUT), *path = call->operands.items[0];
    struct span bytes, again;
    const struct cubin *cubin = output ? choose_cubin(call, path, &bytes) : NULL;

    (void)status;
    if (!cubin || !cubin_write(arena, cubin, &again, call->err))
        return false;
    if (!span_equal(bytes, again))
        return refuse(call->err,
                      "%s: it is not laid out as ptxas and nvlink do it, so packing it again would change it", path);
    return manifest_write_directory(arena, cubin, output, call->err);
}

const struct command unpack_command = {
    .name = "unpack",
    .usage = "CUBIN [--arch SM] -o DIR",
    .summary = "Turn a cubin into a text manifest and a file for each section",
    .details =
        "Sections, symbols and attributes can then be edited, added and removed, and `cubinshim pack` joins them.\n\n"
        "Examples:\n"
        "  cubinshim unpack kernel.cubin -o kernel\n",
    .flags = {{"output", 'o', "DIR", "the directory to make"},
              {"arch", 0, "SM", "take the cubin that this device would run out of a fatbin"}},
    .fewest_operands = 1,
    .most_operands = 1,
    .run = unpack,
};
