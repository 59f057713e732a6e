#include "splice/scopes.h"

#include "base/text.h"
#include "cubin/names.h"
#include "cubin/records.h"

/* From strongest to weakest. Each of the donor's files goes by the strongest that it has. */
enum evidence {
    SAME_DEFINITION, /* of a function that only one file can define, or of a static with the file's whole mark */
    SAME_PATH,
    SAME_TAIL,
    HINT,      /* the same base name, or a static or template kernel that the target has once */
    WEAK_HINT, /* such a device function, in a donor with no kernel: a callee may just be new to its file */
    NO_EVIDENCE,
};

struct marked_file {
    struct file_mark mark;
    uint32_t file;
};

typedef LIST(struct marked_file) mark_list;

struct matcher {
    struct arena *arena;
    const struct cubin *target, *donor;
    struct scopes scopes;
    enum evidence *best; /* by the donor's file */
};

static bool holds(const id_list *files, uint32_t file)
{
    for (size_t i = 0; i < files->count; i++)
        if (files->items[i] == file)
            return true;
    return false;
}

static void offer(struct matcher *m, uint32_t donor_file, uint32_t target_file, enum evidence evidence)
{
    id_list *files = &m->scopes.stands_for[donor_file];

    if (!donor_file || !target_file || evidence > m->best[donor_file])
        return;
    if (evidence < m->best[donor_file])
        files->count = 0;
    m->best[donor_file] = evidence;
    if (!holds(files, target_file))
        LIST_PUSH(m->arena, *files, target_file);
}

static mark_list list_marks(struct arena *arena, const struct cubin *cubin, const struct source_files *files)
{
    mark_list marks = {0};
    struct table seen = {0};

    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct file_mark mark = name_file_mark(symbol_at(cubin, id)->name);

        if (mark.whole.size && files->of_symbol[id] && table_add(arena, &seen, mark.whole))
            LIST_PUSH(arena, marks, (struct marked_file){mark, files->of_symbol[id]});
    }
    return marks;
}

static enum evidence compare_marks(const struct file_mark *a, const struct file_mark *b)
{
    if (span_equal(a->whole, b->whole))
        return SAME_DEFINITION;
    if (span_equal(a->path, b->path))
        return SAME_PATH;
    if (span_equal(a->tail, b->tail))
        return SAME_TAIL;
    return span_equal(a->base_name, b->base_name) ? HINT : NO_EVIDENCE;
}

static void match_marks(struct matcher *m)
{
    const mark_list ours = list_marks(m->arena, m->target, &m->scopes.target);
    const mark_list theirs = list_marks(m->arena, m->donor, &m->scopes.donor);

    for (size_t i = 0; i < theirs.count; i++)
        for (size_t j = 0; j < ours.count; j++) {
            const enum evidence evidence = compare_marks(&theirs.items[i].mark, &ours.items[j].mark);

            if (evidence != NO_EVIDENCE)
                offer(m, theirs.items[i].file, ours.items[j].file, evidence);
        }
}

static void match_functions(struct matcher *m)
{
    bool has_kernel = false;

    for (uint32_t id = 1; id < m->donor->functions.count; id++)
        has_kernel |= function_at(m->donor, id)->kernel;
    for (uint32_t id = 1; id < m->donor->functions.count; id++) {
        const struct function *function = function_at(m->donor, id);
        const bool local = symbol_is_local(symbol_at(m->donor, function->symbol));
        const uint32_t donor_file = m->scopes.donor.of_symbol[function->symbol];
        const struct namesake *all = cubin_namesakes(m->arena, m->target, function->name);

        for (const struct namesake *n = all; n; n = n->next) {
            const uint32_t file = symbol_function(m->target, n->symbol) ? m->scopes.target.of_symbol[n->symbol] : 0;

            if (!local && ELF64_ST_BIND(symbol_at(m->target, n->symbol)->entry[SASS].info) == STB_GLOBAL)
                offer(m, donor_file, file, SAME_DEFINITION);
            else if (!all->next && (function->kernel || !has_kernel))
                offer(m, donor_file, file, function->kernel ? HINT : WEAK_HINT);
        }
    }
}

struct scopes scopes_find(struct arena *arena, const struct cubin *target, const struct cubin *donor)
{
    struct matcher m = {.arena = arena, .target = target, .donor = donor};

    if (!cubin_joins_files(target))
        return m.scopes;
    m.scopes.target = source_files_find(arena, target);
    m.scopes.donor = source_files_find(arena, donor);
    m.scopes.stands_for = ARENA_NEW(arena, id_list, m.scopes.donor.count + 1);
    m.best = ARENA_NEW(arena, enum evidence, m.scopes.donor.count + 1);
    for (uint32_t file = 0; file <= m.scopes.donor.count; file++)
        m.best[file] = NO_EVIDENCE;
    match_marks(&m);
    match_functions(&m);

    /* A file can hold the definitions of several, but hints that disagree tell nothing. */
    for (uint32_t file = 1; file <= m.scopes.donor.count; file++)
        if (m.best[file] != SAME_DEFINITION && m.scopes.stands_for[file].count > 1)
            m.scopes.stands_for[file].count = 0;
    return m.scopes;
}

/* Offsets of constants are baked in, so any function may use one. */
static bool may_be_used_by(const struct scopes *scopes, const struct cubin *target, uint32_t symbol,
                           const id_list *files)
{
    struct relocation relocation;

    if (symbol_section(target, symbol_at(target, symbol))->role == ROLE_CONSTANTS)
        return true;
    for (uint32_t id = 1; id < target->functions.count; id++)
        if (holds(files, scopes->target.of_symbol[function_at(target, id)->symbol]))
            FOR_EACH_RELOCATION (relocation, target, function_at(target, id)->own[SASS][ROLE_CODE])
                if (relocation.symbol == symbol)
                    return true;
    return false;
}

enum visibility scopes_visibility(const struct scopes *scopes, const struct cubin *target, uint32_t target_symbol,
                                  const struct cubin *donor, uint32_t donor_symbol)
{
    const struct symbol *ours = symbol_at(target, target_symbol), *theirs = symbol_at(donor, donor_symbol);
    const bool our_static = symbol_is_local(ours) || name_file_mark(ours->name).whole.size;
    /* Whole-program code has only local variables, so there the binding tells nothing. */
    const bool their_static = name_file_mark(theirs->name).whole.size;

    if (!scopes->stands_for || (their_static && text_equal(ours->name, theirs->name)))
        return IN_SAME_FILE;

    const uint32_t donor_file = scopes->donor.of_symbol[donor_symbol];
    const id_list *files = &scopes->stands_for[donor_file];
    if (!our_static && !their_static)
        return VISIBLE_TO_ALL;
    /* A variable that the file shared may have been made static by the edit, or only in a copy of a part of it. */
    if (!our_static)
        return !ours->owner && may_be_used_by(scopes, target, target_symbol, files) ? UNDECIDED : HIDDEN;
    if (!donor_file && !symbol_is_local(theirs))
        return HIDDEN;
    if (!files->count)
        return scopes->target.count > 1 ? UNDECIDED : IN_SAME_FILE;
    return holds(files, scopes->target.of_symbol[target_symbol]) ? IN_SAME_FILE : HIDDEN;
}
