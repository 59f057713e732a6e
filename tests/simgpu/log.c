/* launches.jsonl, and the files of code and constants that its lines name. */
#include "settings.h"
#include "simgpu.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <sys/stat.h>
#include <unistd.h>

enum { LINE_SIZE = 2048, RESERVED_SHARED = 1024 };

/* An existing file is left alone where `flags` has O_EXCL. One write keeps the lines of several processes apart. */
static void write_file(const char *name, int flags, const void *bytes, size_t size)
{
    char path[PATH_MAX];

    snprintf(path, sizeof path, "%s/%s", getenv(LOG_VARIABLE), name);

    const int fd = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | flags, DEFFILEMODE);
    if (fd < 0 ? errno != EEXIST : write(fd, bytes, size) != (ssize_t)size || close(fd))
        stop("cannot write %s: %s", path, strerror(errno));
}

/* Gives the bytes' hash, which names their file. */
static u64 keep(const void *bytes, size_t size)
{
    const u64 hash = hash_of(bytes, size);
    char name[2 * sizeof hash + 1];

    snprintf(name, sizeof name, "%016lx", hash);
    write_file(name, O_EXCL, bytes, size);
    return hash;
}

/* The driver adds its reserved shared memory to every kernel that a program loads, and not to its own. */
static bool is_the_drivers(const struct launch *launch)
{
    return launch->shared < RESERVED_SHARED;
}

static void print_banks(FILE *line, const struct launch *launch)
{
    const char *wanted = getenv("SIMGPU_BANKS");

    fputs(", \"banks\": {", line);
    for (int bank = 0, listed = 0; wanted && bank < BANKS; bank++)
        if (strchr(wanted, '0' + bank) && launch->banks[bank].bytes)
            fprintf(line, "%s\"%d\": \"%016lx\"", listed++ ? ", " : "", bank,
                    keep(launch->banks[bank].bytes, launch->banks[bank].size));
    fputs("}", line);
}

void log_launch(const struct launch *launch, const u32 *qmd)
{
    if (!getenv(LOG_VARIABLE))
        return;

    const size_t size = code_size(launch->kernel);
    const u32 *grid = launch->grid, *block = launch->block;
    char text[LINE_SIZE];
    FILE *line = fmemopen(text, sizeof text, "w");

    if (!line)
        stop("out of memory");
    fprintf(line, "{\"code\": \"%016lx\", \"size\": %zu, ", keep(gpu_address(launch->kernel), size), size);
    fprintf(line, "\"grid\": [%u, %u, %u], \"block\": [%u, %u, %u], ", grid[0], grid[1], grid[2], block[0], block[1],
            block[2]);
    fprintf(line, "\"registers\": %u, \"barriers\": %u, \"shared\": %u, \"stack\": %u, \"driver\": %s",
            launch->registers, launch->barriers, launch->shared, launch->stack,
            is_the_drivers(launch) ? "true" : "false");
    print_banks(line, launch);
    if (getenv("SIMGPU_QMD")) {
        fputs(", \"qmd\": \"", line);
        for (int i = 0; i < DESCRIPTOR_WORDS; i++)
            fprintf(line, "%08x", qmd[i]);
        fputs("\"", line);
    }
    fputs("}\n", line);
    fclose(line);
    write_file("launches.jsonl", O_APPEND, text, strlen(text));
}
