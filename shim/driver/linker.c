#include "driver/linker.h"

#include "base/buffer.h"
#include "driver/driver.h"
#include "jit/compiler.h"

#define LOG_BYTES 512u

struct link {
    const struct compiler *compiler;
    LIST(struct buffer) fatbins;
    CUresult result;
    struct span cubin;

    CUlinkState state;
    struct driver_scope scope;
    bool retained;
    CUdevice device;
    /* The driver writes to these until the link is destroyed. */
    CUjit_option options[MOST_CODE_OPTIONS + 2];
    void *values[MOST_CODE_OPTIONS + 2];
    char log[LOG_BYTES];
};

static void end_link(void *object)
{
    struct link *link = object;

    if (link->state)
        DRIVER(cuLinkDestroy)(link->state);
    driver_leave(&link->scope);
    if (link->retained)
        DRIVER(cuDevicePrimaryCtxRelease_v2)(link->device);
    jit_users--;
}

static bool retain_primary(struct link *link, unsigned sm, bool only_active, CUcontext *context)
{
    int count = 0;

    DRIVER(cuDeviceGetCount)(&count);
    for (int ordinal = 0; ordinal < count; ordinal++)
        if (DRIVER(cuDeviceGet)(&link->device, ordinal) == CUDA_SUCCESS && driver_device_sm(link->device) == sm &&
            (!only_active || driver_primary_is_active(link->device)) &&
            DRIVER(cuDevicePrimaryCtxRetain)(context, link->device) == CUDA_SUCCESS)
            return true;
    return false;
}

/* The linker works for the current context, and a library can be loaded with none. */
static bool enter_context(struct link *link, unsigned sm)
{
    CUcontext context = NULL;

    if (driver_current_sm() == sm)
        return true;
    /* First one that is in use: a new context takes memory on what may be another process's GPU. */
    link->retained = retain_primary(link, sm, true, &context) || retain_primary(link, sm, false, &context);
    if (link->retained)
        link->scope = driver_enter(context);
    return link->scope.entered;
}

static CUresult begin_link(struct link *link)
{
    const struct compiler *compiler = link->compiler;
    unsigned count = compiler->count;
    CUlinkState state;

    memcpy(link->options, compiler->options, sizeof compiler->options);
    memcpy(link->values, compiler->values, sizeof compiler->values);
    link->options[count] = CU_JIT_ERROR_LOG_BUFFER;
    link->values[count++] = link->log;
    link->options[count] = CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES;
    link->values[count++] = (void *)(uintptr_t)(LOG_BYTES - 1);

    const CUresult result = DRIVER(cuLinkCreate_v2)(count, link->options, link->values, &state);
    link->state = result == CUDA_SUCCESS ? state : NULL;
    return result;
}

/* As a fatbin of its own: only then does the linker use the options that nvcc stored with it. */
static struct buffer fatbin_of(struct arena *arena, const struct entry *entry)
{
    const struct fatbin_header header = {FATBIN_MAGIC, FATBIN_VERSION, sizeof header, entry->record.size};
    struct buffer fatbin = {0};

    buffer_append(arena, &fatbin, span_of(&header, sizeof header));
    buffer_append(arena, &fatbin, entry->record);
    return fatbin;
}

/* On the caller's thread, as the driver does it: the linker calls dlopen, and a constructor holds the loader's lock. */
static void run_link(struct link *link)
{
    struct driver_scope scope = driver_enter(NULL);
    void *data = NULL;

    link->result = begin_link(link);
    for (size_t i = 0; link->result == CUDA_SUCCESS && i < link->fatbins.count; i++)
        link->result =
            DRIVER(cuLinkAddData_v2)(link->state, CU_JIT_INPUT_FATBINARY, (void *)link->fatbins.items[i].data,
                                     link->fatbins.items[i].size, "module", 0, NULL, NULL);
    if (link->result == CUDA_SUCCESS)
        link->result = DRIVER(cuLinkComplete)(link->state, &data, &link->cubin.size);
    link->cubin.data = data;
    driver_leave(&scope);
}

bool link_entries(struct arena *arena, const struct compiler *compiler, const entry_list *entries, unsigned sm,
                  struct span *cubin, struct error *err)
{
    struct link *link = arena_defer(arena, end_link, sizeof *link);

    jit_users++;
    link->compiler = compiler;
    for (size_t i = 0; i < entries->count; i++)
        LIST_PUSH(arena, link->fatbins, fatbin_of(arena, entries->items[i]));
    if (!enter_context(link, sm))
        return refuse(err, "the driver's linker needs a context, and none can be had");
    run_link(link);
    *cubin = link->cubin;
    return link->result == CUDA_SUCCESS || refuse(err, "%s%s%.*s", driver_error_name(link->result),
                                                  link->log[0] ? ": " : "", (int)strcspn(link->log, "\n"), link->log);
}
