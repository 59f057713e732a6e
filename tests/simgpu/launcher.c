/* Starts a command on NVIDIA's driver library and the simulated GPU. */
#include "settings.h"

#include <errno.h>
#include <getopt.h>
#include <libgen.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define USAGE "usage: simgpu --sm 90|100|120|121 [--log DIR] [--no-execute] -- COMMAND [ARGUMENT...]"

enum { EXIT_USAGE = 2, EXIT_NOT_READY = 125, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 }; /* as env(1) has them */

struct options {
    const char *sm, *log;
    bool executes;
    char **command;
};

__attribute__((format(printf, 2, 3), noreturn)) static void fail(int status, const char *format, ...)
{
    va_list more;

    va_start(more, format);
    fputs("simgpu: ", stderr);
    vfprintf(stderr, format, more);
    fputs("\n", stderr);
    va_end(more);
    exit(status);
}

static char *join(const char *first, const char *between, const char *last)
{
    char *joined;

    if (asprintf(&joined, "%s%s%s", first, between, last) < 0)
        fail(EXIT_NOT_READY, "out of memory");
    return joined;
}

static bool is_listed(const char *list, const char *item)
{
    const size_t length = strlen(item);

    for (const char *at = list; *at; at += strspn(at, ": ")) {
        const size_t span = strcspn(at, ": ");

        if (span == length && !strncmp(at, item, length))
            return true;
        at += span;
    }
    return false;
}

static struct options read_options(int argc, char **argv)
{
    static const struct option known[] = {
        {"sm", required_argument, NULL, 's'},
        {"log", required_argument, NULL, 'l'},
        {"no-execute", no_argument, NULL, 'n'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct options options = {.executes = true};

    for (int option; (option = getopt_long(argc, argv, "+", known, NULL)) != -1;) {
        if (option == 's')
            options.sm = optarg;
        else if (option == 'l')
            options.log = optarg;
        else if (option == 'n')
            options.executes = false;
        else if (option == 'h')
            exit(puts(USAGE) < 0);
        else
            fail(EXIT_USAGE, USAGE);
    }
    if (!options.sm || optind == argc)
        fail(EXIT_USAGE, "%s is missing\n" USAGE, options.sm ? "the command" : "--sm");
    if (!is_listed("90 100 120 121", options.sm))
        fail(EXIT_USAGE, "--sm %s is not simulated; give 90, 100, 120 or 121", options.sm);
    options.command = argv + optind;
    return options;
}

/* The checkout's .tools: the nearest above this program, or that of the checkout which built it. */
static const char *find_tools(const char *here)
{
    char *above = join(here, "", "");
    char *tools = NULL;

    for (char *slash; !tools && (slash = strrchr(above, '/'));) {
        *slash = '\0';
        tools = join(above, "/", ".tools");
        if (access(tools, F_OK)) {
            free(tools);
            tools = NULL;
        }
    }
    free(above);
#ifdef BUILT_WITH_TOOLS
    return tools ? tools : BUILT_WITH_TOOLS;
#else
    return tools ? tools : ".tools";
#endif
}

static bool holds(const char *directory, const char *name, int mode)
{
    char *path = join(directory, "/", name);
    const bool found = !access(path, mode);

    free(path);
    return found;
}

/* Takes over `value`. */
static void set(const char *variable, char *value)
{
    if (!value || setenv(variable, value, 1))
        fail(EXIT_NOT_READY, "cannot set %s: %s", variable, strerror(errno));
    free(value);
}

/* The driver goes first, so that it wins over a machine's own. */
static void use_driver(const char *tools)
{
    const char *named = getenv("SIMGPU_DRIVER"), *before = getenv("LD_LIBRARY_PATH");
    char *given = named && *named ? join(named, "", "") : join(tools, "/", "driver/cuda-compat");
    char *directory = realpath(given, NULL);

    if (!directory || !holds(directory, "libcuda.so.1", R_OK))
        fail(EXIT_NOT_READY,
             "there is no libcuda.so.1 in %s; run `scripts/setup.sh test`, or name its directory in SIMGPU_DRIVER",
             given);
    set("LD_LIBRARY_PATH", before && *before ? join(directory, ":", before) : join(directory, "", ""));
    free(directory);
    free(given);
}

/* The library goes last: it passes calls to the kernel, so a preload behind it would not see them. */
static void use_library(const char *here)
{
    const char *before = getenv("LD_PRELOAD");
    char *library = join(here, "/", "libsimgpu.so");

    if (access(library, R_OK))
        fail(EXIT_NOT_READY, "%s is missing; run `make simgpu`", library);
    if (strpbrk(library, ": "))
        fail(EXIT_NOT_READY, "LD_PRELOAD cannot name %s, whose path has a space or a colon", library);
    if (!before || !is_listed(before, library))
        set("LD_PRELOAD", before && *before ? join(before, ":", library) : join(library, "", ""));
    free(library);
}

static void use_disassembler(const char *tools)
{
    const char *path = getenv("PATH");
    char *places = join(tools, "/cuda/bin:", path ? path : ""), *rest = places, *place;

    while ((place = strsep(&rest, ":")) && !holds(place, "nvdisasm", X_OK))
        continue;
    if (!place)
        fail(EXIT_NOT_READY,
             "nvdisasm is neither in %s/cuda/bin nor on PATH; run `scripts/setup.sh test`, or give --no-execute",
             tools);

    char *found = join(place, "/", "nvdisasm");
    set(DISASSEMBLER_VARIABLE, realpath(found, NULL));
    free(found);
    free(places);
}

/* By its full path, since the command may change its directory. */
static void use_log(const char *directory)
{
    char *path = join(directory, "", "/");

    for (char *slash = path; (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(path, ACCESSPERMS) && errno != EEXIST)
            fail(EXIT_NOT_READY, "cannot make the log's directory %s: %s", path, strerror(errno));
        *slash = '/';
    }
    if (!*directory || access(path, W_OK))
        fail(EXIT_NOT_READY, "cannot write the log in '%s': %s", directory, strerror(*directory ? errno : ENOENT));
    set(LOG_VARIABLE, realpath(path, NULL));
    free(path);
}

int main(int argc, char **argv)
{
    const struct options options = read_options(argc, argv);
    char *self = realpath("/proc/self/exe", NULL);

    if (!self)
        fail(EXIT_NOT_READY, "cannot find this program's own file: %s", strerror(errno));

    const char *here = dirname(self), *tools = find_tools(here);
    use_driver(tools);
    use_library(here);
    set(SM_VARIABLE, strdup(options.sm));
    unsetenv(DISASSEMBLER_VARIABLE);
    if (options.executes)
        use_disassembler(tools);
    if (!getenv(CACHE_VARIABLE))
        set(CACHE_VARIABLE, join(here, "/", "disassembly"));
    if (options.log)
        use_log(options.log);
    execvp(options.command[0], options.command);
    fail(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN, "cannot run %s: %s", options.command[0], strerror(errno));
}
