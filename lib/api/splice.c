#include "splice/splice.h"

#include "api/api.h"
#include "base/text.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/notes.h"
#include "cubin/write.h"

#define LEAST_RESERVED_BYTES (16u << 10)
#define MOST_RESERVED_BYTES (24u << 20)

struct request {
    const cubinsplice_cubin *target;
    cubinsplice_replacement *replacements;
    size_t count;
    cubinsplice_output *output;
    cubinsplice_status status;
};

typedef LIST(struct splice_pair) pair_list;

/* Callers mostly name functions in the file's order, which spares indexing its names. */
static uint32_t find_function(struct cubin *donor, const char *name, uint32_t previous)
{
    const uint32_t count = (uint32_t)donor->functions.count,
                   near[] = {previous + 1, previous ? previous - 1 : count - 1};

    for (size_t i = 0; i < COUNT_OF(near); i++)
        if (near[i] && near[i] < count && text_equal(function_at(donor, near[i])->name, name))
            return near[i];
    if (!donor->names.entries)
        cubin_index_names(donor);
    return symbol_function(donor, cubin_sole_namesake(donor->arena, donor, name));
}

static bool list_pairs(struct request *r, struct pairing *pairing, struct cubin *donor,
                       const cubinsplice_replacement *replacement, pair_list *pairs, struct error *err)
{
    const size_t count = replacement->names ? replacement->name_count : donor->functions.count - 1;

    for (uint32_t i = 0, id = 0; i < count; i++) {
        const char *name = replacement->names ? replacement->names[i] : function_at(donor, i + 1)->name;

        if (!name)
            return invalid(err, "name %u is NULL", i);
        id = replacement->names ? find_function(donor, name, id) : i + 1;

        const uint32_t namesake = id ? pairing_namesake(pairing, id) : 0;
        if (!replacement->names && (!namesake || name_is_compiler_helper(name)))
            continue;
        if (namesake == AMBIGUOUS)
            return refuse(err, NAME_FORMAT ": the target has several functions of this name", name);
        if (id && !namesake && splice_explain_copies(pairing->arena, pairing->target, name, err))
            return failed_in(err, NAME_FORMAT, name);
        if (!namesake) {
            r->status = CUBINSPLICE_NOT_FOUND;
            return invalid(err, "the %s has no function " NAME_FORMAT, id ? "target" : "replacement", name);
        }
        LIST_PUSH(pairing->arena, *pairs,
                  (struct splice_pair){namesake, id, replacement->flags & CUBINSPLICE_EXACT_SIZE,
                                       .separate = replacement->flags & CUBINSPLICE_SEPARATE});
    }
    if (!pairs->count)
        r->status = CUBINSPLICE_NOT_FOUND;
    return pairs->count || invalid(err, "the replacement and the target have no function in common");
}

static void fill_reports(const struct request *r, cubinsplice_replacement *replacement, const struct cubin *before,
                         const struct cubin *after, const pair_list *pairs)
{
    const struct cubin *original = r->target->graph;

    replacement->spliced = pairs->count;
    for (size_t i = 0; replacement->reports && i < pairs->count && i < replacement->report_capacity; i++) {
        const struct function *function = function_at(before, pairs->items[i].target);
        const struct resources old = function_resources(before, function),
                               new = function_resources(after, function_at(after, pairs->items[i].target));
        /* Symbols keep their indices. One that an earlier replacement added has no lasting name. */
        const char *name = function->symbol < original->symbols.count && symbol_function(original, function->symbol)
                               ? symbol_at(original, function->symbol)->name
                               : "";

        replacement->reports[i] =
            (cubinsplice_report){name,      old.code_size, new.code_size, old.registers, new.registers,
                                 old.stack, new.stack,     old.shared,    new.shared};
    }
}

static bool check_keeps_shape(const struct cubin *donor, struct error *err)
{
    struct span notes = cubin_own_notes(donor);

    for (struct note note; note_next(&notes, &note);)
        if (note.type == NOTE_TYPE_OWN_SHAPE)
            return refuse(err, "it has a launch shape of its own, which an image cannot hold; apply it with "
                               "`cubinshim run --dir`, or build it without one and change the launch yourself");
    return true;
}

static const struct cubin *apply(struct arena *arena, struct request *r, const struct cubin *target,
                                 cubinsplice_replacement *replacement, struct error *err)
{
    struct cubin *donor =
        cubin_read(arena, span_of(replacement->image, replacement->image ? replacement->size : 0), err);
    pair_list pairs = {0};
    size_t culprit;

    if (!donor || !check_keeps_shape(donor, err)) {
        error_prefix(err, "the replacement");
        return NULL;
    }

    struct pairing pairing = pairing_begin(arena, target, donor);
    if (!list_pairs(r, &pairing, donor, replacement, &pairs, err))
        return NULL;

    const struct cubin *result = splice_functions(&pairing, pairs.items, pairs.count, &culprit, err);
    if (!result && err->recompile_advice)
        error_add_way_out(err, err->recompile_advice);
    if (result)
        fill_reports(r, replacement, target, result, &pairs);
    else if (culprit < pairs.count)
        error_prefix(err, NAME_FORMAT, function_at(target, pairs.items[culprit].target)->name);
    return result;
}

/* glibc keeps one large block for the next call, where it gives many small ones back and faults them in again. */
static size_t likely_working_memory(const struct request *r)
{
    const struct cubin *target = r->target->graph;
    const size_t brought = r->count ? min64(r->replacements[0].size, MOST_RESERVED_BYTES) : 0;

    return min64(LEAST_RESERVED_BYTES + 8 * brought + 512 * target->sections.count, MOST_RESERVED_BYTES);
}

static bool splice_all(struct arena *arena, void *context, struct error *err)
{
    struct request *r = context;
    const struct cubin *current = r->target->graph;

    arena_reserve(arena, likely_working_memory(r));
    for (size_t i = 0; current && i < r->count; i++) {
        /* A splice's result must be read afresh before it can be the next one's target. */
        if (i > 0)
            current = cubin_reread(arena, current, err);
        if (current)
            current = apply(arena, r, current, &r->replacements[i], err);
    }
    return current && api_write(arena, current, r->output, &r->status, err);
}

cubinsplice_status cubinsplice_splice(const cubinsplice_cubin *target, cubinsplice_replacement *replacements,
                                      size_t count, const cubinsplice_allocator *allocator, cubinsplice_output *output,
                                      cubinsplice_error *error)
{
    struct request r = {target, replacements, count, output, CUBINSPLICE_OK};
    struct arena arena = api_arena(allocator);
    struct error err;
    const bool ok = target && output && (replacements || !count) ? arena_run(&arena, splice_all, &r, &err)
                                                                 : invalid(&err, "an argument is NULL");

    arena_release(&arena);
    return api_status(ok, r.status, &err, error);
}

cubinsplice_status cubinsplice_write(const cubinsplice_cubin *cubin, const cubinsplice_allocator *allocator,
                                     cubinsplice_output *output, cubinsplice_error *error)
{
    return cubinsplice_splice(cubin, NULL, 0, allocator, output, error);
}
