#include "driver/compile.h"

#include "base/buffer.h"
#include "driver/driver.h"
#include "driver/linker.h"
#include "jit/compiler.h"

#define SM_OF_TARGET 0xffffu
#define REGISTERS_PER_QUARTER_SM 16384u
#define THREADS_PER_ROUND 128u /* a warp for each quarter */
#define MOST_REGISTERS 255u

/* Not in every cuda.h. Up to the last, we know which options shape the code. */
enum { JIT_SPLIT_COMPILE = 34, JIT_LAST_KNOWN = 35 };

struct compiled {
    unsigned sm;
    struct span cubin;
    struct compiled *next;
};

/* How the driver hands each to ptxas. With no %u, it is a switch. */
static const struct {
    int option;
    const char *format;
} spellings[] = {
    {CU_JIT_OPTIMIZATION_LEVEL, " -O%u"},
    {CU_JIT_GENERATE_DEBUG_INFO, " -g"},
    {CU_JIT_GENERATE_LINE_INFO, " -lineinfo"},
    {CU_JIT_FAST_COMPILE, " --fast-compile"},
    {CU_JIT_POSITION_INDEPENDENT_CODE, " --position-independent-code=true"},
    {CU_JIT_MIN_CTA_PER_SM, " --minnctapersm=%u"},
    {CU_JIT_MAX_THREADS_PER_BLOCK, " --maxntid=%u"},
    {CU_JIT_OVERRIDE_DIRECTIVE_VALUES, " --override-directive-values"},
    {JIT_SPLIT_COMPILE, " --split-compile=%u"},
};

struct given {
    const CUjit_option *options;
    void *const *values;
    unsigned count;
};

/* Keeps the option, as it was last given. */
static bool take(struct compiler *compiler, const struct given *given, int option, unsigned *value)
{
    for (unsigned i = given->count; i-- > 0;)
        if ((int)given->options[i] == option) {
            compiler->options[compiler->count] = given->options[i];
            compiler->values[compiler->count++] = given->values[i];
            *value = (unsigned)(uintptr_t)given->values[i];
            return true;
        }
    return false;
}

/* 0 if there is none. */
static unsigned take_register_limit(struct compiler *compiler, const struct given *given)
{
    unsigned registers = 0, threads = 0;

    take(compiler, given, CU_JIT_MAX_REGISTERS, &registers);
    if (!take(compiler, given, CU_JIT_THREADS_PER_BLOCK, &threads) || !threads)
        return registers;

    const uint64_t fitting = 4 * (uint64_t)REGISTERS_PER_QUARTER_SM / align_up(threads, THREADS_PER_ROUND) / 8 * 8;
    return (unsigned)min64(fitting, registers ? registers : MOST_REGISTERS);
}

struct compiler compiler_begin(struct arena *arena, const CUjit_option *options, void *const *values, unsigned count)
{
    const struct given given = {options, values, options && values ? count : 0};
    struct compiler compiler = {.arena = arena, .ptxas_options = ""};
    struct buffer text = {0};
    unsigned value;

    if (!given.count)
        return compiler;
    if ((value = take_register_limit(&compiler, &given)))
        buffer_printf(arena, &text, " --maxrregcount=%u", value);
    if (take(&compiler, &given, CU_JIT_CACHE_MODE, &value) && value != CU_JIT_CACHE_OPTION_NONE)
        buffer_printf(arena, &text, " -dlcm=%s", value == CU_JIT_CACHE_OPTION_CG ? "cg" : "ca");
    if (take(&compiler, &given, CU_JIT_TARGET, &value))
        compiler.target_sm = value & SM_OF_TARGET;
    for (size_t i = 0; i < COUNT_OF(spellings); i++)
        if (take(&compiler, &given, spellings[i].option, &value) && (value || strchr(spellings[i].format, '%')))
            buffer_printf(arena, &text, spellings[i].format, value);
    for (unsigned i = 0; i < given.count; i++)
        if ((unsigned)options[i] > JIT_LAST_KNOWN)
            compiler.unknown_option = options[i];
    compiler.ptxas_options = buffer_text(arena, &text);
    return compiler;
}

static bool compile_entry(const struct compiler *compiler, struct arena *arena, const struct entry *entry, unsigned sm,
                          struct span *cubin, struct error *err)
{
    const struct arch arch =
        compiler->target_sm && compiler->target_sm != sm ? (struct arch){compiler->target_sm, '\0'} : jit_arch(sm);
    struct span ptx;

    return entry_unpack(arena, entry, &ptx, err) &&
           jit_compile(arena, ptx, arch,
                       arena_printf(arena, "%s %s", compiler->ptxas_options, entry_ptx_options(arena, entry)), cubin,
                       err);
}

struct keeping {
    struct compiler *compiler;
    struct compiled compiled;
};

static bool keep(struct arena *arena, void *context, struct error *err)
{
    struct keeping *keeping = context;

    (void)err;
    keeping->compiled.cubin.data = arena_copy(arena, keeping->compiled.cubin);
    keeping->compiler->compiled = arena_copy(arena, span_of(&keeping->compiled, sizeof keeping->compiled));
    return true;
}

bool compiler_make(struct compiler *compiler, struct arena *scratch, const struct device_code *code, unsigned sm,
                   struct span *cubin, struct error *err)
{
    for (const struct compiled *known = compiler->compiled; known; known = known->next)
        if (known->sm == sm) {
            *cubin = known->cubin;
            return true;
        }
    if (driver_ptx_policy() == PTX_DISABLED)
        return refuse(err, "CUDA_DISABLE_PTX_JIT or CUDA_DISABLE_JIT is set; unset it");
    if (compiler->unknown_option)
        return refuse(err,
                      "the load has JIT option %u, which this release does not know; build the program with "
                      "-arch=native",
                      compiler->unknown_option);

    struct arena *arena = arena_child(scratch);
    struct keeping keeping = {compiler, {.sm = sm, .next = compiler->compiled}};
    const bool ok = (code->entry ? compile_entry(compiler, arena, code->entry, sm, &keeping.compiled.cubin, err)
                                 : link_entries(arena, compiler, &code->sources, sm, &keeping.compiled.cubin, err)) &&
                    arena_run(compiler->arena, keep, &keeping, err);
    arena_release(arena);
    *cubin = keeping.compiled.cubin;
    return ok;
}

static bool compile_for_plan(void *compiler, struct arena *arena, const struct device_code *code, unsigned sm,
                             struct span *cubin, struct error *err)
{
    return compiler_make(compiler, arena, code, sm, cubin, err);
}

struct plan_host compiler_plan_host(struct compiler *compiler, const struct device_kinds *devices)
{
    return (struct plan_host){devices->sm, devices->count, .context = compiler, .compile = compile_for_plan,
                              .jit_options = compiler->ptxas_options};
}
