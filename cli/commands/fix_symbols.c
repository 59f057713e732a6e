#include "base/command.h"
#include "base/output.h"
#include "code/symbol_fix.h"
#include "cubin/define_symbols.h"

#include <stdlib.h>

enum { FLAG_SHNDX, FLAG_OUTPUT };

static bool fix_symbols(const struct invocation *call, int *status)
{
    const char *output = flag_required(call, FLAG_OUTPUT), *index = flag_value(call, FLAG_SHNDX);
    char *end = "";
    struct symbol_fix f = {call->arena,
                           {call->operands.items + 1, call->operands.count - 1, call->operands.count - 1},
                           .index = index ? strtoul(index, &end, 0) : 0};
    struct span result;
    struct input input;

    (void)status;
    if (*end || (index && f.index == SHN_UNDEF))
        return invalid(call->err, "--shndx " NAME_FORMAT " is not a section's index", index);
    if (!output || !input_open(call->arena, call->operands.items[0], false, &input, call->err))
        return false;
    if (!input.bytes.data || input.images.items[0].number || input.images.items[0].image.kind == IMAGE_PTX)
        return invalid(
            call->err,
            "%s: not a cubin or a fatbin; use `cubinshim extract` first, or `cubinshim run --fix-smem always`",
            input.path);
    if (!symbol_fix_apply(&f, &input, &result, call->err) || !write_output(call->arena, output, result, call->err))
        return false;
    for (size_t i = 0; i < f.changed.count; i++)
        print_line("%s", f.changed.items[i]);
    if (f.misdefined)
        print_message("the driver answers a kernel's cubin with CUDA_ERROR_INVALID_IMAGE if these symbols are in "
                      "SHN_ABS; leave out --shndx to get one that loads");
    if (!f.changed.count)
        print_message("%s has no undefined reserved symbol, so the output is a copy", input.path);
    return true;
}

const struct command fix_symbols_command = {
    .name = "fix-symbols",
    .usage = "CUBIN [NAME...] [--shndx N] -o OUT",
    .summary = "Define undefined symbols, as the shim's retry on GB10 does",
    .details = "Without names it takes the reserved shared-memory symbols, .nv.reservedSmem.*. A fatbin will do too.\n"
               "It also moves those that are in SHN_ABS, which the driver refuses.\n\n"
               "Examples:\n"
               "  cubinshim fix-symbols kernel.cubin -o fixed.cubin\n"
               "  cubinshim fix-symbols kernel.cubin .nv.reservedSmem.cap --shndx 14 -o fixed.cubin\n",
    .flags = {{"shndx", 0, "N", "define them in this section (0xfff1 is SHN_ABS) instead of " RESERVED_SECTION_NAME},
              {"output", 'o', "OUT", "the file to write, which may be CUBIN"}},
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = fix_symbols,
};
