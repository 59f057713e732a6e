#include "base/file.h"
#include "doctor/chips.h"
#include "doctor/doctor.h"
#include "doctor/loader.h"
#include "doctor/prober.h"

#include <cuda.h>

/* Another driver library that the loader would find, were it not for this one. NULL if there is none. */
static const char *shadowed_driver(struct examination *e, const char *used)
{
    const text_list all = loader_find_all(e, "libcuda.so.1");

    for (size_t i = 0; i < all.count; i++)
        if (!paths_are_one_file(all.items[i], used) && !strstr(all.items[i], "/stubs/") &&
            dynamic_read_file(e->arena, all.items[i]).loadable)
            return all.items[i];
    return NULL;
}

static void explain_mismatch(struct examination *e, const struct driver_facts *facts)
{
    const char *other = shadowed_driver(e, facts->text), *directory = path_directory(e->arena, facts->text);
    const bool stub = facts->start_result == CUDA_ERROR_STUB_LIBRARY;
    struct full_finding f = {FINDING_PROBLEM, .cause = other ? "shadowed-driver" : "driver-mismatch"};

    f.text =
        arena_printf(e->arena, "cuInit returned %s: %s %s%s%s", facts->start_error, facts->text,
                     stub ? "is a stub, meant only for linking" : "does not fit the kernel's NVIDIA module or the GPU",
                     other ? ", and it shadows " : "", other ? other : "");
    if (other || stub || strstr(directory, "compat"))
        f.advice = arena_printf(e->arena,
                                "take %s out of LD_LIBRARY_PATH, or out of /etc/ld.so.conf.d and then run ldconfig; a "
                                "compat or stub library there is taken before the machine's own driver",
                                directory);
    else
        f.advice = "reboot if the driver was just updated; in a container, remove its own libcuda so that the host's "
                   "is used";
    give_finding(e, &f);
}

static void add_device(struct examination *e, unsigned sm)
{
    for (size_t i = 0; i < e->devices.count; i++)
        if (e->devices.items[i] == sm)
            return;
    LIST_PUSH(e->arena, e->devices, sm);
}

static void examine_own_driver(struct examination *e, bool needed)
{
    const enum finding absent = needed ? FINDING_PROBLEM : FINDING_NOTE;
    const bool chosen_by_user = e->devices.count;
    struct prober *prober = prober_start(e->arena);
    const struct driver_facts *facts = prober_facts(prober);

    if (facts->state == DRIVER_CRASHED)
        finding(e, FINDING_PROBLEM, "driver", "the driver crashed or hung as it started; see whether nvidia-smi works");
    if (facts->state == DRIVER_ABSENT)
        finding(e, absent, "driver", "no NVIDIA driver: %s", facts->text);
    if (facts->state != DRIVER_OPENED)
        return;
    if (facts->start_result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH || facts->start_result == CUDA_ERROR_STUB_LIBRARY ||
        facts->start_result == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE) {
        explain_mismatch(e, facts);
        return;
    }
    finding(e, FINDING_OK, "driver", "driver: %s, for CUDA " VERSION_FORMAT, facts->text,
            VERSION_PARTS(facts->version));
    if (facts->start_result != CUDA_SUCCESS)
        finding(e, absent, "driver", "no usable device: cuInit returned %s", facts->start_error);
    /* This driver cannot answer for another that the user has named. */
    if (!e->driver_version) {
        e->driver_version = facts->version;
        e->prober = prober;
    }
    for (int i = 0; i < facts->device_count; i++) {
        finding(e, FINDING_OK, "device", "device %d: %s, sm_%u", i, facts->devices[i].name, facts->devices[i].sm);
        if (!chosen_by_user)
            add_device(e, facts->devices[i].sm);
    }
}

void examine_driver(struct examination *e, bool needed)
{
    /* This machine's driver need not know the GPU of another. */
    const enum finding too_old = e->driver_version ? FINDING_PROBLEM : FINDING_NOTE;

    examine_own_driver(e, needed);
    for (size_t i = 0; e->driver_version && i < e->devices.count; i++) {
        const unsigned sm = e->devices.items[i], first = first_driver_for(sm);

        if (e->driver_version < first)
            give_finding(e, &(struct full_finding){
                                too_old, "driver-too-old",
                                arena_printf(e->arena, "a driver for CUDA " VERSION_FORMAT " does not know sm_%u",
                                             VERSION_PARTS(e->driver_version), sm),
                                arena_printf(e->arena, "that GPU takes a driver for CUDA " VERSION_FORMAT " or later",
                                             VERSION_PARTS(first)),
                                .sm = sm});
    }
}
