#include "registry/no_code.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "driver/driver.h"
#include "fatbin/scan.h"
#include "host/guest.h"
#include "report/events.h"
#include "report/log.h"

#define KERNELS_IN_AN_EVENT 8u
#define ARCHITECTURES_IN_A_LINE 12u
#define MOST_LINES 16u

/* They offer the driver their modules for every GPU, and keep those that load. */
static const char *const probing_libraries[] = {"libcusparseLt.", "libcublasLt.", "libcudnn", "libcutensor"};

struct finding {
    const struct failed_call *call;
    const struct origin *origin;
    unsigned sm;
    const char *reason;
    text_list holds, kernels;
};

static bool is_a_probe(const struct failed_call *call, const struct origin *origin)
{
    for (size_t i = 0; call->loads && origin->file && i < COUNT_OF(probing_libraries); i++)
        if (text_starts_with(path_base_name(origin->file), probing_libraries[i]))
            return true;
    return false;
}

/* A cubin's `a` may not be on its label. That is the one way in which code of the device's family fails like this. */
static struct arch true_arch(const struct finding *f, const struct entry *entry)
{
    const bool was_refused = f->call->result == CUDA_ERROR_NO_BINARY_FOR_GPU && entry->header.kind == ENTRY_CUBIN &&
                             entry->arch.sm != f->sm && entry == image_entry_for_device(&f->origin->image, f->sm);

    return was_refused ? (struct arch){entry->arch.sm, 'a'} : entry->arch;
}

static text_list list_holdings(struct arena *arena, const struct finding *f)
{
    text_list holds = {0};

    FOR_EACH_ENTRY (entry, &f->origin->image) {
        const struct arch_name name = arch_name(true_arch(f, entry));
        const char *text = entry->header.kind == ENTRY_PTX
                               ? arena_printf(arena, "compute%s PTX", name.text + strlen("sm"))
                           : entry->header.kind == ENTRY_CUBIN ? arena_strdup(arena, name.text)
                                                               : arena_printf(arena, "%s IR", name.text);

        if (!text_is_among(text, &holds))
            LIST_PUSH(arena, holds, text);
    }
    return holds;
}

/* Code for `a` or `f` most likely needs their instructions, and would not compile without. */
static const char *suffix_to_keep(const struct finding *f)
{
    const char *suffix = "";

    FOR_EACH_ENTRY (entry, &f->origin->image) {
        const struct arch arch = true_arch(f, entry);

        if (!arch.suffix)
            return "";
        suffix = f->sm < 90 ? "" : arch.suffix == 'f' && f->sm >= 100 ? "f" : "a";
    }
    return suffix;
}

static const char *find_reason(struct arena *arena, const struct finding *f)
{
    const char *rebuild = arena_printf(arena, "build it with -gencode arch=compute_%u%s,code=sm_%u%s", f->sm,
                                       suffix_to_keep(f), f->sm, suffix_to_keep(f));

    switch (f->call->result) {
    case CUDA_ERROR_UNSUPPORTED_PTX_VERSION:
        return arena_printf(arena, "its PTX is newer than the driver; update the driver, or %s", rebuild);
    case CUDA_ERROR_INVALID_PTX:
        return arena_printf(arena, "its PTX does not compile for sm_%u; `cubinshim doctor` says why", f->sm);
    case CUDA_ERROR_JIT_COMPILER_NOT_FOUND:
        return arena_printf(arena, "it needs the driver's PTX compiler, which is missing; install that, or %s",
                            rebuild);
    case CUDA_ERROR_JIT_COMPILATION_DISABLED:
        return arena_printf(arena, "it needs its PTX compiled; unset CUDA_DISABLE_PTX_JIT, or %s", rebuild);
    default:
        if (driver_ptx_policy() == PTX_FORCED)
            return arena_printf(arena, "it has no PTX for sm_%u, and CUDA_FORCE_PTX_JIT hides its cubins; unset that",
                                f->sm);
        return arena_printf(arena, "it has no code for sm_%u; %s%s", f->sm, rebuild,
                            suffix_to_keep(f)[0] ? ", if that has the instructions that it uses" : "");
    }
}

static void fill_event(struct json event, const void *context)
{
    const struct finding *f = context;

    json_add_text(event, "call", f->call->name);
    json_add_text(event, "result", driver_error_name(f->call->result));
    json_add_text(event, "library", f->origin->file);
    json_add_text(event, "function", f->call->function);
    json_add_texts(event, "holds", &f->holds);
    json_add_text(event, "needs", arch_name((struct arch){f->sm, '\0'}).text);
    json_add_texts(event, "kernels", &(text_list){f->kernels.items, min64(f->kernels.count, KERNELS_IN_AN_EVENT), 0});
    json_add_integer(event, "kernel_count", f->kernels.count);
    json_add_text(event, "reason", f->reason);
    json_add_boolean(event, "probe", is_a_probe(f->call, f->origin));
}

void no_code_event(struct arena *arena, const struct failed_call *call, const struct origin *origin, unsigned sm,
                   const char *reason)
{
    struct finding f = {call, origin, sm, .reason = reason};
    const size_t entries = origin->image.entries.count;
    struct error unreadable;

    if (!events_wanted())
        return;
    f.holds = list_holdings(arena, &f);
    for (size_t i = entries; i-- > 0 && !f.kernels.count;)
        entry_function_names(arena, &origin->image.entries.items[i], false, &f.kernels, &unreadable);
    event_write("no_code", fill_event, &f);
}

/* Without a current context, the first that the image has nothing for. */
static unsigned device_in_want(const struct image *image)
{
    const struct device_kinds devices = driver_device_kinds();
    const unsigned current = driver_current_sm();

    for (size_t i = 0; !current && i < devices.count; i++)
        if (!image_entry_for_device(image, devices.sm[i]))
            return devices.sm[i];
    return current ? current : devices.sm[0];
}

/* One for each library and cause, since a program may try thousands of kernels. */
static bool deserves_a_line(uint64_t subject)
{
    static _Atomic uint64_t told[MOST_LINES];

    for (size_t i = 0; i < MOST_LINES; i++) {
        uint64_t cell = 0;

        if (atomic_compare_exchange_strong(&told[i], &cell, subject))
            return true;
        if (cell == subject)
            return false;
    }
    say_once(LOG_WARN, "more calls fail for want of code; --report and `cubinshim report` list them all");
    return false;
}

/* After a load, the program may have put another image in the same buffer or file. */
static bool was_overwritten(const struct failed_call *call, const struct image *image, unsigned sm)
{
    const struct entry *entry = image_entry_for_device(image, sm);

    return !call->loads && entry && entry->header.kind == ENTRY_CUBIN && entry->arch.sm == sm &&
           driver_ptx_policy() != PTX_FORCED;
}

struct request {
    const struct failed_call *call;
    const void *handle, *source;
    bool is_path;
};

static bool tell(struct arena *arena, void *context, struct error *err)
{
    const struct request *request = context;
    const struct failed_call *call = request->call;
    struct origin origin = request->source ? origin_of_source(arena, request->source, request->is_path)
                                           : origin_of_module(arena, request->handle);
    struct finding f = {call, &origin, .sm = device_in_want(&origin.image)};
    const char *file = origin.file                  ? origin.file
                       : origin.image.entries.count ? "the program's memory"
                                                    : "an unknown place";

    (void)err;
    if (was_overwritten(call, &origin.image, f.sm))
        origin.image = (struct image){0};
    f.reason = find_reason(arena, &f);
    f.holds = list_holdings(arena, &f);
    if (is_a_probe(call, &origin))
        say_once(LOG_DEBUG, "%s offers the driver modules for other GPUs, as it does by design", file);
    else if (deserves_a_line(hash_more(hash_bytes(span_of_text(file)), span_of_text(f.reason))))
        say(LOG_WARN, "%s returned %s for " NAME_FORMAT "%sa module in %s, which holds %s: %s", call->name,
            driver_error_name(call->result), call->function ? call->function : "", call->function ? ", of " : "", file,
            f.holds.count ? text_join(arena, &f.holds, ARCHITECTURES_IN_A_LINE) : "code that cannot be read", f.reason);
    no_code_event(arena, call, &origin, f.sm, f.reason);
    return true;
}

static void tell_as_a_guest(struct request request)
{
    const struct host_state host = host_state_save();
    struct error out_of_memory;

    arena_run_once(tell, &request, &out_of_memory);
    host_state_restore(host);
}

void no_code_in_module(const struct failed_call *call, const void *handle)
{
    tell_as_a_guest((struct request){call, .handle = handle});
}

void no_code_in_source(const struct failed_call *call, const void *source, bool is_path)
{
    tell_as_a_guest((struct request){call, .source = source, .is_path = is_path});
}
