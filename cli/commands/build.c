#include "build/build.h"

#include "base/file.h"
#include "base/output.h"
#include "build/source_flags.h"

enum { FLAG_AGAINST = SOURCE_FLAG_COUNT, FLAG_OUTPUT, FLAG_LIST_HEADERS };

static bool open_toolchain(struct build *b)
{
    const char *database = flag_value(b->call, SOURCE_FLAG_COMPILE_COMMANDS);

    if (b->finished && (b->call->passed_on.count || database))
        print_message("%s is compiled already, so the compiler's flags are left out", b->source);
    return b->finished || build_open_toolchain(b, flag_value(b->call, SOURCE_FLAG_NVCC), database);
}

/* A finished file may be pinned where it lies, since nothing of it is lost. */
static bool check_output(const struct build *b, const char *output)
{
    const char *inputs[] = {b->finished ? NULL : b->source, b->original, b->target.path};

    return check_inputs_spared("-o", output, inputs, COUNT_OF(inputs), b->err);
}

static bool check_header_list(const struct build *b, const char *against, const char *path)
{
    const char *inputs[] = {b->source, b->original, against};

    return !path || check_inputs_spared("--list-headers", path, inputs, COUNT_OF(inputs), b->err);
}

static bool list_headers(const struct build *b, const char *path)
{
    const text_list *headers = &b->translator.edits_headers;
    struct buffer text = {0};

    for (size_t i = 0; i < headers->count; i++)
        buffer_printf(b->arena, &text, "%s\n", headers->items[i]);
    return !path || (build_check_spared(b, "--list-headers", path) &&
                     file_replace(b->arena, path, buffer_span(text), 0666, b->err));
}

static bool build(const struct invocation *call, int *status)
{
    const char *against = flag_required(call, FLAG_AGAINST),
               *output = against ? flag_required(call, FLAG_OUTPUT) : NULL;
    struct build b = {call,
                      call->arena,
                      call->err,
                      .source = call->operands.items[0],
                      .original = flag_value(call, SOURCE_FLAG_ORIGINAL),
                      .patterns = call->values[SOURCE_FLAG_FUNCTION],
                      .as = flag_value(call, SOURCE_FLAG_AS)};
    build_site_list sites = {0};

    (void)status;
    if (!check_header_list(&b, against, flag_value(call, FLAG_LIST_HEADERS)))
        return false;

    const bool built = output && flag_arch(call, SOURCE_FLAG_ARCH, &b.only_arch) &&
                       source_flags_read_shape(call, &b.shape) && build_read_sources(&b) &&
                       input_open_running_code(call->arena, against, &b.target, call->err) &&
                       check_output(&b, output) && open_toolchain(&b) && build_find_sites(&b, &sites) &&
                       build_all_sites(&b, &sites, output);
    if (!list_headers(&b, flag_value(call, FLAG_LIST_HEADERS)))
        return false;
    if (built)
        return true;

    const text_list said = text_split(call->arena, b.tools.output ? b.tools.output : "", "\n");
    for (size_t i = 0; i < said.count; i++)
        print_message("%s", said.items[i]);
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
    .flags = {SOURCE_FLAGS,
              {"against", 0, "TARGET", "the code that it must fit"},
              {"output", 'o', "OUT", "the file to write; a fatbin if there are several architectures"},
              {"list-headers", 0, "FILE", "write the headers that the source read there, one a line"}},
    .takes_promises = true,
    .rest = PASSES_ON_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = build,
};
