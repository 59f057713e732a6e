#include "jit/compiler.h"

#include "base/buffer.h"
#include "base/text.h"
#include "base/thread.h"

#include <dlfcn.h>

#define LIBRARY_NAME "libnvidia-ptxjitcompiler.so.1"
#define FIRST_SM_WITH_SUFFIX 90u

enum { OUT_OF_MEMORY = 5, CANCELLED = 9 }; /* of nvPTXCompileResult, where 0 is success */

/* nvPTXCompiler.h is not in every toolkit. */
#define COMPILER_CALLS(X)                                            \
    X(Create, (void **compiler, size_t size, const char *ptx))       \
    X(Destroy, (void **compiler))                                    \
    X(Compile, (void *compiler, int count, const char *const *list)) \
    X(GetCompiledProgramSize, (void *compiler, size_t *size))        \
    X(GetCompiledProgram, (void *compiler, void *cubin))             \
    X(GetErrorLogSize, (void *compiler, size_t *size))               \
    X(GetErrorLog, (void *compiler, char *log))

#define DECLARE_CALL(name, parameters) int(*_Atomic name) parameters;
static struct {
    COMPILER_CALLS(DECLARE_CALL)
    int (*_Atomic SetFlowCallback)(void *compiler, int (*cancels)(void *, void *), void *context); /* may be NULL */
} calls;

atomic_int jit_users;
static _Thread_local const atomic_bool *cancellation __attribute__((tls_model("initial-exec")));

void jit_cancel_when(const atomic_bool *flag)
{
    cancellation = flag;
}

static int is_cancelled(void *flag, void *reserved)
{
    (void)reserved;
    return *(const atomic_bool *)flag;
}

bool jit_open(struct error *err)
{
    static atomic_bool opened;

    if (opened)
        return true;

    void *library = dlopen(LIBRARY_NAME, RTLD_LAZY | RTLD_LOCAL);
    bool complete = library;
#define RESOLVE(name, parameters)                           \
    if (complete) {                                         \
        calls.name = dlsym(library, "nvPTXCompiler" #name); \
        complete = atomic_load(&calls.name);                \
    }
    COMPILER_CALLS(RESOLVE)
    if (!complete)
        return refuse(err,
                      "the driver's PTX compiler cannot be used (%s); install it, or build the program with "
                      "-arch=native",
                      dlerror());
    calls.SetFlowCallback = dlsym(library, "nvPTXCompilerSetFlowCallback");
    dlerror(); /* the host must not find that one's error */
    opened = true;
    return true;
}

struct arch jit_arch(unsigned device_sm)
{
    return (struct arch){device_sm, device_sm >= FIRST_SM_WITH_SUFFIX ? 'a' : '\0'};
}

static text_list split_options(struct arena *arena, const char *options)
{
    return text_split(arena, options, " \t\r\n");
}

struct compilation {
    struct span ptx;
    text_list options;
    const atomic_bool *cancellation;
    void *compiler;
    int result;
};

static void end_compilation(void *object)
{
    struct compilation *c = object;

    if (c->compiler)
        calls.Destroy(&c->compiler);
    jit_users--;
}

static void *compile(void *context)
{
    struct compilation *c = context;

    c->result = calls.Create(&c->compiler, c->ptx.size, (const char *)c->ptx.data);
    if (!c->result && c->cancellation && calls.SetFlowCallback)
        c->result = calls.SetFlowCallback(c->compiler, is_cancelled, (void *)c->cancellation);
    if (!c->result)
        c->result = calls.Compile(c->compiler, (int)c->options.count, c->options.items);
    return NULL;
}

static bool explain_failure(struct arena *arena, void *compiler, int result, struct error *err)
{
    size_t size = 0;

    if (result == OUT_OF_MEMORY)
        arena_exhausted(arena);
    if (result == CANCELLED)
        return refuse(err, "the program ended first");
    calls.GetErrorLogSize(compiler, &size);

    char *log = ARENA_NEW(arena, char, size + 1);
    if (size)
        calls.GetErrorLog(compiler, log);
    return log[0] ? refuse(err, "%.*s", (int)strcspn(log, "\n"), log)
                  : refuse(err, "the driver's PTX compiler answered with error %d", result);
}

static bool take_cubin(struct arena *arena, struct compilation *c, struct span *cubin)
{
    if (!c->result)
        c->result = calls.GetCompiledProgramSize(c->compiler, &cubin->size);
    if (c->result)
        return false;

    void *bytes = arena_alloc(arena, cubin->size);
    cubin->data = bytes;
    c->result = calls.GetCompiledProgram(c->compiler, bytes);
    return !c->result;
}

bool jit_compile(struct arena *arena, struct span ptx, struct arch arch, const char *options, struct span *cubin,
                 struct error *err)
{
    if (!jit_open(err))
        return false;

    struct arena *scratch = arena_child(arena);
    struct compilation *c = arena_defer(scratch, end_compilation, sizeof *c);

    jit_users++;
    c->ptx = span_of(arena_text(scratch, ptx), ptx.size);
    c->options = split_options(scratch, arena_printf(scratch, "-arch=%s %s", arch_name(arch).text, options));
    c->cancellation = cancellation;

    const bool ok = (run_on_large_stack(compile, c) || refuse(err, "no thread can be started")) &&
                    (take_cubin(arena, c, cubin) || explain_failure(scratch, c->compiler, c->result, err));
    arena_release(scratch);
    return ok;
}

static bool asks_for_relocatable_code(const char *word)
{
    return text_equal(word, JIT_RELOCATABLE) || text_equal(word, "-c");
}

bool jit_options_are_relocatable(struct arena *arena, const char *options)
{
    const text_list words = split_options(arena, options);

    for (size_t i = 0; i < words.count; i++)
        if (asks_for_relocatable_code(words.items[i]))
            return true;
    return false;
}

const char *jit_options_for_any_code(struct arena *arena, const char *options)
{
    const text_list words = split_options(arena, options);
    struct buffer kept = {0};

    for (size_t i = 0; i < words.count; i++)
        if (!asks_for_relocatable_code(words.items[i]))
            buffer_printf(arena, &kept, "%s%s", kept.size ? " " : "", words.items[i]);
    return buffer_text(arena, &kept);
}
