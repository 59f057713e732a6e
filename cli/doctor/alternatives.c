#include "doctor/alternatives.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "doctor/chips.h"

#include <ctype.h>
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

enum chooser chooser_of(const char *path, bool in_vllm)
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
        (in_vllm && text_ends_with_any_case(path, ".abi3.so")))
        return CHOOSER_FRAMEWORK;
    return CHOOSER_UNKNOWN;
}

/* The length of "sm_90a", "compute90" or "90" at that place, or 0. */
static size_t chip_length(const char *at, unsigned sm)
{
    const char *digits = at + (strncasecmp(at, "sm", strlen("sm")) == 0 ? strlen("sm")
                               : text_starts_with(at, "compute")        ? strlen("compute")
                                                                        : 0);
    char *end;

    digits += *digits == '_';
    if (!is_digit(*digits) || strtoul(digits, &end, 10) != sm)
        return 0;
    return (size_t)(end - at) + ((*end == 'a' || *end == 'f') && !isalpha((unsigned char)end[1]));
}

uint64_t hash_without_chip(const char *path, struct arch built)
{
    const char *dot = strrchr(path_base_name(path), '.'), *end = dot ? dot : path + strlen(path);
    uint64_t hash = 0;

    for (const char *at = path; at < end;) {
        const size_t chip = chip_length(at, built.sm), length = max64(strspn(at, "0123456789"), 1);

        if (!chip && !ispunct((unsigned char)*at))
            hash = hash_more(hash, span_of(at, length));
        at += chip ? chip : length;
    }
    return hash;
}

bool is_named_by_hash(const char *path)
{
    const char *name = path_base_name(path);

    return strspn(name, "0123456789abcdef") == HASH_DIGITS && name[HASH_DIGITS] == '.';
}

bool variable_is_incidental(const char *name)
{
    static const char *const starts[] = {"$", "__unnamed_", "__cudart_", "__nv_reservedSMEM", "__UDT", "__UFT"};
    static const char *const namespaces[] = {"4cuda3std", "4cuda3__", "6thrust", "3cub", "4cute"};

    for (size_t i = 0; i < COUNT_OF(starts); i++)
        if (text_starts_with(name, starts[i]))
            return true;
    for (size_t i = 0; i < COUNT_OF(namespaces); i++)
        if (strstr(name, namespaces[i]))
            return true;
    return false;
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
