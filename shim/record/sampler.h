/* Which launches are recorded: of each chosen kernel and shape, the first, second, fourth, eighth and so on. */
#pragma once

#include "registry/records.h"
#include "timing/results.h"

#define MOST_SERIES 32u /* for one kernel; its further shapes share one */

/* What is known of one kernel's records for one shape. It lasts as long as the process. */
struct series {
    uint64_t key;
    uint64_t launches, next; /* LOCK_NOTES */
    bool taken;              /* likewise: a thread is recording it */
    bool shared;             /* by the shapes past the most */
    UT_hash_handle hh;

    /* For whoever has taken it. */
    bool has_changes; /* a record in which the launch changed something */
    unsigned vacuous; /* otherwise the number of the one that stands in for that, or 0 */
};

struct due {
    struct series *series; /* NULL if no record is due */
    uint64_t launch;       /* its number in the series, from 1 */
    uint32_t position;     /* among the launches that were counted together */
};

/* Whether `record_kernels` names it. */
bool sampler_names(const char *function);

/* Counts launches. One that is due stays so, and passes to later ones, until it is taken. */
struct due sampler_count(struct kernel *kernel, const struct launch_shape *shape, uint32_t launches);

/* False if another thread has been quicker. Otherwise sampler_advance() must follow. */
bool sampler_take(const struct due *due);
void sampler_advance(const struct due *due);

/* For a kernel that cannot be recorded, or only at too high a price. */
void sampler_give_up(struct kernel *kernel);

/* Whether a chosen kernel has been launched. */
bool sampler_met_any(void);
