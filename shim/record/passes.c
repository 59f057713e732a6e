#include "record/passes.h"

#include "base/hash.h"
#include "host/counters.h"
#include "host/lock.h"
#include "host/process.h"
#include "record/record.h"

#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#define REMEMBERED_PASSES 65536u

static struct counters found; /* LOCK_NOTES */

bool passes_admit(const struct arm *arm, const struct launch_shape *shape)
{
    const char *directory = process_if_started()->settings.of[OPTION_PASSES].path;
    char path[PATH_MAX];

    if (!directory || !arm->comparison)
        return true;

    const uint64_t pass = record_pass(arm->image->outcomes.items[0].file_hash, arm->image->kernel->name, shape);
    lock_take(LOCK_NOTES);
    const bool known = counters_get(&found, pass);
    lock_drop(LOCK_NOTES);
    if (known)
        return true;
    if (snprintf(path, sizeof path, "%s/" HASH_FORMAT, directory, pass) >= PATH_MAX || access(path, F_OK) != 0)
        return false;
    lock_take(LOCK_NOTES);
    counters_count_repeat(&found, pass, REMEMBERED_PASSES);
    lock_drop(LOCK_NOTES);
    return true;
}
