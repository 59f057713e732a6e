#include "build/host_code.h"

#include "base/text.h"
#include "build/host_object.h"

/*
 * nvcc wraps a `__host__ __device__` lambda. The wrapper's constructor stores the lambda's entry point in a variable,
 * and the host can call the lambda only through that.
 */
static bool is_entry_point(const struct part *part)
{
    return part && part->name &&
           ((strstr(part->name, "__nv_hdl_wrapper_t") && strstr(part->name, "7do_callE")) ||
            (strstr(part->name, "Ul") && strstr(part->name, "_cvPF")));
}

static bool holds_entry_point(const struct part *part)
{
    return part && (strstr(part->name, "9fp_callerE") || strstr(part->name, "18fp_noobject_callerE"));
}

static bool sets_entry_point(const struct part *part)
{
    for (size_t i = 0; i < part->references.count; i++)
        if (is_entry_point(part->references.items[i].target))
            return text_starts_with(part->name, ".text._ZN18__nv_hdl_wrapper_t");
    return false;
}

static bool wraps_called_lambda(const struct part *part)
{
    for (size_t i = 0; i < part->references.count; i++)
        if (holds_entry_point(part->references.items[i].target) && part->references.items[i].target->is_read)
            return sets_entry_point(part);
    return false;
}

typedef LIST(struct part *) part_list;

static void mark_behind_lambdas(struct object *o)
{
    part_list pending = {0};

    for (struct part *part = o->parts; part < o->parts + o->count; part++)
        if (is_entry_point(part))
            LIST_PUSH(o->arena, pending, part);
    while (pending.count) {
        struct part *part = pending.items[--pending.count];

        for (size_t i = 0; !part->behind_lambda && i < part->references.count; i++)
            if (part->references.items[i].target)
                LIST_PUSH(o->arena, pending, part->references.items[i].target);
        part->behind_lambda = true;
    }
}

/* These parts and all that they refer to, apart from entry points that are only stored. */
static void mark_reached(struct arena *arena, part_list *pending)
{
    while (pending->count) {
        struct part *part = pending->items[--pending->count];
        const bool sets = !part->reached && sets_entry_point(part);

        for (size_t i = 0; !part->reached && i < part->references.count; i++) {
            struct part *target = part->references.items[i].target;

            if (!sets && holds_entry_point(target))
                target->is_read = true;
            if (target && !(sets && is_entry_point(target)))
                LIST_PUSH(arena, *pending, target);
        }
        part->reached = true;
    }
}

/* One lambda often calls another, as in PyTorch's loops. That counts only if the host calls the first. */
static void find_what_the_host_reaches(struct object *o)
{
    part_list pending = {0};

    mark_behind_lambdas(o);
    for (struct part *part = o->parts; part < o->parts + o->count; part++)
        if (part->name && (part->strong || part->runs_at_start || (part->weak && !part->behind_lambda)))
            LIST_PUSH(o->arena, pending, part);
    while (pending.count) {
        mark_reached(o->arena, &pending);
        for (const struct part *part = o->parts; part < o->parts + o->count; part++) {
            if (!part->reached || !wraps_called_lambda(part))
                continue;
            for (size_t i = 0; i < part->references.count; i++)
                if (is_entry_point(part->references.items[i].target) && !part->references.items[i].target->reached)
                    LIST_PUSH(o->arena, pending, part->references.items[i].target);
        }
    }
}

/* UINT64_MAX if there is none. */
static uint64_t first_difference(const struct part *a, const struct part *b)
{
    const size_t common = min64(a->bytes.size, b->bytes.size);
    uint64_t at = a->bytes.data && b->bytes.data ? 0 : common;

    while (at < common && a->bytes.data[at] == b->bytes.data[at])
        at++;
    if (at == a->bytes.size && at == b->bytes.size)
        at = UINT64_MAX;
    for (size_t i = 0; i < max64(a->references.count, b->references.count); i++) {
        const struct reference *x = i < a->references.count ? &a->references.items[i] : NULL,
                               *y = i < b->references.count ? &b->references.items[i] : NULL;

        if (!x || !y || x->offset != y->offset || x->hash != y->hash)
            return min64(at, min64(x ? x->offset : UINT64_MAX, y ? y->offset : UINT64_MAX));
    }
    return at;
}

static bool launches_alike(const struct part *before, const struct part *after)
{
    bool alike = before && after && before->launches && before->references.count == after->references.count;

    for (size_t i = 0; alike && i < before->references.count; i++)
        alike = before->references.items[i].hash == after->references.items[i].hash;
    return alike;
}

/* "_Z4workv" for ".text._Z4workv.cold", and "main" for ".text.main". */
static const char *name_for_user(struct arena *arena, const char *section)
{
    const char *symbol = strstr(section, "._Z"), *last = strrchr(section, '.');

    if (strstr(section, INITIALISER) || strstr(section, "__static_initialization"))
        return "the initialisers of its variables";
    if (last == section)
        return "a table of constants";
    return symbol ? arena_text(arena, span_of(symbol + 1, strcspn(symbol + 1, "."))) : last + 1;
}

static void add_difference(struct arena *arena, struct host_difference *difference, const struct part *before,
                           const struct part *after)
{
    const struct part *part = before ? before : after;
    const uint64_t offset = before && after ? first_difference(before, after) : 0;

    if (offset == UINT64_MAX)
        return;
    difference->beyond_launches |= !launches_alike(before, after);
    /* The first is kept to be shown to the user, until one comes that both sides have. */
    if (!difference->names.count || (before && after && !(difference->sections[0] && difference->sections[1])))
        *difference = (struct host_difference){difference->names,
                                               {before ? before->name : NULL, after ? after->name : NULL},
                                               offset,
                                               part->is_code,
                                               difference->beyond_launches};
    LIST_PUSH(arena, difference->names, name_for_user(arena, part->name));
}

/*
 * A device function has a body on the host that only exits, and a device variable has a shadow there. If other code
 * used what is gone, that code differs too. A variable whose initialiser became zero, or stopped being so, only moves.
 */
static bool may_be_removed(const struct part *part, const struct object *after)
{
    if (part->is_code)
        return part->calls_exit && part->references.count == 1;
    for (const struct part *other = after->parts; other < after->parts + after->count; other++)
        if (other->name && !other->is_code && text_equal(strrchr(other->key, '.'), strrchr(part->key, '.')))
            return false;
    return true;
}

bool host_code_compare(struct arena *arena, struct span original, struct span edited,
                       struct host_difference *difference, struct error *err)
{
    struct object before = {.arena = arena}, after = {.arena = arena};

    if (!host_object_read(&before, original) || !host_object_read(&after, edited))
        return invalid(err, "the host compiler's output is not an ELF object");
    find_what_the_host_reaches(&before);
    *difference = (struct host_difference){0};
    for (const struct part *part = before.parts; part < before.parts + before.count; part++)
        if (part->reached && (table_get(&after.by_key, span_of_text(part->key)) || !may_be_removed(part, &after)))
            add_difference(arena, difference, part, table_get(&after.by_key, span_of_text(part->key)));
    for (const struct part *part = after.parts; part < after.parts + after.count; part++)
        if (part->name && part->runs_at_start && !table_get(&before.by_key, span_of_text(part->key)))
            add_difference(arena, difference, NULL, part);
    return true;
}
