#include "routes.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static void *driver;
static __typeof__(cuGetProcAddress) *look_up_v1;
static __typeof__(cuGetProcAddress_v2) *look_up_v2;

void requirement_failed(const char *condition, int line)
{
    fprintf(stderr, "client: line %d: not so: %s\n", line, condition);
    _exit(3);
}

char *read_whole_file(const char *path, size_t *size)
{
    FILE *file = fopen(path, "rb");

    REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
    *size = (size_t)ftell(file);
    rewind(file);

    char *bytes = calloc(1, *size + 1);
    REQUIRE(bytes && fread(bytes, 1, *size, file) == *size);
    fclose(file);
    return bytes;
}

#ifdef LINKED
/* The loader binds these, as it does a program's direct calls. */
#define NAMED(function) #function, function
static const struct {
    const char *name;
    void *function;
} bound[] = {{NAMED(cuModuleLoad)},          {NAMED(cuModuleLoadData)},          {NAMED(cuModuleLoadDataEx)},
             {NAMED(cuModuleLoadFatBinary)}, {NAMED(cuLibraryLoadData)},         {NAMED(cuLibraryLoadFromFile)},
             {NAMED(cuModuleGetFunction)},   {NAMED(cuLibraryGetKernel)},        {NAMED(cuLaunchKernel)},
             {NAMED(cuLaunchKernelEx)},      {NAMED(cuLaunchCooperativeKernel)}, {NAMED(cuModuleUnload)},
             {NAMED(cuLibraryUnload)}};
#endif

void *route_find(const char *symbol)
{
    char name[96];
    void *found = NULL;

#ifdef LINKED
    for (size_t i = 0; i < sizeof bound / sizeof *bound; i++)
        if (strcmp(bound[i].name, symbol) == 0)
            return bound[i].function;
#endif
    snprintf(name, sizeof name, "%s", symbol);

    char *streams = strstr(name, "_ptsz"), *version = strstr(name, "_v2");
    if (streams || version)
        *(version ? version : streams) = '\0';
    if (look_up_v2)
        look_up_v2(name, &found, version ? 12000 : 11000, streams ? 2 : 0, NULL);
    else if (look_up_v1)
        look_up_v1(name, &found, version ? 12000 : 11000, streams ? 2 : 0);
    else
        found = dlsym(driver, symbol);
    REQUIRE(found);
    return found;
}

/* As the CUDA runtime does it: a probe with an empty name, and then everything through the look-up's own look-up. */
void route_choose(const char *route)
{
    void *found = &found;

    driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    REQUIRE(driver);
    if (strcmp(route, "look-up-v2") == 0) {
        __typeof__(cuGetProcAddress_v2) *first = dlsym(driver, "cuGetProcAddress_v2");

        REQUIRE(first("", &found, 0, 0, NULL) == CUDA_SUCCESS && !found);
        REQUIRE(first("cuGetProcAddress", (void **)&look_up_v2, 12000, 0, NULL) == CUDA_SUCCESS);
    } else if (strcmp(route, "look-up-v1") == 0) {
        __typeof__(cuGetProcAddress) *first = dlsym(driver, "cuGetProcAddress");

        REQUIRE(first("cuGetProcAddress", (void **)&look_up_v1, 11030, 0) == CUDA_SUCCESS);
    }
    CALL(cuInit)(0);
}
