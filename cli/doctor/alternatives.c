#include "doctor/alternatives.h"

#include "base/file.h"
#include "base/text.h"
#include "doctor/chips.h"

#include <stdlib.h>

/* libcudnn.so.9 and libcudnn_ops.so.9 are both named after libcudnn. */
static bool is_named_after(const char *path, const char *const *libraries)
{
    const char *name = path_base_name(path);

    for (; *libraries; libraries++)
        if (text_starts_with(name, *libraries) && strspn(name + strlen(*libraries), "._-") && strstr(name, ".so"))
            return true;
    return false;
}

enum chooser chooser_of(const char *path)
{
    static const char *const profilers[] = {"libcupti", "libcheckpoint", "libnvperf", "libcudadebugger", NULL};
    static const char *const libraries[] = {"libcublas",   "libcublasLt",   "libcudnn",    "libcufft",
                                            "libcufftMp",  "libcurand",     "libcusolver", "libcusolverMg",
                                            "libcusparse", "libcusparseLt", "libcutensor", "libnccl",
                                            "libnvshmem",  "libnvinfer",    "libnvjpeg",   NULL};

    if (is_named_after(path, profilers))
        return CHOOSER_PROFILER;
    if (is_named_after(path, libraries))
        return CHOOSER_NVIDIA;
    if (text_starts_with(path_base_name(path), "libtorch_cuda") ||
        ((strstr(path, "/vllm/") || text_starts_with(path, "vllm/")) && text_ends_with_any_case(path, ".abi3.so")))
        return CHOOSER_FRAMEWORK;
    return CHOOSER_UNKNOWN;
}

bool kernel_is_never_launched(const char *kernel)
{
    return strstr(kernel, "3cub") && strstr(kernel, "11EmptyKernelI");
}

bool name_tells_family(const char *kernel, struct arch built)
{
    /* Kernels named after sm_80 and earlier are the general ones, which newer chips run too. */
    if (built.sm < 90)
        return false;
    for (const char *at = kernel; (at = strcasestr(at, "sm")); at++) {
        const char *digits = at + strlen("sm") + (at[strlen("sm")] == '_');
        /* In a mangled name, the next identifier's length may follow at once. CUB's namespace has SM_900. */
        const unsigned length = built.sm < 100 ? 2 : 3;
        char number[4] = "";

        if (strspn(digits, "0123456789") >= length && digits[length] != '0' &&
            sm_family((unsigned)strtoul(memcpy(number, digits, length), NULL, 10)) == sm_family(built.sm))
            return true;
    }
    return false;
}
