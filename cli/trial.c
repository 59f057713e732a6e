#include "trial.h"

#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"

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
                  const struct template *template, bool pinned, struct plan *plan, struct error *err)
{
    struct rules rules = {0};
    struct image image;

    rules_add(arena, &rules, (struct rule){replacement, {&template, template != NULL, 1}});
    return image_open(arena, target, &image, err) &&
           plan_image(arena, &image, &rules, &(struct plan_host){.pinned = pinned}, plan, err);
}

static json_object *triton_metadata(struct arena *arena, const char *path)
{
    const char *dot = strrchr(path_base_name(path), '.');
    struct error absent;
    struct span text;

    if (!dot || !file_read(arena, arena_printf(arena, "%.*s.json", (int)(dot - path), path), LIMIT_CONFIG_BYTES, &text,
                           NULL, &absent))
        return NULL;

    json_object *metadata = json_parse(arena, text).value;
    return json_get(metadata, "shared") && json_get(metadata, "num_warps") ? metadata : NULL;
}

bool check_triton_metadata(struct arena *arena, const char *target, const char *replacement, struct error *err)
{
    json_object *ours = triton_metadata(arena, target), *theirs = triton_metadata(arena, replacement);
    const size_t given = json_get_integer(ours, "shared"), needed = json_get_integer(theirs, "shared");

    return !ours || needed <= given ||
           refuse(
               err,
               "%s: Triton's metadata says that it needs %zu bytes of dynamic shared memory, but the program launches "
               "it with %zu; keep num_stages and the block sizes as they were",
               replacement, needed, given);
}
