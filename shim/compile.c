#include "compile.h"

#include "driver.h"

#define ARCH_SPECIFIC_TARGET 0x10000u
#define LOG_BYTES 512u

struct compiled_ptx {
    struct arch arch;
    struct span cubin;
    struct compiled_ptx *next;
};

struct compiler compiler_begin(struct arena *arena, const CUjit_option *options, void *const *values, unsigned count)
{
    static const CUjit_option shaping[] = {
        CU_JIT_MAX_REGISTERS,       CU_JIT_THREADS_PER_BLOCK,     CU_JIT_OPTIMIZATION_LEVEL,
        CU_JIT_GENERATE_DEBUG_INFO, CU_JIT_GENERATE_LINE_INFO,    CU_JIT_CACHE_MODE,
        CU_JIT_MIN_CTA_PER_SM,      CU_JIT_MAX_THREADS_PER_BLOCK, CU_JIT_OVERRIDE_DIRECTIVE_VALUES};
    struct compiler compiler = {.arena = arena};

    for (size_t known = 0; options && values && known < COUNT_OF(shaping); known++)
        for (unsigned i = 0; i < count; i++)
            if (options[i] == shaping[known]) {
                compiler.options[compiler.count] = options[i];
                compiler.values[compiler.count++] = values[i];
                break;
            }
    return compiler;
}

struct link {
    CUlinkState state;
    struct driver_scope scope;
    bool retained;
    CUdevice device;
};

static void end_link(void *object)
{
    struct link *link = object;

    if (link->state)
        DRIVER(cuLinkDestroy)(link->state);
    driver_leave(&link->scope);
    if (link->retained)
        DRIVER(cuDevicePrimaryCtxRelease_v2)(link->device);
}

/* A library can be loaded with no context, and the linker needs one. Releasing it leaves things as they were. */
static void borrow_context(struct link *link, unsigned sm)
{
    CUcontext context = NULL;

    /* First one that is in use: a new context takes memory on what may be another process's GPU. */
    for (int any = 0; any < 2; any++)
        for (int ordinal = 0; !link->retained && DRIVER(cuDeviceGet)(&link->device, ordinal) == CUDA_SUCCESS; ordinal++)
            link->retained = driver_device_sm(link->device) == sm && (any || driver_primary_is_active(link->device)) &&
                             DRIVER(cuDevicePrimaryCtxRetain)(&context, link->device) == CUDA_SUCCESS;
    if (link->retained)
        link->scope = driver_enter(context);
}

static CUresult run_linker(struct compiler *compiler, struct arena *scratch, char *ptx, struct arch arch, char *log,
                           struct span *cubin)
{
    struct link *link = arena_defer(scratch, end_link, sizeof *link);
    /* The driver writes to these until the link is destroyed. */
    struct compiler *own = arena_copy(scratch, span_of(compiler, sizeof *compiler));
    const CUjit_option added[] = {CU_JIT_TARGET, CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
    const uintptr_t values[] = {arch.sm + (arch.suffix == 'a' ? ARCH_SPECIFIC_TARGET : 0), (uintptr_t)log,
                                LOG_BYTES - 1};
    void *data = NULL;

    /* A limit on threads is for the current device, and excludes naming a target. */
    size_t first = 0;
    for (unsigned i = 0; i < own->count; i++)
        first |= own->options[i] == CU_JIT_THREADS_PER_BLOCK;
    for (size_t i = first; i < COUNT_OF(added); i++) {
        own->options[own->count] = added[i];
        own->values[own->count++] = (void *)values[i];
    }

    CUresult result = DRIVER(cuLinkCreate_v2)(own->count, own->options, own->values, &link->state);
    if (result == CUDA_ERROR_INVALID_CONTEXT) {
        borrow_context(link, arch.sm);
        result = DRIVER(cuLinkCreate_v2)(own->count, own->options, own->values, &link->state);
    }
    if (result != CUDA_SUCCESS)
        link->state = NULL;
    if (result == CUDA_SUCCESS)
        result =
            DRIVER(cuLinkAddData_v2)(link->state, CU_JIT_INPUT_PTX, ptx, strlen(ptx) + 1, "module.ptx", 0, NULL, NULL);
    if (result == CUDA_SUCCESS)
        result = DRIVER(cuLinkComplete)(link->state, &data, &cubin->size);
    cubin->data = data;
    return result;
}

struct keeping {
    struct compiler *compiler;
    struct compiled_ptx compiled;
};

static bool keep(struct arena *arena, void *context, struct error *err)
{
    struct keeping *keeping = context;

    (void)err;
    keeping->compiled.cubin.data = arena_copy(arena, keeping->compiled.cubin);
    keeping->compiler->compiled = arena_copy(arena, span_of(&keeping->compiled, sizeof keeping->compiled));
    return true;
}

bool compiler_compile(struct compiler *compiler, struct arena *scratch, struct span ptx, struct arch arch,
                      struct span *cubin, struct error *err)
{
    for (const struct compiled_ptx *known = compiler->compiled; known; known = known->next)
        if (known->arch.sm == arch.sm) {
            *cubin = known->cubin;
            return true;
        }

    char *log = ARENA_NEW(scratch, char, LOG_BYTES);
    struct arena *link_arena = arena_child(scratch);
    struct keeping keeping = {compiler, {.arch = arch, .next = compiler->compiled}};
    const CUresult result =
        run_linker(compiler, link_arena, arena_text(link_arena, ptx), arch, log, &keeping.compiled.cubin);
    const bool ok = result == CUDA_SUCCESS ? arena_run(compiler->arena, keep, &keeping, err)
                                           : refuse(err, "%s%s%.*s", driver_error_name(result), log[0] ? ": " : "",
                                                    (int)strcspn(log, "\n"), log);
    arena_release(link_arena);
    *cubin = keeping.compiled.cubin;
    return ok;
}

bool compiler_cubin_for_device(struct compiler *compiler, struct arena *scratch, const struct image *image, unsigned sm,
                               struct span *cubin, struct span *ptx, struct error *err)
{
    const struct entry *entry = image_entry_for_device(image, sm);

    *ptx = span_of(NULL, 0);
    if (!entry)
        return refuse(err, "the module has no code for sm_%u", sm);
    if (entry->header.kind == ENTRY_CUBIN)
        return entry_unpack(scratch, entry, cubin, err);
    return entry_unpack(scratch, entry, ptx, err) &&
           compiler_compile(compiler, scratch, *ptx, (struct arch){sm, entry->arch.suffix == 'a' ? 'a' : '\0'}, cubin,
                            err);
}
