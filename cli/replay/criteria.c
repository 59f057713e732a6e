#include "replay/criteria.h"

#include "base/output.h"
#include "base/text.h"
#include "replay/places.h"

#include <math.h>
#include <stdlib.h>

#define DEFAULT_TIMEOUT_S 10

static bool read_number(const struct invocation *call, int flag, double least, double *number)
{
    const char *text = flag_value(call, flag);
    char *end;

    if (!text)
        return true;
    *number = strtod(text, &end);
    return (end > text && !*end && isfinite(*number) && *number >= least) ||
           invalid(call->err, "--%s " NAME_FORMAT " is not a number of at least %g", call->command->flags[flag].name,
                   text, least);
}

static bool read_type(const struct invocation *call, const char *text, struct criteria *criteria)
{
    const char *equals = strrchr(text, '=');
    const struct type_choice choice = {equals ? arena_text(call->arena, span_of(text, (size_t)(equals - text))) : NULL,
                                       element_type_named(equals ? equals + 1 : text)};
    text_list names = {0};

    LIST_PUSH(call->arena, criteria->types, choice);
    for (size_t i = 0; i < element_type_count; i++)
        LIST_PUSH(call->arena, names, element_types[i].name);
    return choice.type || invalid(call->err, "--type " NAME_FORMAT ": the type is none of %s", text,
                                  text_join(call->arena, &names, names.count));
}

bool criteria_read(const struct invocation *call, int first, struct criteria *criteria)
{
    const text_list *types = &call->values[first + CRITERION_TYPE];

    *criteria = (struct criteria){
        .ignored = call->values[first + CRITERION_IGNORE], .tolerance = -1, .timeout_s = DEFAULT_TIMEOUT_S};
    for (size_t i = 0; i < types->count; i++)
        if (!read_type(call, types->items[i], criteria))
            return false;
    return read_number(call, first + CRITERION_TOLERANCE, 0, &criteria->tolerance) &&
           read_number(call, first + CRITERION_TIMEOUT, 0.01, &criteria->timeout_s);
}

static void say_if_unused(const struct replay *replay, const char *flag, const char *name)
{
    for (size_t i = 0; i < replay->records.count; i++) {
        const pointer_list *pointers = &replay->records.items[i].record.pointers;

        for (size_t j = 0; j < pointers->count; j++)
            if (source_is_named(pointers->items[j].source, name))
                return;
    }
    print_message("--%s: no record has a pointer or a variable " NAME_FORMAT "; parameters are counted from 0", flag,
                  name);
}

void criteria_say_unused(const struct replay *replay)
{
    const struct criteria *criteria = &replay->criteria;

    for (size_t i = 0; i < criteria->types.count; i++)
        if (criteria->types.items[i].source)
            say_if_unused(replay, "type", criteria->types.items[i].source);
    for (size_t i = 0; i < criteria->ignored.count; i++)
        say_if_unused(replay, "ignore", criteria->ignored.items[i]);
}
