#include "report/missing_code.h"

#include "base/text.h"
#include "report/event_fields.h"
#include "timing/wording.h"

#include <inttypes.h>

#define ARCHITECTURES_LISTED 12

static struct missing_code *cause_of(struct arena *arena, struct missing_codes *all, struct json event)
{
    const struct missing_code read = {.library = field_text(event.arena, event.value, "library"),
                                      .result = field_text_or(event.arena, event.value, "result", "an error"),
                                      .needs = field_text_or(event.arena, event.value, "needs", "other code"),
                                      .reason = field_text_or(event.arena, event.value, "reason", ""),
                                      .probe = json_object_get_boolean(json_get(event.value, "probe"))};
    const char *key = arena_printf(event.arena, "%d\n%s\n%s\n%s\n%s", read.probe, missing_code_place(&read),
                                   read.result, read.needs, read.reason);
    struct missing_code *cause = table_get(&all->by_key, span_of_text(key));

    if (cause)
        return cause;
    cause = ARENA_NEW(arena, struct missing_code, 1);
    *cause =
        (struct missing_code){field_text(arena, event.value, "library"), arena_strdup(arena, read.result),
                              arena_strdup(arena, read.needs), arena_strdup(arena, read.reason), .probe = read.probe};
    *table_slot(arena, &all->by_key, span_of_text(arena_strdup(arena, key))) = cause;
    LIST_PUSH(arena, all->causes, cause);
    return cause;
}

void missing_code_add(struct arena *arena, struct missing_codes *all, struct json event, const char *process,
                      uint64_t times)
{
    struct missing_code *cause = cause_of(arena, all, event);
    const text_list kernels = field_texts(event.arena, event.value, "kernels");
    const uint64_t kernel_count = max64(json_get_integer(event.value, "kernel_count"), kernels.count);

    cause->times += times;
    cause->processes += first_seen(arena, &cause->seen, arena_printf(event.arena, "process\n%s", process));
    field_add_distinct(arena, &cause->seen, &cause->calls, event, "call");
    field_add_distinct(arena, &cause->seen, &cause->holds, event, "holds");
    field_add_distinct(arena, &cause->seen, &cause->wanted, event, "function");
    field_add_distinct(arena, &cause->seen, &cause->kernels, event, "kernels");
    /* A module is known by its kernels, so that one that fails again, or in another process, counts once. */
    if (first_seen(arena, &cause->seen,
                   arena_printf(event.arena, "module\n%" PRIu64 "\n%s", kernel_count,
                                json_object_to_json_string(json_get(event.value, "kernels")))))
        cause->kernel_count += kernel_count;
}

size_t missing_code_count(const struct missing_codes *all, bool probes)
{
    size_t count = 0;

    for (size_t i = 0; i < all->causes.count; i++)
        count += all->causes.items[i]->probe == probes;
    return count;
}

const char *missing_code_place(const struct missing_code *cause)
{
    return cause->library ? cause->library : "code in the program's memory";
}

const char *missing_code_calls_text(struct arena *arena, const struct missing_code *cause)
{
    return arena_printf(arena, "%s gave %s, %" PRIu64 "x in %s",
                        cause->calls.count ? text_join(arena, &cause->calls, cause->calls.count) : "a call",
                        cause->result, cause->times, count_text(arena, cause->processes, "process", "processes"));
}

const char *missing_code_holds_text(struct arena *arena, const struct missing_code *cause)
{
    return cause->holds.count ? text_join(arena, &cause->holds, ARCHITECTURES_LISTED) : "code that cannot be read";
}

void missing_code_to_json(struct json object, const struct missing_code *cause)
{
    json_add_text_or_null(object, "library", cause->library);
    json_add_text(object, "result", cause->result);
    json_add_text(object, "reason", cause->reason);
    json_add_text(object, "needs", cause->needs);
    json_add_texts(object, "holds", &cause->holds);
    json_add_texts(object, "calls", &cause->calls);
    json_add_integer(object, "times", cause->times);
    json_add_integer(object, "processes", cause->processes);
    json_add_texts(object, "functions", &cause->wanted);
    json_add_texts(object, "kernels", &cause->kernels);
    json_add_integer(object, "kernel_count", cause->kernel_count);
    json_add_boolean(object, "probe", cause->probe);
}
