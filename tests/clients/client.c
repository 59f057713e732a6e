/*
 * A CUDA program that a test steers. Each line of stdin is a command and `key=value` words; each answer is a line of
 * JSON with the driver's result and any new handle. Handles are written as numbers.
 */
#include "routes.h"

#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static char line[8192];
static char extra[256];  /* more of the answer */
static void *made;       /* the handle that a command made */
static void *kept[4096]; /* images, for leak checkers to find */
static size_t kept_count;

static const char *text(const char *key, const char *fallback)
{
    static char values[4][4096];
    static unsigned turn;
    char pattern[64], *value = values[turn++ % 4];

    snprintf(pattern, sizeof pattern, " %s=", key);

    const char *found = strstr(line, pattern);
    return found && sscanf(found + strlen(pattern), "%4095s", value) == 1 ? value : fallback;
}

static unsigned number(const char *key, unsigned fallback)
{
    return text(key, NULL) ? (unsigned)strtoul(text(key, ""), NULL, 0) : fallback;
}

static void *handle(const char *key)
{
    return (void *)strtoull(text(key, "0"), NULL, 10);
}

static CUresult call_load(const char *call, const void *source, void **values)
{
    CUjit_option options[] = {CU_JIT_INFO_LOG_BUFFER, CU_JIT_INFO_LOG_BUFFER_SIZE_BYTES, CU_JIT_MAX_REGISTERS};
    CUlibraryOption preserve = CU_LIBRARY_BINARY_IS_PRESERVED;
    const unsigned count = values[2] ? 3 : 2;
    void *function = route_find(call), *yes = (void *)1;

    if (strstr(call, "Library"))
        return ((__typeof__(cuLibraryLoadData) *)function)((CUlibrary *)&made, source, options, values, count,
                                                           &preserve, &yes, number("preserve", 0));
    if (strstr(call, "DataEx"))
        return ((__typeof__(cuModuleLoadDataEx) *)function)((CUmodule *)&made, source, count, options, values);
    return ((__typeof__(cuModuleLoadData) *)function)((CUmodule *)&made, source);
}

static CUresult load(void)
{
    char call[64], log[200] = "";
    void *values[] = {log, (void *)sizeof log, (void *)(uintptr_t)number("registers", 0)};
    size_t size = 0;

    snprintf(call, sizeof call, "%s", text("call", "cuModuleLoadData"));

    const bool from_file = strcmp(call, "cuModuleLoad") == 0 || strstr(call, "FromFile");
    char *image = from_file ? strdup(text("path", "")) : read_whole_file(text("path", ""), &size);
    const void *source = kept[kept_count++] = image;
    if (number("wrapper", 0)) {
        const uint64_t wrapper[] = {0x466243b1 | (uint64_t)number("wrapper", 0) << 32, (uint64_t)image,
                                    number("wrapper", 0) == 2 ? (uint64_t)kept : 0};

        source = kept[kept_count++] = memcpy(malloc(sizeof wrapper), wrapper, sizeof wrapper);
    }

    const CUresult result = call_load(call, source, values);
    /* A library's image is the caller's again, unless it promised otherwise. */
    if (number("scribble", 0))
        memset(image, 0xee, size);
    snprintf(extra, sizeof extra, ", \"pointer\": %" PRIuPTR ", \"log\": \"%s\", \"log_size\": %zu", (uintptr_t)source,
             log, (size_t)values[1]);
    return result;
}

static CUresult launch(void)
{
    const char *call = text("call", "cuLaunchKernel");
    void *function = route_find(call), *kernel = handle("function");
    const bool configured = strstr(call, "Ex"), cooperative = strstr(call, "Cooperative");
    const unsigned count = number("count", 1), shapes = number("shapes", 1), grid = number("grid", 1);
    CUlaunchAttribute attribute = {.id = (CUlaunchAttributeID)number("attribute", 0), .value.cooperative = 1};
    CUlaunchConfig c = {
        grid, 1, 1, number("block", 128), 1, 1, number("shared", 0), handle("stream"), &attribute, attribute.id != 0};
    const unsigned rare_every = number("rare_every", 0);
    double us[2];
    void *given[] = {us}, **parameters = text("us", NULL) ? given : NULL;
    CUresult result = CUDA_SUCCESS;

    for (unsigned i = 0; i < count && result == CUDA_SUCCESS; i++) {
        const char *times = text(rare_every && i % rare_every == 0 ? "rare_us" : "us", "0,0");
        char *second;

        us[0] = strtod(times, &second);
        us[1] = strtod(second + 1, NULL);
        c.gridDimX = grid + 3 * (i % shapes);
        if (configured)
            result = ((__typeof__(cuLaunchKernelEx) *)function)(&c, kernel, parameters, NULL);
        else if (cooperative)
            result = ((__typeof__(cuLaunchCooperativeKernel) *)function)(kernel, c.gridDimX, 1, 1, c.blockDimX, 1, 1,
                                                                         c.sharedMemBytes, c.hStream, parameters);
        else
            result = ((__typeof__(cuLaunchKernel) *)function)(kernel, c.gridDimX, 1, 1, c.blockDimX, 1, 1,
                                                              c.sharedMemBytes, c.hStream, parameters, NULL);
    }
    return result;
}

static CUresult set_variable(void)
{
    const int value = (int)number("value", 0);
    size_t size;
    const CUresult result =
        handle("library") ? CALL(cuLibraryGetGlobal)((CUdeviceptr *)&made, &size, handle("library"), text("name", ""))
                          : CALL(cuModuleGetGlobal_v2)((CUdeviceptr *)&made, &size, handle("module"), text("name", ""));

    if (result == CUDA_SUCCESS)
        memcpy(made, &value, sizeof value);
    return result;
}

static CUresult ask_occupancy(void)
{
    CUfunction function = handle("function");
    int a, b;

    switch (number("how", 0)) {
    case 0:
        return CALL(cuOccupancyMaxActiveBlocksPerMultiprocessor)(&a, function, 128, 0);
    case 1:
        return CALL(cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags)(&a, function, 128, 0, 0);
    case 2:
        return CALL(cuOccupancyMaxPotentialBlockSize)(&a, &b, function, NULL, 0, 0);
    case 3:
        return CALL(cuOccupancyMaxPotentialBlockSizeWithFlags)(&a, &b, function, NULL, 0, 0, 0);
    default:
        return CALL(cuOccupancyMaxActiveClusters)(&a, function, &(CUlaunchConfig){.blockDimX = 128});
    }
}

static CUresult count_threads(void)
{
    DIR *tasks = opendir("/proc/self/task");

    for (const struct dirent *task; tasks && (task = readdir(tasks));)
        made = (char *)made + (task->d_name[0] != '.');
    REQUIRE(tasks && closedir(tasks) == 0);
    return CUDA_SUCCESS;
}

static pthread_t ending_thread;
static const char *ending_call;

static void *end_context(void *context)
{
    REQUIRE((strstr(ending_call, "Primary") ? ((__typeof__(cuDevicePrimaryCtxReset_v2) *)route_find(ending_call))(0)
                                            : CALL(cuCtxDestroy_v2)(context)) == CUDA_SUCCESS);
    return NULL;
}

static CUresult end_meanwhile(void)
{
    ending_call = strdup(text("call", ""));
    return (CUresult)pthread_create(&ending_thread, NULL, end_context, handle("context"));
}

static CUresult obey(const char *command)
{
    CUgraph graph;

#define ON(name, ...)               \
    if (strcmp(command, name) == 0) \
    return __VA_ARGS__
    ON("load", load());
    ON("launch", launch());
    ON("set_variable", set_variable());
    ON("occupancy", ask_occupancy());
    ON("end_meanwhile", end_meanwhile());
    ON("join", (CUresult)pthread_join(ending_thread, NULL));
    ON("_exit", (_exit((int)number("status", 0)), CUDA_SUCCESS));
    ON("threads", count_threads());
    ON("unload", handle("library") ? CALL(cuLibraryUnload)(handle("library")) : CALL(cuModuleUnload)(handle("module")));
    ON("get_function", CALL(cuModuleGetFunction)((CUfunction *)&made, handle("module"), text("name", "")));
    ON("get_kernel", CALL(cuLibraryGetKernel)((CUkernel *)&made, handle("library"), text("name", "")));
    ON("get_module", CALL(cuLibraryGetModule)((CUmodule *)&made, handle("library")));
    ON("kernel_function", CALL(cuKernelGetFunction)((CUfunction *)&made, handle("kernel")));
    ON("first_function", CALL(cuModuleEnumerateFunctions)((CUfunction *)&made, 1, handle("module")));
    ON("first_kernel", CALL(cuLibraryEnumerateKernels)((CUkernel *)&made, 1, handle("library")));
    ON("function_attribute",
       CALL(cuFuncSetAttribute)(handle("function"), number("attribute", 0), (int)number("value", 0)));
    ON("kernel_attribute",
       CALL(cuKernelSetAttribute)(number("attribute", 0), (int)number("value", 0), handle("kernel"), 0));
    ON("function_cache", CALL(cuFuncSetCacheConfig)(handle("function"), number("value", 0)));
    ON("function_banks", CALL(cuFuncSetSharedMemConfig)(handle("function"), number("value", 0)));
    ON("kernel_cache", CALL(cuKernelSetCacheConfig)(handle("kernel"), number("value", 0), 0));
    ON("new_context", CALL(cuCtxCreate_v2)((CUcontext *)&made, 0, (CUdevice)number("device", 0)));
    ON("use_context", CALL(cuCtxSetCurrent)(handle("context")));
    ON("detach_context", ((__typeof__(cuCtxDestroy_v2) *)route_find("cuCtxDetach"))(handle("context")));
    ON("destroy_green", CALL(cuGreenCtxDestroy)(handle("context")));
    ON("destroy_context", CALL(cuCtxDestroy_v2)(handle("context")));
    ON("retain_primary", CALL(cuDevicePrimaryCtxRetain)((CUcontext *)&made, 0));
    ON("release_primary", CALL(cuDevicePrimaryCtxRelease_v2)(0));
    ON("reset_primary", CALL(cuDevicePrimaryCtxReset_v2)(0));
    ON("new_stream", CALL(cuStreamCreate)((CUstream *)&made, 0));
    ON("destroy_stream", CALL(cuStreamDestroy_v2)(handle("stream")));
    ON("begin_capture", CALL(cuStreamBeginCapture_v2)(handle("stream"), CU_STREAM_CAPTURE_MODE_GLOBAL));
    ON("end_capture", CALL(cuStreamEndCapture)(handle("stream"), &graph));
    requirement_failed(command, __LINE__);
}

int main(int argc, char **argv)
{
    char command[64];

    REQUIRE(argc == 2);
    route_choose(argv[1]);
    while (fgets(line, sizeof line, stdin) && sscanf(line, "%63s", command) == 1) {
        made = NULL;
        extra[0] = '\0';
        errno = EDOM;

        const CUresult result = obey(command);
        printf("{\"result\": %d, \"errno_kept\": %d, \"handle\": %" PRIuPTR "%s}\n", (int)result, errno == EDOM,
               (uintptr_t)made, extra);
        fflush(stdout);
    }
    return 0;
}
