/* Answers dlsym with our wrappers. */
#include "hooks/wrappers.h"
#include "host/symbols.h"

#include <dlfcn.h>
#include <errno.h>

/* The sanitizers call dlsym while they start, before their shadow memory and their own strcmp exist. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))

dlsym_function *dlsym_next; /* dlsym.S reads it */
dlsym_function *dlsym_route(void *handle, const char *name);

BEFORE_SANITIZERS static dlsym_function *find_next_dlsym(void)
{
    dlsym_function *next = __atomic_load_n(&dlsym_next, __ATOMIC_RELAXED);
    Dl_info versioned_in, glibc;

    if (next)
        return next;
    next = dlvsym(RTLD_NEXT, "dlsym", FIRST_DLSYM_VERSION);
    /* That passes over a later preload whose dlsym has no version, but glibc's own finds it. */
    if (dladdr(next, &versioned_in) && dladdr(dladdr, &glibc) && versioned_in.dli_fbase == glibc.dli_fbase)
        next = next(RTLD_NEXT, "dlsym");
    __atomic_store_n(&dlsym_next, next, __ATOMIC_RELAXED);
    return next;
}

BEFORE_SANITIZERS static enum hook_id find_hook(const char *name)
{
    enum hook_id id = 0;

    for (; id < HOOK_COUNT; id++) {
        const char *a = hooks[id].symbol, *b = name;

        for (; *a && *a == *b; a++)
            b++;
        if (*a == *b)
            break;
    }
    return id;
}

/* Our exports must not make a call look present where the driver, or this version of it, is not. */
static void *find_nothing(void *handle, const char *name)
{
    (void)handle;
    return plain_dlsym(RTLD_NEXT, name);
}

static void *find_in_handle(void *handle, const char *name)
{
    const int saved = errno;
    const enum hook_id id = find_hook(name);
    void *plain = plain_dlsym(handle, name), *wrapper = NULL;

    if (plain == wrappers[id].exported && !hook_next(id))
        return find_nothing(handle, name);
    if (plain && plain == driver_export(name)) {
        void *real = dlsym_next(handle, name);

        wrapper = real ? hook_wrapper_for(id, &wrappers[id], real) : NULL;
    }
    errno = saved;
    /* The caller's own look-up comes last, so that dlerror() speaks of that. */
    void *found = wrapper ? plain_dlsym(handle, name) : dlsym_next(handle, name);
    return wrapper ? wrapper : found;
}

BEFORE_SANITIZERS dlsym_function *dlsym_route(void *handle, const char *name)
{
    dlsym_function *next = find_next_dlsym();
    const enum hook_id id = find_hook(name);

    if (id == HOOK_COUNT)
        return next;
    if (handle != RTLD_DEFAULT && handle != RTLD_NEXT)
        return find_in_handle;
    /* These find our export by themselves where they should, and depend on who calls. */
    return !hook_next(id) && plain_dlsym(RTLD_DEFAULT, name) == wrappers[id].exported ? find_nothing : next;
}
