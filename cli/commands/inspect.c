#include "base/command.h"
#include "base/output.h"
#include "code/absence.h"
#include "code/listing.h"
#include "code/picks.h"

enum { FLAG_FUNCTION, FLAG_ARCH, FLAG_JSON, FLAG_TEMPLATE, FLAG_STUB };

static bool inspect(const struct invocation *call, int *status)
{
    const bool json = flag_value(call, FLAG_JSON), template = flag_value(call, FLAG_TEMPLATE),
               stub = flag_value(call, FLAG_STUB);
    const struct json root = json_new(call->arena);
    struct filter filter = filter_new(call->arena, &call->values[FLAG_FUNCTION]);
    struct listing listing = {&filter, json_add_array(root, "cubins"), .ptx = json_add_array(root, "ptx"),
                              .tile_ir = json_add_array(root, "tile_ir")};
    struct picks picks = {call->arena, .filter = &filter};
    struct walk walk = template || stub ? (struct walk){.filter = &filter, .visit = picks_add_unit, .context = &picks}
                                        : (struct walk){.filter = &filter,
                                                        .with_ptx = true,
                                                        .visit = json ? listing_add_unit : listing_print_unit,
                                                        .context = &listing};
    struct input input;

    (void)status;
    if (json + template + stub > 1)
        return invalid(call->err, "give only one of --json, --template and --stub");
    if (!flag_arch(call, FLAG_ARCH, &walk.arch) ||
        !input_open(call->arena, call->operands.items[0], false, &input, call->err) ||
        (walk.visit == listing_print_unit && !input_check_handles(call->arena, &input, &walk, call->err)) ||
        !input_walk(call->arena, &input, &walk, call->err) ||
        (walk.with_ptx && !input_walk_tile_ir(call->arena, &input, &walk, call->err)) ||
        !absence_check_patterns(call->arena, &input, &walk, call->err) ||
        !filter_check_all_matched(&filter, input.path, call->err))
        return false;
    if (!listing.units && !picks.count)
        return absence_explain_nothing(call->arena, &input, &walk, call->err);
    if (json)
        print_json(root);
    if (template)
        picks_print_template(&picks);
    return !stub || picks_print_stub(&picks, call->err);
}

const struct command inspect_command = {
    .name = "inspect",
    .usage = "FILE [-f NAME]... [--arch SM] [--json | --template | --stub]",
    .summary = "List the GPU code in a cubin, fatbin, program, library or dump",
    .details = "Examples:\n"
               "  cubinshim inspect ./app\n"
               "  cubinshim inspect libcublasLt.so -f '*splitKreduce*' --arch sm_120\n"
               "  cubinshim inspect dump -f saxpy --template >> cubinshim.yaml\n"
               "  cubinshim inspect dump -f saxpy --stub > saxpy.cu\n",
    .flags = {{"function", 'f', "NAME", "only this function: mangled, demangled, a glob, a handle or a code hash"},
              {"arch", 0, "SM", "only the code that this device would run"},
              {"json", 0, NULL, "print JSON"},
              {"template", 0, NULL, "print a template that pins these functions"},
              {"stub", 0, NULL, "print an empty kernel that fits"}},
    .fewest_operands = 1,
    .most_operands = 1,
    .run = inspect,
};
