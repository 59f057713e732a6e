#include "swap/loans.h"

#include "cubin/names.h"

static void offer(struct arena *arena, struct table *lendable, const char *name, uint64_t definition,
                  struct second_image *lender)
{
    const struct loan loan = {name_key(arena, name), definition, name, lender};
    void **slot = table_slot(arena, lendable, span_of_text(loan.key));

    if (!*slot)
        *slot = arena_copy(arena, span_of(&loan, sizeof loan));
}

void loans_offer_image(struct arena *arena, struct table *lendable, struct second_image *image)
{
    for (size_t i = 0; i < image->loans.count; i++)
        offer(arena, lendable, image->loans.items[i].name, image->loans.items[i].definition,
              image->loans.items[i].lender);
    for (size_t i = 0; i < image->excerpts.count; i++) {
        const struct excerpt *excerpt = &image->excerpts.items[i].excerpt;

        for (size_t j = 0; j < excerpt->variables.count; j++)
            if (excerpt->variables.items[j].added && !excerpt->variables.items[j].constant)
                offer(arena, lendable, excerpt->variables.items[j].name, excerpt->variables.items[j].definition, image);
    }
}

void loans_offer_splices(struct arena *arena, struct table *lendable, const outcome_list *spliced_at_load)
{
    for (size_t i = 0; i < spliced_at_load->count; i++)
        for (size_t j = 0; j < spliced_at_load->items[i].new_variables.count; j++)
            offer(arena, lendable, spliced_at_load->items[i].new_variables.items[j], 0, NULL);
}

bool loans_reach_second_module(struct arena *arena, const struct table *lendable, const outcome_list *outcomes)
{
    for (size_t i = 0; i < outcomes->count; i++)
        for (size_t j = 0; j < outcomes->items[i].new_variables.count; j++) {
            const struct loan *loan =
                table_get(lendable, span_of_text(name_key(arena, outcomes->items[i].new_variables.items[j])));

            if (loan && loan->lender)
                return true;
        }
    return false;
}
