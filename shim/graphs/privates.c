#include "graphs/privates.h"

#include "host/process.h"
#include "swap/arms.h"
#include "swap/second_module.h"

#include <stdlib.h>
#include <utlist.h>

#define MOST_OF_ONE_IMAGE 256u

struct private_module {
    struct second_image *image; /* a reference */
    size_t number;
    struct second_module *second;
    struct private_module *next;
};

struct second_module *private_module(struct executable *executable, struct second_image *image, size_t number,
                                     struct error *err)
{
    struct private_module *private;

    number = executable->branches ? number : 0;
    for (private = executable->privates; private; private = private->next)
        if (private->image == image && private->number == number)
            return private->second;
    if (number >= MOST_OF_ONE_IMAGE) {
        error_set(err, ERROR_REFUSED,
                  "more than %u nodes of one swapped kernel read __constant__ data and may run side by side, which is "
                  "the limit",
                  MOST_OF_ONE_IMAGE);
        return NULL;
    }
    /* Without a watcher, nobody else unloads those that are retired. */
    if (!process_if_started()->live)
        second_modules_trim();
    if (!(private = malloc(sizeof *private))) {
        error_set(err, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *private = (struct private_module){image, number, second_module_private(image, executable->context, err), NULL};
    if (!private->second) {
        free(private);
        return NULL;
    }
    image->references++;
    LL_PREPEND(executable->privates, private);
    return private->second;
}

/* What fails here fails again at the launch, which says so. */
static void load_for(struct executable *executable, struct second_image *image)
{
    const struct second_module *first = second_module_for(image, executable->context);
    struct error unused;
    size_t number = 0;

    for (size_t i = 0; first && first->constants.count && i < executable->node_count; i++)
        if (executable->nodes[i].group && executable->nodes[i].group->kernel == image->kernel &&
            !private_module(executable, image, number++, &unused))
            return;
}

void privates_load_ahead(struct executable *executable)
{
    for (size_t i = 0; executable->context && i < executable->kernels.count; i++) {
        struct arms *arms = arms_acquire(executable->kernels.items[i]);

        /* Many candidates in many graphs would be too many modules. */
        if (arms && arms->count == 1)
            load_for(executable, arms->items[0].image);
        arms_release(arms);
    }
}

static void retire(struct private_module **link)
{
    struct private_module *private = *link;

    *link = private->next;
    second_module_retire(private->second);
    second_image_release(private->image);
    free(private);
}

void privates_drop(struct executable *executable)
{
    while (executable->privates)
        retire(&executable->privates);
}

void privates_keep_only(struct executable *executable,
                        bool (*keep)(const struct second_image *image, const void *argument), const void *argument)
{
    for (struct private_module **link = &executable->privates; *link;)
        if (keep((*link)->image, argument))
            link = &(*link)->next;
        else
            retire(link);
}
