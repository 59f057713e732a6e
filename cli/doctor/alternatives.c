#include "doctor/alternatives.h"

#include "base/file.h"
#include "base/text.h"
#include "cubin/names.h"
#include "doctor/chips.h"

#include <stdlib.h>

static bool is_nvidia_library(const char *name)
{
    static const char *const libraries[] = {"libcublas",     "libcublasLt",   "libcudnn",      "libcufft",
                                            "libcufftw",     "libcufftMp",    "libcurand",     "libcusolver",
                                            "libcusolverMg", "libcusparse",   "libcusparseLt", "libcutensor",
                                            "libcupti",      "libcheckpoint", "libnvperf",     "libnccl",
                                            "libnvshmem",    "libnvinfer",    "libnvjpeg",     "libcudadebugger"};

    for (size_t i = 0; i < COUNT_OF(libraries); i++)
        if (text_starts_with(name, libraries[i]) && name[strlen(libraries[i])] &&
            strchr("._-", name[strlen(libraries[i])]) && strstr(name, ".so"))
            return true;
    return false;
}

enum chooser chooser_of(const char *path)
{
    if (is_nvidia_library(path_base_name(path)))
        return CHOOSER_NVIDIA;
    if (text_starts_with(path_base_name(path), "libtorch_cuda") ||
        ((strstr(path, "/vllm/") || text_starts_with(path, "vllm/")) && text_ends_with_any_case(path, ".abi3.so")))
        return CHOOSER_FRAMEWORK;
    return CHOOSER_UNKNOWN;
}

bool kernel_is_never_launched(const char *kernel)
{
    return strstr(kernel, "3cub") && span_equal(name_base(kernel), span_of_text("EmptyKernel"));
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
