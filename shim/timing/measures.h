/* What the timers find, for each kernel and launch shape, in bounded memory. Measures outlive their modules. */
#pragma once

#include "launch/launch.h"
#include "registry/registry.h"

/* Where one launch's time goes. */
struct sample {
    struct shape_measure *profile, *trial; /* either may be NULL */
    uint64_t pair;
    bool is_replacement;
};

/* The A/B comparison of one replacement with one original. NULL if memory runs out. */
struct measure *measure_for_trial(const struct outcome *outcome);

/* A trial runs while its variant does. When that ends, the next report tells its result. */
void measure_resume(struct measure *measure, const struct kernel *kernel);
void measure_end(struct measure *measure);

/* Counts a launch, and picks its side: of each two in a row of one shape, one is the replacement. */
void measure_draw(struct measure *measure, const struct launch *launch, CUcontext context, struct sample *sample);

/* Counts a launch for the profile. NULL if memory runs out. */
struct shape_measure *measures_count_profiled(struct kernel *kernel, const struct launch_shape *shape);

void measures_note_graph(struct kernel *kernel);

/* Only for the one who collects timers. */
void measures_add(const struct sample *sample, float microseconds);

/* Writes provisional results where enough is new, or tells the final ones. */
void measures_report(bool final);
