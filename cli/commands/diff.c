#include "base/command.h"
#include "code/diff_modules.h"

enum { FLAG_FUNCTION, FLAG_ARCH, FLAG_BRIEF };

static bool diff(const struct invocation *call, int *status)
{
    struct filter filter = filter_new(call->arena, &call->values[FLAG_FUNCTION]);
    struct comparing c = {call->arena, &filter, flag_value(call, FLAG_BRIEF), 0};
    struct arch arch;

    if (!flag_arch(call, FLAG_ARCH, &arch) ||
        !compare_files(&c, call->operands.items[0], call->operands.items[1], arch, call->err))
        return false;
    *status = c.differences ? EXIT_REFUSED : EXIT_DONE;
    return true;
}

const struct command diff_command = {
    .name = "diff",
    .usage = "A B [-f NAME]... [--arch SM] [--brief]",
    .summary = "Say which functions differ between two files, and in what",
    .details =
        "It shows the instructions too, where nvdisasm is installed. The exit status is 1 if anything differs.\n"
        "Against a program or a dump, a cubin or a fatbin is a patch, and so is any file from `build`: only the\n"
        "patch's functions are compared.\n\n"
        "Examples:\n"
        "  cubinshim diff app.cubin fast.cubin\n"
        "  cubinshim diff dump patches/fast.cubin -f saxpy\n",
    .flags = {{"function", 'f', "NAME", "only this function: mangled, demangled, a glob, a handle or a code hash"},
              {"arch", 0, "SM", "only the code that this device would run"},
              {"brief", 'q', NULL, "leave the instructions out"}},
    .fewest_operands = 2,
    .most_operands = 2,
    .run = diff,
};
