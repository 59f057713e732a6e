#include "graphs/counts.h"

#include "graphs/executables.h"

static _Atomic uint64_t rounds;

void executable_count_launches(struct executable *executable)
{
    for (size_t i = 0; executable->uncounted && i < executable->groups.count; i++) {
        const struct node_group *group = executable->groups.items[i];

        measure_count(group->kernel->profile, &group->shape, executable->uncounted * group->nodes);
    }
    executable->uncounted = 0;
    executable->counted_in = rounds;
}

void executable_note_launch(struct executable *executable)
{
    executable->uncounted++;
    if (executable->counted_in != rounds)
        executable_count_launches(executable);
}

static void count(struct executable *executable, void *unused)
{
    (void)unused;
    executable_count_launches(executable);
}

void graphs_count_launches(void)
{
    rounds++;
    executables_visit(count, NULL, false);
}
