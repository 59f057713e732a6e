#include "build/build.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"
#include "fatbin/ptx.h"

#include <stdarg.h>

enum { FLAG_AGAINST, FLAG_OUTPUT, FLAG_ORIGINAL, FLAG_FUNCTION, FLAG_AS, FLAG_ARCH, FLAG_NVCC, FLAG_COMPILE_COMMANDS };

void build_say_once(struct build *b, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const char *text = arena_vprintf(b->arena, format, args);
    va_end(args);
    if (table_add(b->arena, &b->said, span_of_text(text)))
        print_message("%s", text);
}

static bool has_unserved_ptx(const struct build *b)
{
    bool found = false;

    for (size_t i = 0; b->target.bytes.data && i < b->target.images.count; i++)
        FOR_EACH_ENTRY (entry, &b->target.images.items[i].image)
            found |= entry->header.kind == ENTRY_PTX &&
                     !table_get(&b->served_ptx, span_of_text(arch_name(entry->arch).text));
    return found;
}

/* NULL if the source can give code for that architecture. */
static const char *why_left_out(const struct build *b, struct arch arch)
{
    const struct arch ptx = source_is_ptx(b->source) ? ptx_target(b->translator.texts[EDITED]) : (struct arch){0};

    if (b->finished && !replacement_donor_for(&b->files[EDITED], arch))
        return arena_printf(b->arena, "the file is for %s", replacement_architectures(b->arena, &b->files[EDITED]));
    return !b->finished && ptx.sm && !arch_ptx_runs_on(ptx, arch.sm)
               ? arena_printf(b->arena, "the PTX is for %s", arch_name(ptx).text)
               : NULL;
}

/* No data if the edit leaves that architecture alone. */
static bool build_for_site(struct build *b, const struct build_site *site, struct span *replacement)
{
    struct job j = {.b = b};

    *replacement = span_of(NULL, 0);
    if (!build_find_changes(&j, site) || !build_check_edit(&j))
        return false;
    j.pins_module = build_must_pin_module(&j);
    if (!(j.changed.count ? build_fitting_cubin(&j, replacement) : build_check_variables(&j, j.module.unit.cubin)))
        return false;
    build_report_headers(&j);
    return true;
}

static bool build_all(struct build *b, const build_site_list *sites, const char *output)
{
    span_list cubins = {0};
    struct span result;
    bool any_tried = false;

    for (size_t i = 0; !b->finished && i < sites->count; i++) {
        const struct compilation how = build_compilation(b, sites->items[i].modules.items[0]);

        translator_start(&b->translator, &how);
    }
    for (size_t i = 0; i < sites->count; i++) {
        const char *why = why_left_out(b, sites->items[i].arch);

        if (why)
            print_message("%s: left out, since %s", arch_name(sites->items[i].arch).text, why);
        else if (!build_for_site(b, &sites->items[i], &result))
            return false;
        else if (result.data)
            LIST_PUSH(b->arena, cubins, result);
        any_tried |= !why;
    }
    if (!cubins.count)
        return refuse(b->err, "%s: %s", b->source,
                      any_tried ? "the edit changes no function that the target has"
                                : "the target has its functions only for other architectures");
    if (!b->only_arch.sm && has_unserved_ptx(b))
        print_message("note: a GPU for which %s has no cubin runs its PTX; for such a GPU, build against a dump",
                      b->target.path);
    if (cubins.count == 1 && !text_ends_with_any_case(output, ".fatbin"))
        return write_output(b->arena, output, cubins.items[0], b->err);
    return fatbin_from_cubins(b->arena, cubins.items, cubins.count, &result, b->err) &&
           write_output(b->arena, output, result, b->err);
}

enum source_kind { KIND_CUDA, KIND_PTX, KIND_FINISHED };

static bool read_source(struct build *b, enum source_role role, const char *path, enum source_kind *kind)
{
    struct span bytes;

    if (!file_read(b->arena, path, LIMIT_IMAGE_BYTES, &bytes, NULL, b->err))
        return false;
    if (is_cubin(bytes) || image_classify(bytes) == IMAGE_FATBIN) {
        *kind = KIND_FINISHED;
        b->files[role] = replacement_from_bytes(b->arena, path, bytes);
        if (b->files[role].problem)
            return invalid(b->err, "%s: %s", path, b->files[role].problem);
        return b->files[role].donors.items[0].cubin ||
               invalid(b->err, "%s: it holds only PTX; `cubinshim extract` takes that out", path);
    }
    *kind = source_is_ptx(path) ? KIND_PTX : KIND_CUDA;
    b->translator.sources[role] = path;
    b->translator.texts[role] = text_without_byte_order_mark(bytes);
    /* A dump's PTX may end in one. */
    if (bytes.size && memchr(bytes.data, '\0', *kind == KIND_PTX ? min64(bytes.size, 64) : bytes.size))
        return invalid(b->err, "%s: neither a cubin, a fatbin nor a source in UTF-8, since it holds NUL bytes", path);
    if (*kind == KIND_CUDA && ptx_target(bytes).sm)
        return invalid(b->err, "%s: it holds PTX, so its name must end in .ptx", path);
    return *kind == KIND_CUDA || ptx_target(bytes).sm ||
           invalid(b->err, "%s: not PTX, which starts with .version and .target", path);
}

static bool read_sources(struct build *b)
{
    enum source_kind edited, original;

    if (!read_source(b, EDITED, b->source, &edited) ||
        (b->original && !read_source(b, ORIGINAL, b->original, &original)))
        return false;
    b->finished = edited == KIND_FINISHED;
    return !b->original || edited == original ||
           invalid(b->err, "%s and --original %s must be of one kind: CUDA, PTX or finished code", b->source,
                   b->original);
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
    if (output && flag_arch(call, FLAG_ARCH, &b.only_arch) && read_sources(&b) &&
        input_open_running_code(call->arena, against, &b.target, call->err) && check_output(&b, output) &&
        open_toolchain(&b) && build_find_sites(&b, &sites) && build_all(&b, &sites, output))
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
        "  cubinshim build new/add.cubin --against old/add.cubin -o patches/add.cubin\n"
        "  cubinshim build mine.cu --against dump --as '*layer_norm*' -o patches/mine.cubin\n",
    .flags = {{"against", 0, "TARGET", "the code that it must fit"},
              {"output", 'o', "OUT", "the file to write; a fatbin if there are several architectures"},
              {"original", 0, "FILE", "the unedited file: take only the edit, and check the host's side"},
              {"function", 'f', "NAME", "only this function: mangled, demangled, a glob or a code hash"},
              {"as", 0, "NAME", "let the source's one kernel stand in for this one of the target"},
              {"arch", 0, "SM", "only the code that this device runs"},
              {"nvcc", 0, "PATH", "the compiler, instead of the project's or the one on PATH"},
              {"compile-commands", 0, "FILE", "where the flags are, or `none`"}},
    .takes_promises = true,
    .rest = PASSES_ON_FLAGS,
    .fewest_operands = 1,
    .most_operands = 1,
    .run = build,
};
