/*
 * A program with a kernel `work`, for NVIDIA's driver library: `launches IMAGE [NODES]`, or
 * `saves IMAGE COUNT FILE [NODES]`. With NODES, it launches a graph that is a chain of that many.
 */
#include "routes.h"
#include "timing.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#define KERNEL_BATCH 127
#define GRAPH_BATCH 19
#define BATCHES 1000
#define LONGEST_SECONDS 1.0
#define MARK 1234.5f /* an immediate of the replacement, which each save changes */

static CUfunction work;
static CUgraphExec executable;
static CUdeviceptr memory;
static int count;
static void *parameters[] = {&memory, &memory, &count};

static int compare_doubles(const void *left, const void *right)
{
    const double a = *(const double *)left, b = *(const double *)right;

    return (a > b) - (a < b);
}

static double median(double *values, size_t size)
{
    qsort(values, size, sizeof *values, compare_doubles);
    return values[size / 2];
}

struct launchers {
    __typeof__(cuLaunchKernel) *kernel;
    __typeof__(cuGraphLaunch) *graph;
};

static double launch_with(struct launchers call, int times)
{
    const double start = now();

    for (int i = 0; i < times; i++)
        MUST(!(executable ? call.graph(executable, NULL)
                          : call.kernel(work, 1, 1, 1, 32, 1, 1, 0, NULL, parameters, NULL)));

    const double took = now() - start;
    MUST(!CALL(cuCtxSynchronize)());
    return took;
}

static double launch(int times)
{
    return launch_with((struct launchers){CALL(cuLaunchKernel), CALL(cuGraphLaunch)}, times);
}

/*
 * Batches go in turn through the shim and past it, and are short enough not to fill the driver's queue. It is a ratio
 * of sums, since timed launches are rare and dear. The first launch loads the code, and makes a graph's twin.
 */
static void launches(int batch)
{
    void *(*unhooked)(void *, const char *) = dlvsym(dlopen("libc.so.6", RTLD_NOW), "dlsym", "GLIBC_2.34");
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    const struct launchers past = {unhooked(driver, "cuLaunchKernel"), unhooked(driver, "cuGraphLaunch")};
    const struct launchers through = {CALL(cuLaunchKernel), CALL(cuGraphLaunch)};
    double with = 0, without = 0;

    launch(1);
    for (unsigned i = 0; i < 2 * BATCHES && with < LONGEST_SECONDS; i++) {
        /* The parity keeps out of step with the driver's own periodic work. */
        if (__builtin_parity(i))
            with += launch_with(through, batch);
        else
            without += launch_with(past, batch);
    }
    printf("ratio %g\n", with / without);
}

static void make_graph(const char *nodes)
{
    const CUDA_KERNEL_NODE_PARAMS_v2 node = {NULL, 1, 1, 1, 32, 1, 1, 0, parameters, .kern = (CUkernel)work};
    CUgraph graph;
    CUgraphNode last = NULL;

    MUST(!CALL(cuGraphCreate)(&graph, 0));
    for (size_t i = 0; i < strtoul(nodes, NULL, 10); i++)
        MUST(!CALL(cuGraphAddKernelNode_v2)(&last, graph, &(CUgraphNode){last}, i > 0, &node));
    MUST(!CALL(cuGraphInstantiateWithFlags)(&executable, graph, 0) && !CALL(cuGraphDestroy)(graph));
}

static double resident_mb(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");

    MUST(file && fgets(line, sizeof line, file) && !fclose(file));
    return strtod(strchr(line, ' '), NULL) * getpagesize() / 1e6;
}

/* A line that is being written does not count yet. */
static off_t log_size(off_t otherwise)
{
    const int fd = open("log", O_RDONLY);
    const off_t size = lseek(fd, 0, SEEK_END);
    char last = '\0';
    const bool whole = size > 0 && pread(fd, &last, 1, size - 1) == 1 && last == '\n';

    if (fd >= 0)
        close(fd);
    return whole ? size : otherwise;
}

static double save(const char *image, size_t size)
{
    const int fd = open("draft", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const off_t before = log_size(0);

    MUST(write(fd, image, size) == (ssize_t)size && !close(fd) && !rename("draft", "patches/edit.cubin"));

    const double start = now();
    while (log_size(before) == before)
        usleep(500);

    const double until_swapped = now() - start;
    return until_swapped + launch(1);
}

static void keep_saving(size_t saves, const char *path)
{
    double *took = calloc(saves, sizeof *took);
    size_t size;
    char *image = read_whole_file(path, &size), *mark = memmem(image, size, &(float){MARK}, sizeof(float));
    double settled = 0;

    MUST(took && mark);
    launch(1);

    const double first = resident_mb();
    for (size_t i = 0; i < saves; i++) {
        memcpy(mark, &(float){MARK + (float)i}, sizeof(float));
        took[i] = save(image, size);
        settled = i == saves / 10 ? resident_mb() : settled;
    }
    usleep(100000);
    printf("save %g\neach %g\ngrowth %g\n", median(took, saves), (resident_mb() - first) / (double)saves,
           resident_mb() - settled);
    free(took);
}

int main(int argc, char **argv)
{
    CUcontext context;
    CUlibrary library;

    MUST(argc >= 3);
    route_choose("dlsym");
    MUST(!CALL(cuDevicePrimaryCtxRetain)(&context, 0) && !CALL(cuCtxSetCurrent)(context) &&
         !CALL(cuMemAlloc_v2)(&memory, 4096));
    /* As the runtime does. */
    MUST(!CALL(cuLibraryLoadData)(&library, read_whole_file(argv[2], &(size_t){0}), NULL, NULL, 0,
                                  &(CUlibraryOption){CU_LIBRARY_BINARY_IS_PRESERVED}, (void *[]){(void *)1}, 1) &&
         !CALL(cuLibraryGetKernel)((CUkernel *)&work, library, "work"));
    if (argc == 4 || argc == 6)
        make_graph(argv[argc - 1]);
    if (strcmp(argv[1], "launches") == 0)
        launches(executable ? GRAPH_BATCH : KERNEL_BATCH);
    else if (argc >= 5)
        keep_saving(strtoul(argv[3], NULL, 10), argv[4]);
    return 0;
}
