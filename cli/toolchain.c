#include "toolchain.h"

#include "base/file.h"
#include "base/limits.h"
#include "fatbin/image.h"
#include "output.h"
#include "tools.h"

#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

static bool is_option(const char *word, const char *name)
{
    return text_starts_with(word, name) && (word[strlen(name)] == '\0' || word[strlen(name)] == '=');
}

/* People paste their project's whole command line. What chooses the architecture or the output is ours to set. */
static void take_flags(struct toolchain *tools, const text_list *flags)
{
    static const char *const with_value[] = {"-arch",    "--gpu-architecture",       "-code", "--gpu-code",
                                             "-gencode", "--generate-code",          "-o",    "--output-file",
                                             "-rdc",     "--relocatable-device-code"};
    static const char *const alone[] = {"-c",    "--compile", "-cubin",   "--cubin", "-ptx",
                                        "--ptx", "-fatbin",   "--fatbin", "-dc",     "--device-c"};

    for (size_t i = 0; i < flags->count; i++) {
        const char *word = flags->items[i], *value = NULL;
        bool ours = false;

        for (size_t j = 0; j < COUNT_OF(alone); j++)
            ours |= text_equal(word, alone[j]);
        for (size_t j = 0; j < COUNT_OF(with_value); j++)
            if (is_option(word, with_value[j]))
                value = strchr(word, '=') ? strchr(word, '=') + 1 : i + 1 < flags->count ? flags->items[++i] : "";
        if (value && text_starts_with(value, "compute_") && strstr(word, "arch") &&
            arch_parse(value, &tools->virtual_arch))
            continue;
        if (ours || value)
            print_message("%s is left out: the target decides that", word);
        else
            LIST_PUSH(tools->arena, tools->flags, word);
        /* Their values are options of other tools. */
        if ((text_starts_with(word, "-X") || strstr(word, "-options")) && !strchr(word, '=') && i + 1 < flags->count)
            LIST_PUSH(tools->arena, tools->flags, flags->items[++i]);
    }
}

bool toolchain_open(struct arena *arena, const char *nvcc, const text_list *flags, const char *compiled_as,
                    struct toolchain *tools, struct error *err)
{
    *tools =
        (struct toolchain){.arena = arena, .nvcc = tool_find(arena, nvcc ? nvcc : "nvcc"), .compiled_as = compiled_as};
    if (!tools->nvcc)
        return invalid(
            err,
            "%s was not found, and `build` needs it; install the CUDA toolkit or give --nvcc, or send a dump to a "
            "machine that has one",
            nvcc ? nvcc : "nvcc");
    take_flags(tools, flags);
    return (tools->directory = scratch_directory(arena, NULL, err));
}

static const char *scratch_file(const struct toolchain *tools, const char *name)
{
    return path_join(tools->arena, tools->directory, name);
}

static bool run_nvcc(struct toolchain *tools, text_list *command, const char *input, struct span *result,
                     struct error *err)
{
    struct arena *arena = tools->arena;
    const char *output = scratch_file(tools, "output");

    for (size_t i = 0; i < tools->flags.count; i++)
        LIST_PUSH(arena, *command, tools->flags.items[i]);
    ARGUMENTS(arena, command, input, "-o", output);
    if (!tool_run(arena, command, &tools->output))
        return invalid(err, "nvcc failed");
    tools->output = NULL;
    return file_read(arena, output, LIMIT_IMAGE_BYTES, result, NULL, err);
}

static bool read_source(struct toolchain *tools, const char *source, struct span *text, struct error *err)
{
    if (!file_read(tools->arena, source, LIMIT_IMAGE_BYTES, text, NULL, err))
        return false;
    *text = text_without_byte_order_mark(*text);
    return true;
}

/*
 * Every source is compiled at one path and under one name. Otherwise an edit and its original would differ wherever
 * they use __FILE__ or an anonymous namespace.
 */
static bool compile_source(struct toolchain *tools, const char *source, text_list *command, struct span *result,
                           struct error *err)
{
    struct arena *arena = tools->arena;
    const char *copy = scratch_file(tools, "source.cu");
    struct buffer text = {0};
    struct span contents;

    if (!read_source(tools, source, &contents, err))
        return false;
    buffer_printf(arena, &text, "#line 1 %s\n", text_quoted(arena, tools->compiled_as));
    buffer_append(arena, &text, contents);
    /* Through links with plain names, since nvcc hands its arguments to a shell. */
    for (size_t i = 0; i < 2; i++) {
        const char *link = scratch_file(tools, i ? "beside-original" : "beside-source");
        char directory[PATH_MAX];

        unlink(link);
        if (!realpath(path_directory(arena, i ? tools->compiled_as : source), directory) ||
            symlink(directory, link) != 0)
            return invalid(err, "%s: %m", source);
        /* Not -I, under which a file called `new` would be taken for the standard header. */
        ARGUMENTS(arena, command, "-Xcompiler", arena_printf(arena, "-iquote%s,-idirafter%s", link, link));
    }
    return file_replace(arena, copy, buffer_span(text), 0600, err) &&
           (run_nvcc(tools, command, copy, result, err) || failed_in(err, "%s", source));
}

struct arch toolchain_virtual_arch(const struct toolchain *tools, struct arch arch)
{
    const struct arch given = tools->virtual_arch.sm ? tools->virtual_arch : tools->module_arch;

    return given.sm && given.sm <= arch.sm ? given : arch;
}

static const char *virtual_name(const struct toolchain *tools, struct arch arch)
{
    return arena_printf(tools->arena, "-arch=compute%s",
                        arch_name(toolchain_virtual_arch(tools, arch)).text + strlen("sm"));
}

static text_list begin_command(const struct toolchain *tools, const char *phase, const char *arch, bool relocatable)
{
    text_list command = {0};

    ARGUMENTS(tools->arena, &command, tools->nvcc, phase, arch, relocatable ? "-rdc=true" : "-rdc=false");
    return command;
}

bool toolchain_to_ptx(struct toolchain *tools, const char *source, struct arch arch, bool relocatable, struct span *ptx,
                      struct error *err)
{
    text_list command = begin_command(tools, "-ptx", virtual_name(tools, arch), relocatable);
    void **known =
        table_slot(tools->arena, &tools->translations,
                   span_of_text(arena_printf(tools->arena, "%s %d %s", command.items[2], relocatable, source)));

    if (!*known && (source_is_ptx(source) ? read_source(tools, source, ptx, err)
                                          : compile_source(tools, source, &command, ptx, err)))
        *known = arena_copy(tools->arena, span_of(ptx, sizeof *ptx));
    if (*known)
        *ptx = *(const struct span *)*known;
    return *known;
}

static const char *real_name(const struct toolchain *tools, struct arch arch)
{
    return arena_printf(tools->arena, "-arch=%s", arch_name(arch).text);
}

bool toolchain_assemble(struct toolchain *tools, struct span ptx, struct arch arch, bool relocatable,
                        const text_list *entries, struct span *cubin, struct error *err)
{
    struct arena *arena = tools->arena;
    text_list command = begin_command(tools, "-cubin", real_name(tools, arch), relocatable);
    const char *input = scratch_file(tools, "source.ptx"), *options = scratch_file(tools, "entries");
    struct buffer list = {0};

    /* In a file, so that no shell sees a kernel's name. */
    if (tools->module_options && tools->module_options[0])
        buffer_printf(arena, &list, "%s\n", tools->module_options);
    for (size_t i = 0; i < entries->count; i++)
        buffer_printf(arena, &list, "--entry %s\n", entries->items[i]);
    if (list.size)
        ARGUMENTS(arena, &command, "-Xptxas", arena_printf(arena, "--options-file=%s", options));
    return file_replace(arena, input, ptx, 0600, err) && file_replace(arena, options, buffer_span(list), 0600, err) &&
           run_nvcc(tools, &command, input, cubin, err);
}

bool toolchain_ptxas_options(struct toolchain *tools, struct arch arch, const char **options, struct error *err)
{
    static const char empty[] = ".version 6.3\n.target sm_75\n.address_size 64\n";
    text_list command = begin_command(tools, "-fatbin", virtual_name(tools, arch), false);
    const char *input = scratch_file(tools, "empty.ptx");
    struct image image;
    struct span fatbin;

    *options = "";
    if (!tools->flags.count)
        return true;
    if (!file_replace(tools->arena, input, span_of_text(empty), 0600, err) ||
        !run_nvcc(tools, &command, input, &fatbin, err) || !image_open(tools->arena, fatbin, &image, err))
        return false;
    FOR_EACH_ENTRY (entry, &image)
        if (entry->header.kind == ENTRY_PTX)
            *options = entry_ptx_options(tools->arena, entry);
    return true;
}

bool toolchain_link(struct toolchain *tools, const span_list *cubins, struct arch arch, struct span *cubin,
                    struct error *err)
{
    const char *input = NULL;
    text_list command = {0};

    ARGUMENTS(tools->arena, &command, tools->nvcc, "-dlink", "-cubin", real_name(tools, arch));
    for (size_t i = 0; i < cubins->count; i++) {
        if (input)
            LIST_PUSH(tools->arena, command, input);
        input = scratch_file(tools, arena_printf(tools->arena, "part%zu.cubin", i));
        if (!file_replace(tools->arena, input, cubins->items[i], 0600, err))
            return false;
    }
    return run_nvcc(tools, &command, input, cubin, err);
}

bool toolchain_host_object(struct toolchain *tools, const char *source, struct arch arch, bool relocatable,
                           struct span *object, struct error *err)
{
    /* A line added to a kernel moves every error check below it. A macro that makes names of lines needs them, though.
     */
    for (int keep_lines = 0; keep_lines <= 1; keep_lines++) {
        text_list command = begin_command(tools, "-c", virtual_name(tools, arch), relocatable);

        ARGUMENTS(tools->arena, &command, "-w", "-Xcompiler", "-O1,-ffunction-sections,-fdata-sections");
        if (!keep_lines)
            ARGUMENTS(tools->arena, &command, "-Xcompiler", "-Wno-builtin-macro-redefined", "-D__LINE__=1");
        if (compile_source(tools, source, &command, object, err))
            return true;
    }
    return false;
}
