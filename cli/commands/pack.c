#include "base/command.h"
#include "code/input.h"
#include "manifest/directory.h"

enum { FLAG_OUTPUT, FLAG_DROP_CAPSULE };

static bool pack(const struct invocation *call, int *status)
{
    const char *output = flag_required(call, FLAG_OUTPUT);
    struct arch drop_capsules_for;
    text_list inputs = {0};
    struct span image;

    (void)status;
    return output && flag_arch(call, FLAG_DROP_CAPSULE, &drop_capsules_for) &&
           manifest_pack_directory(call->arena, call->operands.items[0], drop_capsules_for, &image, &inputs,
                                   call->err) &&
           check_inputs_spared("-o", output, inputs.items, inputs.count, call->err) &&
           write_output(call->arena, output, image, call->err);
}

const struct command pack_command = {
    .name = "pack",
    .usage = "DIR [--drop-capsule SM] -o CUBIN",
    .summary = "Join an unpacked cubin again",
    .details = "From sm_100 on, an edit to .text alone leaves the function's Mercury capsule stale, and is refused.\n\n"
               "Examples:\n"
               "  cubinshim pack kernel -o kernel.cubin\n"
               "  cubinshim pack kernel --drop-capsule sm_121 -o kernel.cubin\n",
    .flags = {{"output", 'o', "CUBIN", "the file to write"},
              {"drop-capsule", 0, "SM", "drop the Mercury sections; the result is for this exact architecture"}},
    .fewest_operands = 1,
    .most_operands = 1,
    .run = pack,
};
