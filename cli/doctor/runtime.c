#include "doctor/runtime.h"

#include "doctor/chips.h"

#include <stdlib.h>

#define RUNTIME "libcudart.so."
#define FILES_LISTED 3

/* A runtime has no version string, but it holds the names of the driver's functions, and each release adds some. */
static const struct {
    unsigned major;
    const char *functions[2];
} RELEASES[] = {
    {13, {"cuCtxGetDevice_v2", "cuMemcpy3DBatchAsync_v2_ptsz"}},
    {12, {"cuLibraryLoadData", "cuKernelGetFunction"}},
};

unsigned runtime_major(const char *name)
{
    return text_starts_with(name, RUNTIME) ? (unsigned)strtoul(name + strlen(RUNTIME), NULL, 10) : 0;
}

/* With its NUL, as it stands in a table of strings. */
static bool holds_string(struct span bytes, const char *text)
{
    return memmem(bytes.data, bytes.size, text, strlen(text) + 1);
}

bool embeds_runtime(struct span bytes)
{
    return holds_string(bytes, "cuGetExportTable") && holds_string(bytes, "cudaErrorLaunchFailure");
}

bool has_old_runtime(struct span bytes)
{
    return holds_string(bytes, RUNTIME "11.0") || holds_string(bytes, RUNTIME "10.2") ||
           (embeds_runtime(bytes) && !holds_string(bytes, "cuLibraryLoadData"));
}

/* 0 unless it is above `major`. A large library is not read through where no release could be. */
static unsigned embedded_major_above(struct span bytes, unsigned major)
{
    for (size_t i = 0; i < COUNT_OF(RELEASES) && RELEASES[i].major > major; i++)
        if (holds_string(bytes, RELEASES[i].functions[0]) && holds_string(bytes, RELEASES[i].functions[1]))
            return embeds_runtime(bytes) ? RELEASES[i].major : 0;
    return 0;
}

void runtime_check(struct examination *e, const struct needer *file, struct span bytes, struct late_runtimes *late)
{
    const unsigned driver = e->driver_version / 10;
    unsigned major = 0;

    /* The shared runtime does no harm where nothing needs it. */
    if (!driver || (file->dynamic.soname && runtime_major(file->dynamic.soname)))
        return;
    for (size_t i = 0; i < file->dynamic.needed.count; i++)
        major = max32(major, runtime_major(file->dynamic.needed.items[i]));
    if (major <= driver)
        major = embedded_major_above(bytes, driver);
    if (major) {
        LIST_PUSH(e->arena, late->files, file->path);
        late->major = max32(late->major, major);
    }
}

void runtime_report(struct examination *e, const struct late_runtimes *late)
{
    if (!late->files.count)
        return;
    give_finding(e, &(struct full_finding){
                        FINDING_PROBLEM, "driver-too-old",
                        arena_printf(e->arena,
                                     "the runtime of CUDA %u does not start on a driver for CUDA " VERSION_FORMAT
                                     " (cudaErrorInsufficientDriver); it is used by %s",
                                     late->major, VERSION_PARTS(e->driver_version),
                                     text_join(e->arena, &late->files, e->findings.value ? SIZE_MAX : FILES_LISTED)),
                        arena_printf(e->arena, "update the driver to one for CUDA %u, or take a build for CUDA %u",
                                     late->major, e->driver_version / 10),
                        .file = late->files.items[0]});
}
