#include "host/symbols.h"

#include <dlfcn.h>
#include <errno.h>
#include <stddef.h>

#define DRIVER_NAME "libcuda.so.1"

void *plain_dlsym(void *handle, const char *name)
{
    static dlsym_function *_Atomic glibc_dlsym;

    if (!glibc_dlsym)
        glibc_dlsym = dlvsym(dlopen("libc.so.6", RTLD_LAZY | RTLD_NOLOAD), "dlsym", FIRST_DLSYM_VERSION);

    /* Not a tail call: RTLD_NEXT is to count from this library. */
    void *volatile found = glibc_dlsym(handle, name);
    return found;
}

void *driver_export(const char *name)
{
    /* The reference is kept, since we keep pointers into it. */
    static void *_Atomic driver;

    if (!driver)
        driver = dlopen(DRIVER_NAME, RTLD_LAZY | RTLD_NOLOAD);

    void *found = driver ? plain_dlsym(driver, name) : NULL;
    if (!found)
        dlerror();
    return found;
}

void *next_definition(const char *name)
{
    const int saved = errno;
    void *found = plain_dlsym(RTLD_NEXT, name);

    /* RTLD_NEXT does not see a driver that was loaded with RTLD_LOCAL. */
    if (!found)
        found = driver_export(name);
    errno = saved;
    return found;
}
