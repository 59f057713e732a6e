#include "registry/loader.h"

#include "base/file.h"
#include "base/limits.h"
#include "driver/driver.h"
#include "host/libelf_loader.h"
#include "registry/explain.h"
#include "report/events.h"
#include "report/log.h"
#include "rules/fix_smem.h"

/* An image on its way to the driver. */
struct attempt {
    struct loader *loader;
    struct span bytes; /* no data for the caller's own */
    const void *pointer;
};

/* The driver links them only for a device that the fatbin itself has nothing for. */
static bool needs_parts(const struct image *image)
{
    const struct device_kinds devices = driver_device_kinds();
    bool lacking = false;

    for (size_t i = 0; i < devices.count; i++)
        lacking |= !image_entry_for_device(image, devices.sm[i]);
    return lacking;
}

static bool find_bytes(struct arena *arena, const struct load_call *call, struct caller_image *given, struct error *err)
{
    /* The driver rejects that option for a file, and would not for the image that we made of it. */
    if (call->from_file)
        return load_call_preserves_image(call)
                   ? invalid(err, "a file cannot be preserved")
                   : file_read(arena, call->source, LIMIT_IMAGE_BYTES, &given->bytes, NULL, err);
    return caller_image_measure(call->source, false, given) ||
           (given->past_limit ? over_limit(err, "%s", given->past_limit)
                              : invalid(err, "not a whole cubin, fatbin or PTX"));
}

bool loader_read(struct arena *scratch, void *context, struct error *err)
{
    struct loader *loader = context;
    struct caller_image given = {0};

    if (loader->given.bytes.data)
        return true;
    if (!find_bytes(scratch, loader->call, &given, err) || !image_open(scratch, given.bytes, &loader->image, err))
        return false;
    loader->image.ptx_forced = driver_ptx_policy() == PTX_FORCED;
    if (needs_parts(&loader->image) && !caller_image_open_parts(scratch, given.wrapper, &loader->image, err))
        return false;
    loader->given = given;
    return true;
}

static bool wrap(struct arena *arena, void *context, struct error *err)
{
    struct attempt *attempt = context;
    struct fatbin_wrapper *wrapper = arena_copy(arena, span_of(attempt->loader->given.wrapper, sizeof *wrapper));

    (void)err;
    wrapper->fatbin = attempt->bytes.data;
    attempt->pointer = wrapper;
    return true;
}

static CUresult hand_over(struct loader *loader, struct span bytes)
{
    struct attempt attempt = {loader, bytes, bytes.data};
    struct error err;

    if (image_classify(bytes) == IMAGE_FATBIN && loader->given.wrapper &&
        !arena_run(loader->kept, wrap, &attempt, &err))
        return CUDA_ERROR_OUT_OF_MEMORY;
    for (unsigned i = 0; loader->values_used && loader->values && i < loader->call->count; i++)
        loader->call->values[i] = loader->values[i];
    loader->values_used = true;
    loader->driver_holds_ours = bytes.data;
    return load_call_forward(loader->call, attempt.pointer);
}

static bool fix_symbols(struct arena *arena, void *context, struct error *err)
{
    struct attempt *attempt = context;
    struct loader *loader = attempt->loader;
    struct image image;

    return libelf_open(err) && arena_run(loader->scratch, loader_read, loader, err) &&
           image_open(arena, attempt->bytes.data ? attempt->bytes : loader->given.bytes, &image, err) &&
           image_define_reserved_symbols(arena, &image, &attempt->bytes, err);
}

static bool loads_when_fixed(struct loader *loader, struct span bytes, const char *when)
{
    struct attempt fixed = {loader, .bytes = bytes};
    struct error err;

    if (!arena_run(loader->kept, fix_symbols, &fixed, &err)) {
        if (loader->given.bytes.data || err.code == ERROR_MEMORY || err.past_limit)
            say_once(LOG_WARN, "the reserved shared-memory symbols cannot be defined: %s", err.text);
        return false;
    }
    if (!fixed.bytes.data)
        return false;

    const CUresult result = hand_over(loader, fixed.bytes);
    say(result == CUDA_SUCCESS ? LOG_INFO : LOG_WARN, "%s: %s with the reserved shared-memory symbols defined: %s",
        loader->call->name, when, result == CUDA_SUCCESS ? "it loaded" : driver_error_name(result));
    event_note("fix_smem",
               result == CUDA_SUCCESS ? "loaded with the reserved symbols defined" : driver_error_name(result));
    return result == CUDA_SUCCESS;
}

static bool find_other_cause(struct arena *arena, void *context, struct error *err)
{
    const struct loader *loader = context;
    const struct origin origin = origin_of_source(arena, loader->call->source, loader->call->from_file);

    (void)err;
    return explain_refused_code(arena, loader->call->name, &origin);
}

/* tcgen05 code and unlinked code get the same answer, and no reserved symbol changes that. */
static bool is_worth_a_retry(struct loader *loader, CUresult result)
{
    struct error err;

    return result == CUDA_ERROR_NOT_FOUND && driver_has_sm_12x() &&
           !arena_run(loader->scratch, find_other_cause, loader, &err) && loader->fix_smem == FIX_AUTO;
}

CUresult loader_load(struct loader *loader, struct span bytes, CUresult known)
{
    if (loader->fix_smem == FIX_ALWAYS && loads_when_fixed(loader, bytes, "loading"))
        return CUDA_SUCCESS;

    const CUresult result = known ? known : hand_over(loader, bytes);
    return is_worth_a_retry(loader, result) && loads_when_fixed(loader, bytes, "after CUDA_ERROR_NOT_FOUND, retried")
               ? CUDA_SUCCESS
               : result;
}
