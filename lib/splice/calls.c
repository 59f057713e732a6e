/* Merges .nv.callgraph and .nv.prototype. */
#include "splice/passes.h"

struct call_merge {
    struct splice *s;
    struct buffer groups[CALL_GROUPS];
    struct table prototypes; /* text -> offset in the result's strings */
    uint8_t *listed;         /* by result symbol: LISTED_* */
};

enum { LISTED_ADDRESS_TAKEN = 1, LISTED_PROTOTYPE = 2 };

static void add_row(const struct call_merge *m, struct buffer *rows, uint32_t first, uint32_t second)
{
    store64(buffer_extend(m->s->arena, rows, CALL_ROW_BYTES), (uint64_t)second << 32 | first);
}

/* The linker and the driver may compare prototypes by their offset, so equal ones get the same. */
static uint32_t *prototype_offset(struct call_merge *m, const char *text)
{
    void **slot = table_slot(m->s->arena, &m->prototypes, span_of_text(text));

    if (!*slot)
        *slot = ARENA_NEW(m->s->arena, uint32_t, 1);
    return *slot;
}

static uint32_t bind_prototype(struct call_merge *m, uint32_t donor_offset)
{
    const struct cubin *target = m->s->target;
    const char *text = cubin_string(m->s->donor, donor_offset);
    uint32_t *offset = prototype_offset(m, text);

    if (*offset || !text[0])
        return *offset;

    const struct span strings = section_bytes(target, cubin_symbol_names(target));
    const uint8_t *found = memmem(strings.data, strings.size, text, strlen(text) + 1);
    return *offset = found ? (uint32_t)(found - strings.data) : cubin_add_string(m->s->result, text);
}

static bool is_gone(const struct splice *s, uint32_t target_symbol)
{
    return function_at(s->result, symbol_at(s->target, target_symbol)->owner)->removed;
}

static void keep_target_rows(struct call_merge *m)
{
    const struct splice *s = m->s;
    struct call_row row;

    FOR_EACH_CALL_ROW (row, s->target) {
        /* Whoever took a replaced function's address still has it. */
        if (row.group == ADDRESS_TAKEN ? is_gone(s, row.function) : splice_drops_symbol(s, row.function))
            continue;
        if (call_row_names_symbol(&row) && is_gone(s, row.other))
            continue;
        if (row.group == ADDRESS_TAKEN)
            m->listed[row.function] |= LISTED_ADDRESS_TAKEN;
        add_row(m, &m->groups[row.group], row.function, row.other);
    }
}

/* A function that the new code reaches only through one of the target's tables was never bound. */
static uint32_t known_symbol(const struct splice *s, uint32_t donor_symbol)
{
    const uint32_t id =
        s->symbol_map[donor_symbol] ? s->symbol_map[donor_symbol] : pairing_namesake_symbol(s->pairing, donor_symbol);

    return id != AMBIGUOUS && symbol_at(s->result, id)->name[0] ? id : 0;
}

static bool add_donor_rows(struct call_merge *m)
{
    struct splice *s = m->s;
    struct call_row row;

    FOR_EACH_CALL_ROW (row, s->donor) {
        const uint32_t function = s->symbol_map[row.function];
        const bool moved = s->destination[symbol_at(s->donor, row.function)->owner];

        if (!function || (row.group == ADDRESS_TAKEN ? m->listed[function] & LISTED_ADDRESS_TAKEN : !moved))
            continue;

        const uint32_t other = call_row_names_symbol(&row) ? known_symbol(s, row.other) : bind_prototype(m, row.other);
        if (call_row_names_symbol(&row) && !other)
            continue;
        if (!s->target->module[SASS][ROLE_CALLGRAPH] && (row.group != CALLS || symbol_function(s->result, other)))
            return refuse(s->err,
                          "it calls device functions, and the program's module has no call graph to record that "
                          "in; compile it without -rdc");
        add_row(m, &m->groups[row.group], function, other);
    }
    return true;
}

static void merge_prototypes(struct call_merge *m)
{
    struct splice *s = m->s;
    const struct span ours = section_bytes(s->target, s->target->module[SASS][ROLE_PROTOTYPES]);
    const struct span theirs = section_bytes(s->donor, s->donor->module[SASS][ROLE_PROTOTYPES]);
    struct buffer rows = {0};

    /* Whole-program code has none. */
    if (!s->result->module[SASS][ROLE_PROTOTYPES] && !s->links && !cubin_is_relocatable(s->result))
        return;
    buffer_reserve(s->arena, &rows, ours.size + theirs.size);
    for (size_t at = 0; at < ours.size; at += CALL_ROW_BYTES) {
        const uint32_t symbol = load32(ours.data + at);

        if (!is_gone(s, symbol)) {
            m->listed[symbol] |= LISTED_PROTOTYPE;
            add_row(m, &rows, symbol, load32(ours.data + at + 4));
        }
    }
    for (size_t at = 0; at < theirs.size; at += CALL_ROW_BYTES) {
        const uint32_t symbol = s->symbol_map[load32(theirs.data + at)];

        /* nvlink lists a function for its callers' sake, and a new body gives it none. */
        const bool replaced =
            s->links && symbol < s->target->symbols.count && s->source[symbol_function(s->target, symbol)];

        if (symbol && !replaced && !(m->listed[symbol] & LISTED_PROTOTYPE))
            add_row(m, &rows, symbol, bind_prototype(m, load32(theirs.data + at + 4)));
    }
    if (rows.size || ours.size)
        section_at(s->result, splice_module_section(s, ROLE_PROTOTYPES))->bytes = rows;
}

bool merge_call_graph(struct splice *s)
{
    struct call_merge m = {.s = s, .listed = ARENA_NEW(s->arena, uint8_t, s->result->symbols.count)};
    struct buffer rows = {0};

    keep_target_rows(&m);
    if (!add_donor_rows(&m))
        return false;
    merge_prototypes(&m);
    for (enum call_group group = CALLS; group < CALL_GROUPS; group++) {
        add_row(&m, &rows, 0, 0u - group);
        buffer_append(s->arena, &rows, buffer_span(m.groups[group]));
    }
    FOR_EACH_SIDE (side)
        if (s->result->module[side][ROLE_CALLGRAPH])
            section_at(s->result, s->result->module[side][ROLE_CALLGRAPH])->bytes = buffer_borrow(buffer_span(rows));
    return true;
}
