#include "build.h"

#include "fatbin/ptx.h"
#include "output.h"

enum { FLAG_AGAINST, FLAG_OUTPUT, FLAG_ORIGINAL, FLAG_FUNCTION, FLAG_AS, FLAG_ARCH, FLAG_NVCC };

static bool has_unserved_ptx(const struct build *b)
{
    bool found = false;

    for (size_t i = 0; b->target.bytes.data && i < b->target.images.count; i++)
        FOR_EACH_ENTRY (entry, &b->target.images.items[i].image)
            found |= entry->header.kind == ENTRY_PTX &&
                     !table_get(&b->served_ptx, span_of_text(arch_name(entry->arch).text));
    return found;
}

static bool build_all(struct build *b, const site_list *sites, const char *output)
{
    span_list cubins = {0};
    struct span result, ptx = {0};

    if (source_is_ptx(b->source) && !toolchain_to_ptx(&b->tools, b->source, sites->items[0].arch, false, &ptx, b->err))
        return false;
    error_set(b->err, ERROR_REFUSED,
              "%s: the target has its functions for no architecture that this PTX can be compiled for", b->source);
    for (size_t i = 0; i < sites->count; i++) {
        if (ptx.data && !arch_ptx_runs_on(ptx_target(ptx), sites->items[i].arch.sm)) {
            print_message("%s: left out, since the PTX is for %s", arch_name(sites->items[i].arch).text,
                          arch_name(ptx_target(ptx)).text);
            continue;
        }
        if (!build_for_site(b, &sites->items[i], &result))
            return false;
        if (result.data)
            LIST_PUSH(b->arena, cubins, result);
        else
            error_set(b->err, ERROR_REFUSED, "%s: the edit changes no function that the target has", b->source);
    }
    if (cubins.count && !b->only_arch.sm && has_unserved_ptx(b))
        print_message("note: a GPU for which %s has no cubin runs its PTX; for such a GPU, build against a dump",
                      b->target.path);
    if (cubins.count == 1 && !text_ends_with_any_case(output, ".fatbin"))
        return write_output(b->arena, output, cubins.items[0], b->err);
    return cubins.count && fatbin_from_cubins(b->arena, cubins.items, cubins.count, &result, b->err) &&
           write_output(b->arena, output, result, b->err);
}

static bool build(const struct invocation *call, int *status)
{
    const char *against = flag_required(call, FLAG_AGAINST),
               *output = against ? flag_required(call, FLAG_OUTPUT) : NULL;
    struct build b = {call, call->arena, call->err, .source = call->operands.items[0],
                      .original = flag_value(call, FLAG_ORIGINAL)};
    site_list sites = {0};

    (void)status;
    if (b.original && source_is_ptx(b.original) != source_is_ptx(b.source))
        return invalid(call->err, "the source and --original must both be PTX, or both CUDA");
    if (output && flag_arch(call, FLAG_ARCH, &b.only_arch) &&
        input_open_running_code(call->arena, against, &b.target, call->err) &&
        toolchain_open(call->arena, flag_value(call, FLAG_NVCC), &call->passed_on, b.original ? b.original : b.source,
                       &b.tools, call->err) &&
        build_find_sites(&b, &call->values[FLAG_FUNCTION], flag_value(call, FLAG_AS), &sites) &&
        build_all(&b, &sites, output))
        return true;

    char *said = b.tools.output ? arena_strdup(call->arena, b.tools.output) : NULL;
    for (const char *line; (line = strsep(&said, "\n"));)
        if (line[0])
            print_message("%s", line);
    return false;
}

const struct command build_command = {
    .name = "build",
    .usage = "SOURCE --against TARGET [--original FILE] [-f NAME]... [--as NAME] -o OUT [-- FLAGS...]",
    .summary = "Compile a .cu or .ptx file into a replacement that fits a target",
    .details =
        "TARGET is a cubin, a dump directory, an executable or a library, and decides the architectures. The result "
        "is\n"
        "proved by a trial splice and pinned to the target's code, so it needs no configuration. FLAGS go to nvcc.\n\n"
        "Examples:\n"
        "  cubinshim build fast.cu --against dump -o patches/fast.cubin\n"
        "  cubinshim build copy.cu --against ./app --original app.cu -o patches/copy.cubin -- -O3 --use_fast_math\n"
        "  cubinshim build mine.cu --against dump --as '*layer_norm*' -o patches/mine.cubin\n",
    .flags = {{"against", 0, "TARGET", "the code that it must fit"},
              {"output", 'o', "OUT", "the file to write; a fatbin if there are several architectures"},
              {"original", 0, "FILE", "the unedited source: take only the edit, and check the host's side"},
              {"function", 'f', "NAME", "only this function of the source: mangled, demangled or a glob"},
              {"as", 0, "NAME", "let the source's one kernel stand in for this one of the target"},
              {"arch", 0, "SM", "only this of the target's architectures"},
              {"nvcc", 0, "PATH", "the compiler, instead of the one on PATH"}},
    .takes_promises = true,
    .rest = PASSES_ON_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = build,
};
