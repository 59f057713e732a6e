#include "build/toolchain.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/tools.h"
#include "build/compile_cache.h"
#include "fatbin/image.h"
#include "fatbin/ptx.h"

#include <stdlib.h>
#include <unistd.h>

#define PLAIN_IN_PATH "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789/._-+"

struct nvcc_run {
    struct tool *tool; /* NULL once it has ended, or if it never began */
    const char *path;  /* of its result */
    struct span result;
    const char *said;
    struct error err;
};

static uint64_t hash_program(struct arena *arena, uint64_t hash, const char *name)
{
    const char *path = tool_find(arena, name);
    struct stat status = {0};

    if (path)
        stat(path, &status);
    return hash_more(hash, span_of_text(arena_printf(arena, "%s %jd %jd", path ? path : name, (intmax_t)status.st_size,
                                                     (intmax_t)status.st_mtime)));
}

static uint64_t identify(const struct toolchain *tools)
{
    static const char *const variables[] = {"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN", "CPATH",
                                            "CPLUS_INCLUDE_PATH"};
    const char *directory = path_resolve(tools->arena, tools->flags.directory ? tools->flags.directory : ".");
    uint64_t hash = hash_more(hash_bytes(span_of_text(CUBINSHIM_VERSION)), span_of_text(directory ? directory : ""));

    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = getenv(variables[i]);

        hash = hash_more(hash, span_of_text(value ? value : ""));
    }
    for (size_t i = 0; i < tools->flags.words.count; i++)
        hash = hash_more(hash, span_of_text(tools->flags.words.items[i]));
    return hash_program(tools->arena, hash_program(tools->arena, hash, tools->nvcc), tools->host_compiler);
}

/* The compiler runs in the project's directory. */
static const char *from_anywhere(struct arena *arena, const char *path)
{
    const char *here = path_resolve(arena, ".");

    return path && here ? path_join(arena, here, path) : path;
}

bool toolchain_open(struct arena *arena, const char *nvcc, const struct compiler_flags *flags, struct toolchain *tools,
                    struct error *err)
{
    if (!nvcc)
        nvcc = flags->nvcc && access(flags->nvcc, X_OK) == 0 ? flags->nvcc : "nvcc";
    *tools = (struct toolchain){arena, from_anywhere(arena, tool_find(arena, nvcc)), .flags = *flags};
    if (!tools->nvcc)
        return invalid(
            err,
            "%s was not found, and `build` needs it; install the CUDA toolkit (in a Python environment: pip install "
            "'cuda-toolkit[nvcc,cccl]==13.0.*') or give --nvcc, or send a dump to a machine that has one",
            nvcc);
    const char *host = flags->host_compiler ? flags->host_compiler : getenv("NVCC_CCBIN");
    tools->host_compiler = host ? host : "gcc";
    tools->identity = identify(tools);
    /* nvcc hands some of its arguments to a shell as they are. */
    const char *temporary = getenv("TMPDIR");
    const bool plain = temporary && temporary[0] == '/' && !temporary[strspn(temporary, PLAIN_IN_PATH)];
    return (tools->directory = scratch_directory(arena, plain ? temporary : "/tmp", err));
}

const char *toolchain_version(const struct toolchain *tools)
{
    text_list command = {0};
    const char *output;

    ARGUMENTS(tools->arena, &command, tools->nvcc, "--version");

    const char *version = tool_run(tools->arena, &command, &output) ? strstr(output, ", V") : NULL;
    if (!version)
        return NULL;
    version += strlen(", V");
    return arena_text(tools->arena, span_of(version, strcspn(version, "\n")));
}

const char *toolchain_scratch_path(struct toolchain *tools, const char *ending)
{
    return arena_printf(tools->arena, "%s/%zu%s", tools->directory, ++tools->scratch_files, ending);
}

static bool mentions(const struct toolchain *tools, const char *text)
{
    for (size_t i = 0; i < tools->flags.words.count; i++)
        if (strstr(tools->flags.words.items[i], text))
            return true;
    return false;
}

text_list toolchain_command(const struct toolchain *tools, const char *phase, const struct compilation *how,
                            bool virtual_only)
{
    struct arena *arena = tools->arena;
    static const char *const also_for_front_end[] = {"-fmad", "-Ofc"};
    const char *number = arena_strdup(arena, arch_name(how->virtual_arch).text + strlen("sm"));
    text_list command = {0};

    /* Not -arch, which for compute_90a also compiles for compute_90. */
    ARGUMENTS(arena, &command, tools->nvcc, phase,
              virtual_only ? arena_printf(arena, "-gencode=arch=compute%s,code=compute%s", number, number)
                           : arena_printf(arena, "-arch=%s", arch_name(how->arch).text));
    if (how->relocatable)
        ARGUMENTS(arena, &command, "-rdc=true");
    if (how->debug)
        ARGUMENTS(arena, &command, "-G");
    for (size_t i = 0; virtual_only && how->assembler_options && i < COUNT_OF(also_for_front_end); i++) {
        const char *given = strstr(how->assembler_options, also_for_front_end[i]);

        if (given && !mentions(tools, also_for_front_end[i]))
            ARGUMENTS(arena, &command, arena_text(arena, span_of(given, strcspn(given, " "))));
    }
    return command;
}

static void start_nvcc(struct toolchain *tools, text_list *command, const char *input, bool users_flags,
                       struct nvcc_run *run)
{
    struct arena *arena = tools->arena;

    for (size_t i = 0; users_flags && i < tools->flags.words.count; i++)
        LIST_PUSH(arena, *command, tools->flags.words.items[i]);
    run->path = toolchain_scratch_path(tools, ".out");
    ARGUMENTS(arena, command, input, "-o", run->path);
    run->tool = tool_start(arena, command, tools->flags.directory);
}

static bool finish_nvcc(struct toolchain *tools, struct nvcc_run *run, struct span *result, struct error *err)
{
    if (run->tool && !tool_finish(run->tool, &run->said))
        error_set(&run->err, ERROR_INVALID, "nvcc failed");
    else if (run->tool)
        file_read(tools->arena, run->path, LIMIT_IMAGE_BYTES, &run->result, NULL, &run->err);
    run->tool = NULL;
    *result = run->result;
    tools->output = run->err.code ? run->said : NULL;
    if (run->err.code)
        *err = run->err;
    return !run->err.code;
}

static bool run_nvcc(struct toolchain *tools, text_list *command, const char *input, struct span *result,
                     struct error *err)
{
    struct nvcc_run run = {0};

    start_nvcc(tools, command, input, true, &run);
    return finish_nvcc(tools, &run, result, err);
}

/* Gives the run that makes it, which has begun now if it had not before. */
static struct nvcc_run *run_for(struct toolchain *tools, const struct assembly *assembly, uint64_t *key)
{
    struct arena *arena = tools->arena;
    struct compilation how = assembly->how;
    struct buffer options = {0};

    /* ptxas takes -g only for PTX that was made for it. */
    how.debug &= ptx_is_for_debugging(assembly->ptx);
    text_list command = toolchain_command(tools, "-cubin", &how, false);
    /* In a file, so that no shell sees a kernel's name. */
    if (how.assembler_options && how.assembler_options[0])
        buffer_printf(arena, &options, "%s\n", how.assembler_options);
    for (size_t i = 0; i < assembly->entries.count; i++)
        buffer_printf(arena, &options, "--entry %s\n", assembly->entries.items[i]);
    *key = hash_more(hash_more(tools->identity + assembly->without_users_flags, assembly->ptx), buffer_span(options));
    for (size_t i = 0; i < command.count; i++)
        *key = hash_more(*key, span_of_text(command.items[i]));

    void **known =
        table_slot(arena, &tools->assemblies, span_of(arena_copy(arena, span_of(key, sizeof *key)), sizeof *key));
    if (*known)
        return *known;

    struct nvcc_run *run = *known = ARENA_NEW(arena, struct nvcc_run, 1);
    const char *input = toolchain_scratch_path(tools, ".ptx"),
               *options_path = toolchain_scratch_path(tools, ".options");
    if (options.size)
        ARGUMENTS(arena, &command, "-Xptxas", arena_printf(arena, "--options-file=%s", options_path));
    if (!(assembly->lasting && compile_cache_get(arena, *key, &run->result, 1)) &&
        file_replace(arena, input, assembly->ptx, 0600, &run->err) &&
        file_replace(arena, options_path, buffer_span(options), 0600, &run->err))
        start_nvcc(tools, &command, input, !assembly->without_users_flags, run);
    return run;
}

void toolchain_start_assembly(struct toolchain *tools, const struct assembly *assembly)
{
    uint64_t key;

    run_for(tools, assembly, &key);
}

bool toolchain_assemble(struct toolchain *tools, const struct assembly *assembly, struct span *cubin, struct error *err)
{
    uint64_t key;
    struct nvcc_run *run = run_for(tools, assembly, &key);
    const bool fresh = run->tool;

    if (!finish_nvcc(tools, run, cubin, err))
        return false;
    if (fresh && assembly->lasting)
        compile_cache_put(tools->arena, key, cubin, 1);
    return true;
}

bool toolchain_ptxas_options(struct toolchain *tools, const struct compilation *how, const char **options,
                             struct error *err)
{
    static const char empty[] = ".version 6.3\n.target sm_75\n.address_size 64\n";
    text_list command =
        toolchain_command(tools, "-fatbin", &(struct compilation){.virtual_arch = how->virtual_arch}, true);
    const char *input = toolchain_scratch_path(tools, ".ptx");
    struct image image;
    struct span fatbin;

    *options = "";
    if (!tools->flags.words.count)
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
    text_list command = toolchain_command(tools, "-dlink", &(struct compilation){.arch = arch}, false);
    const char *input = "-cubin";

    for (size_t i = 0; i < cubins->count; i++) {
        LIST_PUSH(tools->arena, command, input);
        input = toolchain_scratch_path(tools, ".cubin");
        if (!file_replace(tools->arena, input, cubins->items[i], 0600, err))
            return false;
    }
    return run_nvcc(tools, &command, input, cubin, err);
}
