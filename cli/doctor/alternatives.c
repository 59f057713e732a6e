#include "doctor/alternatives.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "doctor/chips.h"

#include <ctype.h>
#include <stdlib.h>

/* A name that ends in `_` starts those of a family. Others may be followed by the hash that a wheel adds after a `-`.
 */
static bool is_named_after(const char *path, const char *const *libraries)
{
    const char *name = path_base_name(path);

    for (; *libraries; libraries++)
        if (text_starts_with(name, *libraries) && strstr(name, ".so") &&
            (text_ends_with_any_case(*libraries, "_") || strspn(name + strlen(*libraries), ".-")))
            return true;
    return false;
}

/* Its name is one that anyone might choose. */
static bool is_cupti_checkpoint(const char *path, struct span bytes)
{
    return text_starts_with(path_base_name(path), "libcheckpoint.so") &&
           memmem(bytes.data, bytes.size, "cuptiCheckpoint", strlen("cuptiCheckpoint"));
}

enum chooser chooser_of(const char *path, struct span bytes, bool in_vllm)
{
    static const char *const profilers[] = {"libcupti", "libnvperf_", "libcudadebugger", NULL};
    static const char *const libraries[] = {"libcublas",         "libcublasLt",    "libcudnn",
                                            "libcudnn_adv",      "libcudnn_cnn",   "libcudnn_ops",
                                            "libcudnn_ext",      "libcudnn_graph", "libcudnn_heuristic",
                                            "libcudnn_adv_",     "libcudnn_cnn_",  "libcudnn_ops_",
                                            "libcudnn_engines_", "libcufft",       "libcufftMp",
                                            "libcurand",         "libcusolver",    "libcusolverMg",
                                            "libcusparse",       "libcusparseLt",  "libcutensor",
                                            "libnccl",           "libnvshmem_",    "libnvinfer",
                                            "libnvinfer_",       "libnvjpeg",      NULL};

    if (is_named_after(path, profilers) || is_cupti_checkpoint(path, bytes))
        return CHOOSER_PROFILER;
    if (is_named_after(path, libraries))
        return CHOOSER_NVIDIA;
    if (text_starts_with(path_base_name(path), "libtorch_cuda") ||
        (in_vllm && text_ends_with_any_case(path, ".abi3.so")))
        return CHOOSER_FRAMEWORK;
    return CHOOSER_UNKNOWN;
}

/* As in `gemm_sm90` and `GemmSm90`, but not in `trsm_96`. */
static bool starts_word(const char *text, const char *at)
{
    return at == text || !isalpha((unsigned char)at[-1]) ||
           (isupper((unsigned char)at[0]) && islower((unsigned char)at[-1]));
}

/* Such as "sm_90a" or "compute90", or a mere "90". */
struct chip_word {
    size_t length; /* 0 if there is none at that place */
    unsigned long sm;
    bool is_bare;
};

static struct chip_word chip_word_at(const char *path, const char *at)
{
    const size_t prefix = !starts_word(path, at)                     ? 0
                          : strncasecmp(at, "sm", strlen("sm")) == 0 ? strlen("sm")
                          : text_starts_with(at, "compute")          ? strlen("compute")
                                                                     : 0;
    const char *digits = at + prefix + (prefix && at[prefix] == '_');
    char *end;

    if (!is_digit(*digits))
        return (struct chip_word){0};

    const unsigned long sm = strtoul(digits, &end, 10);
    const bool has_suffix = (*end == 'a' || *end == 'f') && !isalpha((unsigned char)end[1]);
    return (struct chip_word){(size_t)(end - at) + has_suffix, sm, !prefix};
}

static bool spells_out_chip(const char *path, unsigned sm)
{
    for (const char *at = path; *at; at++) {
        const struct chip_word word = chip_word_at(path, at);

        if (word.length && !word.is_bare && word.sm == sm)
            return true;
    }
    return false;
}

uint64_t hash_without_chip(const char *path, struct arch built)
{
    const char *dot = strrchr(path_base_name(path), '.'), *end = dot ? dot : path + strlen(path);
    /* In hdim80.sm_80.cubin the first number is a size. */
    const bool number_is_chip = !spells_out_chip(path, built.sm);
    uint64_t hash = 0;

    for (const char *at = path; at < end;) {
        const struct chip_word word = chip_word_at(path, at);
        const bool is_chip = word.length && (!word.is_bare || (number_is_chip && word.sm == built.sm));
        const size_t length = max64(word.length, 1);

        if (!is_chip && !ispunct((unsigned char)*at))
            hash = hash_more(hash, span_of(at, length));
        at += length;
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

        if (starts_word(kernel, at) && strspn(digits, "0123456789") >= length && digits[length] != '0' &&
            sm_family((unsigned)strtoul(memcpy(number, digits, length), NULL, 10)) == sm_family(built.sm))
            return true;
    }
    return false;
}
