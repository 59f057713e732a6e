/* Prints "function address bank offset" for each operand of banks 2 to 4 that sass.c sees in a cubin. */
#include "code/input.h"
#include "cubin/function.h"
#include "cubin/sass.h"

#include <stdio.h>

static bool run(struct arena *arena, void *path, struct error *err)
{
    const struct cubin *cubin = input_read_cubin(arena, path, &(struct span){0}, err);
    struct constant_operand operand;

    for (uint32_t id = 1; cubin && id < cubin->functions.count; id++) {
        const struct span code = function_code(cubin, function_at(cubin, id));

        for (size_t at = 0; at < code.size; at += INSTRUCTION_BYTES)
            for (unsigned bank = 2; bank <= 4; bank++)
                if (sass_constant_operand(load64(code.data + at), bank, &operand))
                    printf("%s %zu %u %u\n", function_at(cubin, id)->name, at, bank, operand.offset);
    }
    return cubin;
}

int main(int argc, char **argv)
{
    return argc != 2 || !arena_run_once(run, argv[1], &(struct error){0});
}
