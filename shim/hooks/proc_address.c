#include "hooks/proc_address.h"

#include "base/text.h"
#include "host/symbols.h"
#include "report/log.h"

#include <dlfcn.h>
#include <errno.h>

/* Up to this version we know which call each name means. */
#define LAST_KNOWN_VERSION 13020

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
void proc_address_substitute(const struct wrappers ours[HOOK_COUNT], const char *name, void **found, int version,
                             cuuint64_t flags)
{
    const int saved = errno;
    enum hook_id match = HOOK_COUNT;
    bool hooked_name = false;

    for (enum hook_id id = 0; id < HOOK_COUNT; id++) {
        if (!text_equal(hooks[id].look_up_name, name))
            continue;
        if (*found == ours[id].exported || *found == ours[id].detour)
            return;
        hooked_name = true;
        if (*found == hook_export(id))
            match = id;
    }
    if (hooked_name && match == HOOK_COUNT)
        match = guess_hook(name, *found, version, flags);
    if (match != HOOK_COUNT) {
        *found = hook_wrapper_for(match, &ours[match], *found);
        say_once(LOG_DEBUG, "%s is hooked", hooks[match].symbol);
    }
    errno = saved;
}
