/* A program with a kernel `work`, for NVIDIA's driver library: `launches IMAGE`, or `saves IMAGE COUNT FILE`. */
#include "routes.h"
#include "timing.h"

#include <fcntl.h>
#include <stdint.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BATCH 256
#define BATCHES 400
#define MARK 1234.5f /* an immediate of the replacement, which each save changes */

static CUfunction work;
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

static double launch(int times)
{
    __typeof__(cuLaunchKernel) *call = CALL(cuLaunchKernel);
    const double start = now();

    for (int i = 0; i < times; i++)
        MUST(!call(work, 1, 1, 1, 32, 1, 1, 0, NULL, parameters, NULL));

    const double took = now() - start;
    MUST(!CALL(cuCtxSynchronize)());
    return took;
}

/* A batch is short enough not to fill the driver's queue, and long enough to hold its share of timed launches. */
static void launches(void)
{
    double took[BATCHES];

    for (size_t i = 0; i < BATCHES; i++)
        took[i] = launch(BATCH) / BATCH;
    printf("launch %g\n", median(took, BATCHES));
}

static double resident_mb(void)
{
    char line[128] = "";
    FILE *file = fopen("/proc/self/statm", "re");

    MUST(file && fgets(line, sizeof line, file) && !fclose(file));
    return strtod(strchr(line, ' '), NULL) * getpagesize() / 1e6;
}

static off_t log_size(void)
{
    struct stat status;

    return stat("log", &status) == 0 ? status.st_size : 0;
}

static double save(const char *image, size_t size)
{
    const int fd = open("draft", O_WRONLY | O_CREAT | O_TRUNC, 0600);
    const off_t before = log_size();

    MUST(write(fd, image, size) == (ssize_t)size && !close(fd) && !rename("draft", "patches/edit.cubin"));

    const double start = now();
    while (log_size() == before)
        usleep(500);
    launch(1);
    return now() - start;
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
    if (strcmp(argv[1], "launches") == 0)
        launches();
    else if (argc == 5)
        keep_saving(strtoul(argv[3], NULL, 10), argv[4]);
    return 0;
}
