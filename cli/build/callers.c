/*
 * Tells from the target whether the promise `separate` holds: that no code which stays was compiled for the old body
 * of a changed function.
 */
#include "build/build.h"
#include "cubin/call_graph.h"
#include "cubin/source_files.h"
#include "splice/pairing.h"

/* The arrays are by the target's function id. */
struct survey {
    const struct cubin *target;
    struct call_graph calls;
    struct source_files files;
    bool *in_source, *replaced;
};

/* 0 if it is not known. */
static uint32_t file_of(const struct survey *s, uint32_t function)
{
    return s->files.of_symbol[function_at(s->target, function)->symbol];
}

/* Any file may have had the body of an inline function or a template. */
static bool has_one_definition(const struct survey *s, uint32_t function)
{
    return ELF64_ST_BIND(symbol_at(s->target, function_at(s->target, function)->symbol)->entry[SASS].info) ==
           STB_GLOBAL;
}

/* What the source leaves out of the program's file may have the old body inlined. */
static bool source_covers_file(const struct survey *s, uint32_t file)
{
    for (uint32_t id = 1; id < s->target->functions.count; id++)
        if (!s->in_source[id] && (file_of(s, id) == file || !file_of(s, id)) &&
            (function_at(s->target, id)->kernel || has_one_definition(s, id) || s->calls.address_taken[id]))
            return false;
    return true;
}

static bool is_separate(const struct survey *s, uint32_t function)
{
    const id_list *callers = &s->calls.direct_callers[function];
    const uint32_t file = file_of(s, function);

    for (size_t i = 0; i < callers->count; i++) {
        const uint32_t caller = callers->items[i];

        if (!s->replaced[caller] && (!has_one_definition(s, function) || s->in_source[caller] || !file_of(s, caller) ||
                                     file_of(s, caller) == file))
            return false;
    }
    return file && source_covers_file(s, file);
}

bool build_callers_are_separate(const struct job *j, const struct cubin *edited)
{
    struct arena *arena = j->b->arena;
    const struct cubin *target = j->module.unit.cubin;

    if (j->changed.count == j->changed_kernels.count || !j->module.listed->recipe.separate ||
        !cubin_joins_files(target))
        return false;

    struct pairing pairing = pairing_begin(arena, target, edited);
    const struct survey s = {target, call_graph_build(arena, target), source_files_find(arena, target),
                             ARENA_NEW(arena, bool, target->functions.count),
                             ARENA_NEW(arena, bool, target->functions.count)};
    for (uint32_t id = 1; id < edited->functions.count; id++) {
        const uint32_t namesake = pairing_namesake(&pairing, id);

        if (namesake == AMBIGUOUS || !namesake)
            continue;

        const bool differs = pairing_compare(&pairing, id)->likeness == LIKENESS_CHANGED;
        s.in_source[namesake] = true;
        s.replaced[namesake] = differs && text_is_among(function_at(edited, id)->name, &j->changed);
        /* What was not picked may differ because it has the function inlined. */
        if (j->b->picked && differs && !build_wants(j->b, function_at(edited, id)->name))
            return false;
    }
    for (uint32_t id = 1; id < target->functions.count; id++)
        if (s.replaced[id] && !function_at(target, id)->kernel && !is_separate(&s, id))
            return false;
    return true;
}
