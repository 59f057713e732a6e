#include "graphs/graphs.h"

#include "host/process.h"
#include "swap/arms.h"

void graphs_note_kernel(struct kernel *kernel)
{
    if (atomic_exchange(&kernel->in_graph, true))
        return;

    struct measure *profile = process_if_started()->profile ? measure_profile(kernel) : NULL;
    if (profile)
        profile->in_graph = true;
    arms_warn_of_graph(kernel);
}
