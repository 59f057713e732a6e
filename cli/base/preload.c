#include "base/file.h"
#include "base/text.h"
#include "base/tools.h"

#include <stdlib.h>

static void append_to_variable(struct arena *arena, const char *variable, const char *item)
{
    const char *old = getenv(variable);

    setenv(variable, old && old[0] ? arena_printf(arena, "%s:%s", old, item) : item, 1);
}

/* After what is there already, since a sanitizer's runtime insists on coming first. */
bool preload_shim(struct arena *arena, struct error *err)
{
    const char *shim = find_shim(arena, err);
    const char *old = getenv("LD_PRELOAD");
    char *rest = arena_strdup(arena, old ? old : "");

    if (!shim)
        return false;
    for (const char *item; (item = strsep(&rest, ": "));)
        if (text_equal(path_base_name(item), path_base_name(shim)))
            return true;
    if (strchr(shim, ':'))
        return invalid(err, "%s: the loader cannot preload from a path with a colon; move it", shim);
    if (strstr(shim, "$LIB") || strstr(shim, "$ORIGIN") || strstr(shim, "$PLATFORM") || strstr(shim, "${"))
        return invalid(err, "%s: the loader would take the `$` in this path for a variable; move it", shim);
    /* LD_PRELOAD is also split at spaces, and the library path is not. */
    if (strchr(shim, ' ')) {
        append_to_variable(arena, "LD_LIBRARY_PATH", path_directory(arena, shim));
        shim = path_base_name(shim);
    }
    append_to_variable(arena, "LD_PRELOAD", shim);
    return true;
}
