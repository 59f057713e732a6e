#include "swap/second_image.h"

#include "base/text.h"
#include "cubin/names.h"
#include "host/lock.h"

#include <stdlib.h>

static _Atomic uint64_t serials;

struct making {
    struct second_image *image;
    struct excerpt_request request;
    const struct table *lendable;
};

const struct loan *second_image_loan(struct arena *arena, const struct second_image *image, const char *variable)
{
    for (size_t i = 0; i < image->loans.count; i++)
        if (text_equal(image->loans.items[i].key, name_key(arena, variable)))
            return &image->loans.items[i];
    return NULL;
}

static void borrow_variables(struct arena *arena, const struct making *m, const struct excerpt *excerpt)
{
    for (size_t i = 0; i < excerpt->variables.count; i++) {
        const struct excerpt_variable *variable = &excerpt->variables.items[i];
        const struct loan *offer = variable->added && !variable->constant
                                       ? table_get(m->lendable, span_of_text(name_key(arena, variable->name)))
                                       : NULL;

        if (!offer || second_image_loan(arena, m->image, variable->name))
            continue;
        /* Candidates for one kernel keep their own, and so do files that define it otherwise. */
        if ((offer->lender && offer->lender->kernel == m->image->kernel && m->request.host->apart) ||
            (offer->definition && offer->definition != variable->definition))
            continue;

        const struct loan loan = {arena_strdup(arena, offer->key), offer->definition, arena_strdup(arena, offer->name),
                                  offer->lender};
        LIST_PUSH(arena, m->image->loans, loan);
        if (loan.lender)
            loan.lender->references++;
    }
}

static struct outcome keep_outcome(struct arena *arena, const struct kernel *kernel, struct outcome outcome)
{
    outcome.file = arena_strdup(arena, outcome.file);
    outcome.function = kernel->name;
    outcome.new_variables = (text_list){0};
    return outcome;
}

static bool make(struct arena *arena, void *context, struct error *err)
{
    struct making *m = context;
    struct second_image *image = m->image;
    const outcome_list borrowed = image->outcomes;

    image->outcomes = (outcome_list){0};
    for (size_t i = 0; i < borrowed.count; i++)
        LIST_PUSH(arena, image->outcomes, keep_outcome(arena, image->kernel, borrowed.items[i]));
    image->subject = keep_outcome(arena, image->kernel, image->subject);
    m->request.kernel = image->kernel->name;
    for (size_t i = 0; i < m->request.host->device_count; i++) {
        struct device_excerpt made = {.sm = m->request.sm = m->request.host->devices[i]};

        if (!excerpt_make(arena, &m->request, &made.excerpt, err))
            return false;
        if (made.excerpt.cubin.data)
            LIST_PUSH(arena, image->excerpts, made);
        borrow_variables(arena, m, &made.excerpt);
    }
    return image->excerpts.count || refuse(err, "the driver names no device that can run it");
}

struct second_image *second_image_make(const struct second_image *draft, struct excerpt_request request,
                                       const struct table *lendable, struct error *err)
{
    struct second_image *image = malloc(sizeof *image);

    if (!image) {
        error_set(err, ERROR_MEMORY, "out of memory");
        return NULL;
    }
    *image = *draft;
    image->references = 1;
    image->serial = ++serials;
    if (arena_run(&image->arena, make, &(struct making){image, request, lendable}, err))
        return image;
    second_image_release(image);
    return NULL;
}

// NOLINTNEXTLINE(misc-no-recursion): it goes only to lenders, which are older
void second_image_release(struct second_image *image)
{
    if (!image || atomic_fetch_sub(&image->references, 1) != 1)
        return;
    lock_take(LOCK_REGISTRY);
    for (struct second_module *second = image->modules; second; second = second->next_of_image)
        second->image = NULL;
    lock_drop(LOCK_REGISTRY);
    for (size_t i = 0; i < image->loans.count; i++)
        second_image_release(image->loans.items[i].lender);
    arena_release(&image->arena);
    free(image);
}

const struct excerpt *second_image_excerpt(const struct second_image *image, unsigned sm)
{
    for (size_t i = 0; i < image->excerpts.count; i++)
        if (image->excerpts.items[i].sm == sm)
            return &image->excerpts.items[i].excerpt;
    return NULL;
}
