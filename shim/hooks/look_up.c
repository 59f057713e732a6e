/* Answers dlsym and cuGetProcAddress with our wrappers. */
#include "hooks/look_up.h"

#include "base/text.h"
#include "hooks/hooks.h"
#include "report/log.h"

#include <dlfcn.h>
#include <errno.h>
#include <stdatomic.h>

#if defined(__x86_64__)
#define FIRST_DLSYM_VERSION "GLIBC_2.2.5"
#else
#define FIRST_DLSYM_VERSION "GLIBC_2.17"
#endif

#define DRIVER_NAME "libcuda.so.1"

/* Up to this version we know which call each name means. */
#define LAST_KNOWN_VERSION 13020

/* The sanitizers call dlsym while they start, before their shadow memory and their own strcmp exist. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "thread", "undefined")))

typedef void *dlsym_function(void *handle, const char *name);

dlsym_function *dlsym_next; /* dlsym.S reads it */
dlsym_function *dlsym_route(void *handle, const char *name);

static atomic_bool looked_up;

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

bool driver_was_looked_up(void)
{
    return looked_up;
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

    if (plain == hooks[id].exported && !hook_next(id))
        return find_nothing(handle, name);
    if (plain && plain == driver_export(name)) {
        void *real = dlsym_next(handle, name);

        wrapper = real ? hook_wrapper_for(id, real) : NULL;
        looked_up = true;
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
    return !hook_next(id) && plain_dlsym(RTLD_DEFAULT, name) == hooks[id].exported ? find_nothing : next;
}

/* For a pointer that is none of the exports that we hook: another interposer's, or an untested driver's. */
static enum hook_id guess_hook(const char *name, void *found, int version, cuuint64_t flags)
{
    const enum stream_mode unwanted = (flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM) ? LEGACY : PER_THREAD;
    enum hook_id guess = HOOK_COUNT;
    Dl_info info;

    /* An export that we do not hook is another version of the call, with other arguments. */
    if (dladdr(found, &info) && info.dli_saddr == found && driver_export(info.dli_sname) == found)
        return HOOK_COUNT;
    for (enum hook_id id = 0; id < HOOK_COUNT; id++)
        if (text_equal(hooks[id].look_up_name, name) && hooks[id].first_version <= version &&
            hooks[id].streams != unwanted)
            guess = id;
    if (version > LAST_KNOWN_VERSION)
        guess = HOOK_COUNT;
    say_once(guess == HOOK_COUNT ? LOG_WARN : LOG_DEBUG,
             "cuGetProcAddress gave a %s that the driver does not export; %s", name,
             guess == HOOK_COUNT ? "it is not hooked" : "it is hooked by its version");
    return guess;
}

/* The pointer says which version of a call it is, so no table of versions can go stale. */
static void substitute(const char *name, void **found, int version, cuuint64_t flags)
{
    const int saved = errno;
    enum hook_id match = HOOK_COUNT;
    bool hooked_name = false;

    for (enum hook_id id = 0; id < HOOK_COUNT; id++) {
        if (!text_equal(hooks[id].look_up_name, name))
            continue;
        if (*found == hooks[id].exported || *found == hooks[id].detour)
            return;
        hooked_name = true;
        if (*found == hook_export(id))
            match = id;
    }
    if (hooked_name && match == HOOK_COUNT)
        match = guess_hook(name, *found, version, flags);
    if (match != HOOK_COUNT) {
        *found = hook_wrapper_for(match, *found);
        say_once(LOG_DEBUG, "%s is hooked", hooks[match].symbol);
    }
    looked_up = true;
    errno = saved;
}

CUresult on_look_up_v1(HANDLER(LOOK_UP_V1))
{
    const CUresult result = FORWARD(LOOK_UP_V1);

    if (result == CUDA_SUCCESS && found && *found)
        substitute(name, found, version, flags);
    return result;
}

CUresult on_look_up_v2(HANDLER(LOOK_UP_V2))
{
    const CUresult result = FORWARD(LOOK_UP_V2);

    if (result == CUDA_SUCCESS && found && *found)
        substitute(name, found, version, flags);
    return result;
}
