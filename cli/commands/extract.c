#include "base/command.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/output.h"
#include "code/absence.h"
#include "code/input.h"

enum { FLAG_FUNCTION, FLAG_ARCH, FLAG_OUTPUT };

struct extraction {
    struct arena *arena;
    const char *directory;
    struct table written;
};

/* Named by contents, never by anything that the input says. A cubin has the hash that it has in a dump. */
static bool write_unit(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct extraction *e = context;
    const char *ending = unit->cubin ? "cubin" : unit->entry->header.kind == ENTRY_PTX ? "ptx" : "tilebc";
    const char *path = arena_printf(e->arena, "%s/" HASH_FORMAT ".%s.%s", e->directory, hash_bytes(unit->contents),
                                    arch_name(unit->arch).text, ending);

    if (!table_add(e->arena, &e->written, span_of_text(path)))
        return true;
    if (!write_output(scratch, path, unit->contents, err))
        return false;
    print_line("%s", path);
    return true;
}

static bool extract(const struct invocation *call, int *status)
{
    struct extraction e = {call->arena, flag_required(call, FLAG_OUTPUT), {0}};
    struct filter filter = filter_new(call->arena, &call->values[FLAG_FUNCTION]);
    struct walk walk = {.filter = &filter, .with_ptx = true, .visit = write_unit, .context = &e};
    struct input input;

    (void)status;
    return e.directory && flag_arch(call, FLAG_ARCH, &walk.arch) &&
           input_open(call->arena, call->operands.items[0], false, &input, call->err) &&
           input_check_handles(call->arena, &input, &walk, call->err) &&
           input_walk(call->arena, &input, &walk, call->err) &&
           input_walk_tile_ir(call->arena, &input, &walk, call->err) &&
           absence_check_patterns(call->arena, &input, &walk, call->err) &&
           filter_check_all_matched(&filter, input.path, call->err) &&
           (e.written.entries || absence_explain_nothing(call->arena, &input, &walk, call->err));
}

const struct command extract_command = {
    .name = "extract",
    .usage = "FILE [-f NAME]... [--arch SM] -o DIR",
    .summary = "Save the cubins, PTX and Tile IR of a fatbin, program or library",
    .details =
        "It also finds the fatbins and bare cubins that cuobjdump does not list, and prints each file's path.\n\n"
        "Examples:\n"
        "  cubinshim extract ./app -o code\n"
        "  cubinshim extract libcurand.so -f '*gen_sequenced*' --arch sm_121 -o code\n",
    .flags = {{"function", 'f', "NAME",
               "only what holds this function: mangled, demangled, a glob, a handle or a code hash"},
              {"arch", 0, "SM", "only the code that this device would run"},
              {"output", 'o', "DIR", "the directory to write to"}},
    .fewest_operands = 1,
    .most_operands = 1,
    .run = extract,
};
