#include "doctor/assembler.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/tools.h"
#include "doctor/chips.h"
#include "jit/compiler.h"

#include <stdlib.h>

#define BANNER "Cuda compilation tools, release "
#define FIRST_BLACKWELL 100u
#define FIRST_HOPPER 90u

/* Triton takes `ptxas` for every GPU, or, if it has one, `ptxas-blackwell` for the newer ones. Each has a variable. */
enum triton_tool { TRITON_PTXAS, TRITON_BLACKWELL, TRITON_TOOLS };
static const char *const TRITON_VARIABLES[TRITON_TOOLS] = {"TRITON_PTXAS_PATH", "TRITON_PTXAS_BLACKWELL_PATH"};

struct assembler {
    const char *path;
    unsigned release;
    unsigned named_releases[TRITON_TOOLS]; /* 0 where the variable names no ptxas, and Triton takes its own */
    bool triton_seen;
};

/* In what `ptxas --version` prints, or in the program itself. 0 if it does not say. */
static unsigned find_release(struct span text)
{
    for (const uint8_t *at; text.size && (at = memmem(text.data, text.size, BANNER, strlen(BANNER)));) {
        at += strlen(BANNER);
        text = span_of(at, text.size - (size_t)(at - text.data));
        if (text.size >= 4 && is_digit((char)at[0]) && is_digit((char)at[1]) && at[2] == '.' && is_digit((char)at[3]))
            return (at[0] - '0') * 100u + (at[1] - '0') * 10u + (at[3] - '0');
    }
    return 0;
}

static unsigned ask_release(struct arena *arena, const char *path)
{
    text_list command = {0};
    const char *output;

    ARGUMENTS(arena, &command, path, "--version");
    return tool_run(arena, &command, &output) ? find_release(span_of_text(output)) : 0;
}

/* `variable` is the one by which Triton takes another in its place, or NULL. */
static void check_release(struct examination *e, const char *path, unsigned release, unsigned sm, const char *variable)
{
    const unsigned needed = first_release_for(sm);

    if (!release || release >= needed)
        return;
    give_finding(
        e,
        &(struct full_finding){
            FINDING_PROBLEM, "old-ptxas",
            arena_printf(e->arena, "%s is the ptxas of CUDA " VERSION_FORMAT ", which is too old to compile for %s",
                         path, VERSION_PARTS(release), arch_name(jit_arch(sm)).text),
            arena_printf(e->arena, "%s of CUDA " VERSION_FORMAT " or later (pip install nvidia-cuda-nvcc brings one)",
                         variable ? arena_printf(e->arena, "set %s to a ptxas", variable) : "put in its place a ptxas",
                         VERSION_PARTS(needed)),
            .file = path, .sm = sm});
}

void examine_assemblers(struct examination *e)
{
    const char *usual = tool_find(e->arena, "ptxas");

    e->assembler = ARENA_NEW(e->arena, struct assembler, 1);
    *e->assembler = (struct assembler){usual, .release = usual ? ask_release(e->arena, usual) : 0};
    for (size_t device = 0; device < e->devices.count; device++)
        check_release(e, usual, e->assembler->release, e->devices.items[device], NULL);
    for (enum triton_tool tool = 0; tool < TRITON_TOOLS; tool++) {
        const char *path = getenv(TRITON_VARIABLES[tool]);

        e->assembler->named_releases[tool] = path ? ask_release(e->arena, path) : 0;
        if (path && !e->assembler->named_releases[tool])
            finding(e, FINDING_NOTE, "machine", "%s=%s, which does not answer as a ptxas, so Triton takes its own",
                    TRITON_VARIABLES[tool], path);
    }
}

/* Which of the two is taken for sm_90 differs among Triton's releases. */
static bool is_taken_for(enum triton_tool tool, bool has_both, unsigned sm)
{
    return tool == TRITON_BLACKWELL ? sm >= FIRST_HOPPER : !has_both || sm < FIRST_BLACKWELL;
}

void examine_triton_variables(struct examination *e)
{
    const unsigned *releases = e->assembler->named_releases;
    bool begun = false;

    for (enum triton_tool tool = 0; !e->assembler->triton_seen && tool < TRITON_TOOLS; tool++) {
        for (size_t device = 0; releases[tool] && device < e->devices.count; device++) {
            const unsigned sm = e->devices.items[device];

            if (releases[tool] >= first_release_for(sm) || !is_taken_for(tool, releases[TRITON_BLACKWELL], sm))
                continue;
            if (!begun)
                begin_subject(e, "Triton's variables");
            begun = true;
            check_release(e, getenv(TRITON_VARIABLES[tool]), releases[tool], sm, TRITON_VARIABLES[tool]);
        }
    }
    if (begun)
        finding(e, FINDING_NOTE, "machine",
                "not every Triton reads that variable for this GPU; name the environment that holds yours");
}

bool is_assembler_name(const char *path)
{
    return text_equal(path_base_name(path), "ptxas") || text_equal(path_base_name(path), "ptxas-blackwell");
}

/* By the real path too, since the operand may be a directory inside it. */
static bool lies_in_triton(struct arena *arena, const char *path)
{
    const char *directory = path_resolve(arena, path_directory(arena, path));

    return strstr(path, "triton/") || (directory && strstr(directory, "/triton/"));
}

void examine_packaged_assembler(struct examination *e, const char *path, struct span bytes, bool has_successor)
{
    const enum triton_tool tool = text_equal(path_base_name(path), "ptxas") ? TRITON_PTXAS : TRITON_BLACKWELL;
    const bool of_triton = tool == TRITON_BLACKWELL || has_successor || lies_in_triton(e->arena, path);
    const char *variable = of_triton ? TRITON_VARIABLES[tool] : NULL;
    const unsigned named = of_triton ? e->assembler->named_releases[tool] : 0;

    e->assembler->triton_seen |= of_triton;
    for (size_t device = 0; device < e->devices.count; device++)
        if (is_taken_for(tool, has_successor, e->devices.items[device]))
            check_release(e, named ? getenv(variable) : path, named ? named : find_release(bytes),
                          e->devices.items[device], variable);
}

bool assembler_can_judge(const struct examination *e, unsigned sm, unsigned ptx_version)
{
    const unsigned release = e->assembler->release;

    return release && release >= first_release_for(sm) && ptx_version <= newest_ptx(release);
}

/* From "ptxas FILE, line 9; error   : Feature ...", what follows the first error's colon. */
static const char *first_complaint(struct arena *arena, const char *output)
{
    const char *error = strstr(output, "error   : "), *fatal = strstr(output, "fatal   : ");
    const char *text = error ? error + strlen("error   : ") : fatal ? fatal + strlen("fatal   : ") : NULL;

    return text ? arena_text(arena, span_of(text, strcspn(text, "\n"))) : NULL;
}

/* So that ptxas's failure on the PTX is told from its not knowing the device, or having no room to write. */
static bool compiles_anything(struct arena *arena, text_list command, const char *source, unsigned release)
{
    const char *empty = arena_printf(arena, ".version " VERSION_FORMAT "\n.target sm_75\n.address_size 64\n",
                                     VERSION_PARTS(newest_ptx(release))),
               *output;
    struct error err;

    return file_replace(arena, source, span_of_text(empty), 0600, &err) && tool_run(arena, &command, &output);
}

struct assembly assemble(struct examination *e, struct arena *arena, struct span ptx, unsigned sm, const char *options,
                         enum assembly_depth depth)
{
    struct assembly assembly = {.outcome = ASSEMBLY_IMPOSSIBLE};
    struct error err;
    const char *directory = scratch_directory(arena, NULL, &err), *output;
    text_list command = {0};

    if (!directory)
        return assembly;

    const char *source = path_join(arena, directory, "module.ptx"),
               *cubin = path_join(arena, directory, "module.cubin");
    /* For a virtual architecture ptxas makes no code. */
    ARGUMENTS(arena, &command, e->assembler->path,
              arena_printf(arena, "-arch=%s%s", depth == ASSEMBLY_PARSE ? "compute" : "sm",
                           arch_name(jit_arch(sm)).text + strlen("sm")),
              source, "-o", cubin);
    /* No other stored option is passed on: they come from the file, and some of ptxas's write where they are told. */
    if (jit_options_are_relocatable(arena, options))
        ARGUMENTS(arena, &command, JIT_RELOCATABLE);
    if (!file_replace(arena, source, ptx, 0600, &err))
        return assembly;
    if (tool_run(arena, &command, &output)) {
        if (depth == ASSEMBLY_PARSE || file_read(arena, cubin, LIMIT_IMAGE_BYTES, &assembly.cubin, NULL, &err))
            assembly.outcome = ASSEMBLY_DONE;
    } else if ((assembly.complaint = first_complaint(arena, output)) &&
               compiles_anything(arena, command, source, e->assembler->release)) {
        assembly.outcome = ASSEMBLY_FAILED;
    }
    return assembly;
}
