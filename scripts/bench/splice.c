/*
 * splice TARGET REPLACEMENT [CALLER]: times one splice of all the replacement's functions, and a memcpy of the target.
 * With CALLER, also the relink that the splice saves and, if PEER names its header, cubin_function_patch.
 */
#include "cubinsplice.h"
#include "routes.h"
#include "timing.h"

#include <nvJitLink.h>
#include <string.h>
#include <sys/resource.h>

static cubinsplice_cubin *target;
static cubinsplice_replacement replacement = {.flags = CUBINSPLICE_SEPARATE};
static cubinsplice_output output;
static char *image, *caller;
static size_t image_size, caller_size;

static void splice_once(void)
{
    cubinsplice_error error;

    MUST(cubinsplice_splice(target, &replacement, 1, NULL, &output, &error) == CUBINSPLICE_OK || !puts(error.message));
}

static void copy(void)
{
    memcpy(output.data, image, image_size);
    __asm__ volatile("" ::: "memory");
}

static void relink(void)
{
    char arch[32];
    nvJitLinkHandle link;

    snprintf(arch, sizeof arch, "-arch=sm_%u", cubinsplice_get_info(target).sm);
    MUST(!nvJitLinkCreate(&link, 2, (const char *[]){arch, "-no-cache"}));
    MUST(!nvJitLinkAddData(link, NVJITLINK_INPUT_CUBIN, caller, caller_size, "caller"));
    MUST(!nvJitLinkAddData(link, NVJITLINK_INPUT_CUBIN, replacement.image, replacement.size, "functions"));
    MUST(!nvJitLinkComplete(link) && !nvJitLinkGetLinkedCubin(link, output.data) && !nvJitLinkDestroy(&link));
}

#ifdef PEER
#define CUBIN_FUNCTION_PATCH_IMPLEMENTATION
#include PEER

static CubinFunctionPatchHandle *peer;

static void peer_patch(void)
{
    MUST(!cubin_function_patch_apply_all(peer, replacement.image, replacement.size, output.data, output.capacity,
                                         &output.size, NULL, 0));
}

static void time_peer(void)
{
    const char **names = calloc(replacement.spliced, sizeof *names);
    cubinsplice_function function;
    size_t count = 0, size;

    for (size_t i = 0; cubinsplice_get_function(target, i, &function) == CUBINSPLICE_OK; i++)
        if (!function.is_kernel)
            names[count++] = function.name;
    MUST(!cubin_function_patch_handle_size(names, count, &size));
    MUST(!cubin_function_patch_create(image, image_size, names, count, malloc(size), size, &peer));
    printf("peer %g\n", best_of(peer_patch));
}
#endif

int main(int argc, char **argv)
{
    struct rusage usage;

    MUST(argc >= 3);
    image = read_whole_file(argv[1], &image_size);
    replacement.image = read_whole_file(argv[2], &replacement.size);
    output.capacity = 2 * (image_size + replacement.size);
    output.data = malloc(output.capacity);
    MUST(cubinsplice_open(image, image_size, NULL, &target, NULL) == CUBINSPLICE_OK);
    printf("splice %g\n", best_of(splice_once));
    getrusage(RUSAGE_SELF, &usage);
    printf("peak %ld\nmemcpy %g\n", usage.ru_maxrss * 1024, best_of(copy));
    if (argc > 3) {
        caller = read_whole_file(argv[3], &caller_size);
        printf("relink %g\n", best_of(relink));
#ifdef PEER
        time_peer();
#endif
    }
    return 0;
}
