#include "build/build.h"

#include "base/output.h"

#include <sys/stat.h>

enum {
    FLAG_AGAINST,
    FLAG_OUTPUT,
    FLAG_ORIGINAL,
    FLAG_FUNCTION,
    FLAG_AS,
    FLAG_ARCH,
    FLAG_NVCC,
    FLAG_COMPILE_COMMANDS,
    FIRST_SHAPE_FLAG
};

static bool read_shape(struct build *b)
{
    for (enum shape_key key = 0; key < SHAPE_KEYS; key++) {
        const char *text = flag_value(b->call, FIRST_SHAPE_FLAG + (int)key);

        if (text && !own_shape_parse(&b->shape, key, text, b->err))
            return false;
    }
    return true;
}

static bool open_toolchain(struct build *b)
{
    const char *database = flag_value(b->call, FLAG_COMPILE_COMMANDS);

    if (b->finished && (b->call->passed_on.count || database))
        print_message("%s is compiled already, so the compiler's flags are left out", b->source);
    return b->finished || build_open_toolchain(b, flag_value(b->call, FLAG_NVCC), database);
}

/* A finished file may be pinned where it lies, since nothing of it is lost. */
static bool check_output(const struct build *b, const char *output)
{
    const char *inputs[] = {b->finished ? NULL : b->source, b->original, b->target.path};
    struct stat written, input;

    for (size_t i = 0; stat(output, &written) == 0 && i < COUNT_OF(inputs); i++)
        if (inputs[i] && stat(inputs[i], &input) == 0 && input.st_dev == written.st_dev &&
            input.st_ino == written.st_ino)
            return invalid(b->err, "-o %s would overwrite the input %s", output, inputs[i]);
    return true;
}

static bool build(const struct invocation *call, int *status)
{
    const char *against = flag_required(call, FLAG_AGAINST),
               *output = against ? flag_required(call, FLAG_OUTPUT) : NULL;
    struct build b = {call,
                      call->arena,
                      call->err,
                      .source = call->operands.items[0],
                      .original = flag_value(call, FLAG_ORIGINAL),
                      .patterns = call->values[FLAG_FUNCTION],
                      .as = flag_value(call, FLAG_AS)};
    build_site_list sites = {0};

    (void)status;
    if (output && flag_arch(call, FLAG_ARCH, &b.only_arch) && read_shape(&b) && build_read_sources(&b) &&
        input_open_running_code(call->arena, against, &b.target, call->err) && check_output(&b, output) &&
        open_toolchain(&b) && build_find_sites(&b, &sites) && build_all_sites(&b, &sites, output))
        return true;

    char *said = b.tools.output ? arena_strdup(call->arena, b.tools.output) : NULL;
    for (const char *line; (line = strsep(&said, "\n"));)
        if (line[0])
            print_message("%s", line);
    translator_close(&b.translator);
    return false;
}

const struct command build_command = {
    .name = "build",
    .usage = "SOURCE --against TARGET [--original FILE] [-f NAME]... [--as NAME] -o OUT [-- FLAGS...]",
    .summary = "Make a replacement that fits a target, from CUDA, PTX or a finished cubin",
    .details =
        "TARGET is a cubin, a dump directory, an executable or a library. It decides the architectures, -rdc and -G.\n"
        "The result is proved by a trial splice and pinned to the target's code, so it needs no configuration.\n"
        "nvcc's flags are those of the nearest compile_commands.json that lists the file, and then FLAGS.\n\n"
        "Examples:\n"
        "  cubinshim build fast.cu --against dump -o patches/fast.cubin\n"
        "  cubinshim build copy.cu --against ./app --original app.cu -o patches/copy.cubin -- -O3 --use_fast_math\n"
        "  cubinshim build wide.cu --against dump --block 256 --grid x1/2 -o patches/wide.cubin\n"
        "  cubinshim build new/add.cubin --against old/add.cubin -o patches/add.cubin\n"
        "  cubinshim build mine.cu --against dump --as '*layer_norm*' -o patches/mine.cubin\n",
    .flags = {{"against", 0, "TARGET", "the code that it must fit"},
              {"output", 'o', "OUT", "the file to write; a fatbin if there are several architectures"},
              {"original", 0, "FILE", "the unedited file: take only the edit, and check the host's side"},
              {"function", 'f', "NAME", "only this function: mangled, demangled, a glob or a code hash"},
              {"as", 0, "NAME", "let the source's one kernel stand in for this one of the target"},
              {"arch", 0, "SM", "only the code that this device runs"},
              {"nvcc", 0, "PATH", "the compiler, instead of the project's or the one on PATH"},
              {"compile-commands", 0, "FILE", "where the flags are, or `none`"},
              {"grid", 0, "G", "its own grid: one to three numbers, or factors on the program's such as x1/2"},
              {"block", 0, "B", "its own block, likewise: 256, or 16,16, or x2"},
              {"shared", 0, "N", "its own bytes of dynamic shared memory"}},
    .takes_promises = true,
    .rest = PASSES_ON_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = build,
};
