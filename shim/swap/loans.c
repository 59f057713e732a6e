#include "swap/loans.h"

#include "base/text.h"
#include "cubin/names.h"

const struct loan *loan_of(struct arena *arena, const loan_list *loans, const char *variable)
{
    for (size_t i = 0; i < loans->count; i++)
        if (text_equal(name_key(arena, loans->items[i].name), name_key(arena, variable)))
            return &loans->items[i];
    return NULL;
}

static bool another_file_adds(struct arena *arena, const outcome_list *planned, uint64_t file, const char *variable)
{
    for (const struct outcome *o = planned->items; o < planned->items + planned->count; o++)
        for (size_t i = 0; o->file_hash != file && i < o->new_variables.count; i++)
            if (text_equal(name_key(arena, o->new_variables.items[i]), name_key(arena, variable)))
                return true;
    return false;
}

/* The plan has spliced both files into one module, which shows that they define the variable alike. */
loan_list loans_for_plan(struct arena *arena, struct module *module, const outcome_list *planned)
{
    loan_list loans = {0};

    for (const struct outcome *o = planned->items; o && o < planned->items + planned->count; o++) {
        if (!outcome_splices_kernel(o) || !o->new_variables.count)
            continue;

        const struct kernel *kernel = module_kernel(module, o->function);
        if (!kernel)
            arena_exhausted(arena);

        const struct variant *variant = kernel->variant;
        const struct outcome *running = variant ? &variant->outcome : kernel->splice;
        for (size_t i = 0; running && running->file_hash == o->file_hash && i < running->new_variables.count; i++) {
            const struct loan own = {running->new_variables.items[i], variant ? variant->version : NULL};
            const struct loan *borrowed = variant ? loan_of(arena, &variant->version->loans, own.name) : NULL;

            if (another_file_adds(arena, planned, o->file_hash, own.name) && !loan_of(arena, &loans, own.name))
                LIST_PUSH(arena, loans, borrowed ? *borrowed : own);
        }
    }
    return loans;
}
