#include "code/trial.h"

struct template template_of_call(const struct invocation *call, const text_list *functions)
{
    struct template template = {0};

    for (size_t i = 0; i < functions->count; i++)
        LIST_PUSH(call->arena, template.functions, glob_for_name(call->arena, functions->items[i]));
    for (int promise = 0; promise < PROMISES; promise++)
        template.promised[promise] = template.promise_given[promise] = call->promised[promise];
    return template;
}

bool trial_splice(struct arena *arena, struct span target, const struct replacement *replacement,
                  const struct template *template, const struct plan_host *host, struct plan *plan, struct error *err)
{
    struct rules rules = {0};
    struct image image;

    rules_add(arena, &rules, (struct rule){replacement, {&template, template != NULL, 1}});
    return image_open(arena, target, &image, err) && plan_image(arena, &image, &rules, host, plan, err);
}
