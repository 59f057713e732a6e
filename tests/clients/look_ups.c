/* Checks that dlsym keeps its meaning under the shim. The first argument picks a check. */
#include "routes.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static void *driver;

static const char *owner_of(const void *address)
{
    Dl_info info;

    return address && dladdr(address, &info) ? strrchr(info.dli_fname, '/') + 1 : "nobody";
}

static void *look_up_often(void *expected)
{
    for (int i = 0; i < 1000; i++)
        REQUIRE(dlsym(driver, "cuModuleLoadData") == expected);
    return NULL;
}

static void repeated(void)
{
    pthread_t threads[8];
    void *first = dlsym(driver, "cuModuleLoadData");

    REQUIRE(strcmp(owner_of(first), "libcubinshim.so") == 0);
    for (size_t i = 0; i < 8; i++)
        pthread_create(&threads[i], NULL, look_up_often, first);
    for (size_t i = 0; i < 8; i++)
        pthread_join(threads[i], NULL);
}

/* Prints who answers, and whether dlerror() agrees, for each name after the first two arguments. */
static void print_owners(void *handle, char **names)
{
    for (; *names; names++) {
        dlerror();

        const void *found = dlsym(handle, *names);
        const char *error = dlerror();
        printf("%s %s %s\n", *names, owner_of(found),
               !error                  ? "no-error"
               : strstr(error, *names) ? "error"
                                       : "wrong-error");
    }
}

/* Prints the symbol behind each (name, version, flags), without the address, so that two runs can be compared. */
static void sweep(char **names)
{
    __typeof__(cuGetProcAddress_v2) *look_up = dlsym(driver, "cuGetProcAddress_v2");

    for (; *names; names++)
        for (int version = 0; version <= 14000; version += 10)
            for (unsigned flags = 0; flags <= 2; flags++) {
                CUdriverProcAddressQueryResult status = 9;
                void *found = NULL;
                Dl_info info = {0};
                const CUresult result = look_up(*names, &found, version, flags, &status);

                if (found)
                    dladdr(found, &info);
                printf("%s %d %u %d %d %s %s\n", *names, version, flags, (int)result, (int)status,
                       info.dli_sname ? info.dli_sname : "-", owner_of(found));
            }
}

int main(int argc, char **argv)
{
    REQUIRE(argc >= 3);
    driver = strcmp(argv[2], "-") == 0 ? NULL : dlopen(argv[2], RTLD_NOW | RTLD_LOCAL);
    if (strcmp(argv[1], "repeated") == 0)
        repeated();
    else if (strcmp(argv[1], "sweep") == 0)
        sweep(argv + 3);
    else if (strcmp(argv[1], "plugin") == 0)
        printf("%d %d\n", ((int (*)(void))dlsym(driver, "plugin_finds_itself"))(), getppid() > 0);
    else
        print_owners(strcmp(argv[1], "handle") == 0   ? driver
                     : strcmp(argv[1], "next") == 0   ? RTLD_NEXT
                     : strcmp(argv[1], "global") == 0 ? dlopen(NULL, RTLD_NOW)
                                                      : RTLD_DEFAULT,
                     argv + 3);
    return 0;
}
