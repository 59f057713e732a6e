#include "cubin/frames.h"
#include "cubin/records.h"
#include "splice/cutter.h"

uint32_t cut_string(struct cutter *c, const char *text)
{
    struct buffer *strings = &kept_section(c, cubin_symbol_names(c->whole))->bytes;

    if (!text[0])
        return 0;

    void **offset = table_slot(c->arena, &c->strings, span_of_text(text));
    if (!*offset) {
        *offset = (void *)(uintptr_t)strings->size;
        buffer_append(c->arena, strings, span_of(text, strlen(text) + 1));
    }
    return (uint32_t)(uintptr_t)*offset;
}

static bool stays(const struct cutter *c, uint32_t symbol)
{
    return !symbol || c->symbol_index[symbol];
}

static uint32_t needed_symbol(struct cutter *c, uint32_t symbol)
{
    c->certain &= stays(c, symbol);
    return c->symbol_index[symbol];
}

static void cut_attributes(struct cutter *c, uint32_t id)
{
    struct buffer records = {0};
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, c->whole, id) {
        const size_t symbols = attribute_symbol_count(&attribute), start = records.size;

        c->certain &= attribute_is_understood(&attribute);
        if (!section_at(c->whole, id)->owner && symbols == 1 && !stays(c, attribute_word(&attribute, 0)))
            continue;
        buffer_append(c->arena, &records, attribute.record);
        for (size_t i = 0; i < symbols; i++)
            store32(buffer_edit(c->arena, &records) + start + ATTRIBUTE_HEADER_BYTES + 4 * i,
                    needed_symbol(c, attribute_word(&attribute, i)));
    }
    kept_section(c, id)->bytes = records;
}

static void add_row(struct cutter *c, struct buffer *rows, uint32_t first, uint32_t second)
{
    buffer_append32(c->arena, rows, first);
    buffer_append32(c->arena, rows, second);
}

static struct buffer cut_call_graph(struct cutter *c)
{
    struct buffer groups[CALL_GROUPS] = {0}, rows = {0};
    struct call_row row;

    FOR_EACH_CALL_ROW (row, c->whole)
        if (stays(c, row.function))
            add_row(c, &groups[row.group], c->symbol_index[row.function],
                    call_row_names_symbol(&row) ? needed_symbol(c, row.other)
                                                : cut_string(c, cubin_string(c->whole, row.other)));
    for (enum call_group group = CALLS; group < CALL_GROUPS; group++) {
        add_row(c, &rows, 0, 0u - group);
        buffer_append(c->arena, &rows, buffer_span(groups[group]));
    }
    return rows;
}

static struct buffer cut_prototypes(struct cutter *c, struct span all)
{
    struct buffer rows = {0};

    for (size_t at = 0; at + CALL_ROW_BYTES <= all.size; at += CALL_ROW_BYTES) {
        const uint32_t symbol = load32(all.data + at);

        if (symbol < c->whole->symbols.count && stays(c, symbol))
            add_row(c, &rows, c->symbol_index[symbol],
                    cut_string(c, cubin_string(c->whole, load32(all.data + at + 4))));
    }
    return rows;
}

static void keep_relocation(struct cutter *c, uint32_t section, struct relocation relocation)
{
    relocation.symbol = needed_symbol(c, relocation.symbol);
    relocation_encode(c->arena, &kept_section(c, section_at(c->whole, section)->relocations[relocation.form])->bytes,
                      &relocation);
}

static void cut_frames(struct cutter *c, uint32_t id)
{
    struct frames frames = {.cubin = c->whole, .section = id};
    struct buffer bytes = {0};
    struct relocation relocation;

    if (!frames_read(c->arena, &frames)) {
        c->certain = false;
        return;
    }
    for (size_t i = 0; i < frames.records.count; i++)
        if (c->reach.functions[frames.records.items[i].owner])
            frames_copy_record(c->arena, &frames, &frames.records.items[i], &bytes);
    FOR_EACH_RELOCATION (relocation, c->whole, id) {
        const struct frame_record *record = frames_record_at(&frames, relocation.offset);

        if (!record->wanted)
            continue;
        /* The record's pointer to its CIE is in place already. */
        if (relocation.symbol && relocation.symbol == section_at(c->whole, id)->symbol)
            continue;
        relocation.offset += record->shift;
        keep_relocation(c, id, relocation);
    }
    kept_section(c, id)->bytes = bytes;
}

static const struct piece *piece_at(const piece_list *pieces, uint64_t offset)
{
    size_t low = 0, high = pieces->count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (pieces->items[middle].start <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low && offset - pieces->items[low - 1].start < pieces->items[low - 1].size ? &pieces->items[low - 1] : NULL;
}

static void cut_relocations(struct cutter *c, uint32_t id)
{
    const enum role role = section_at(c->whole, id)->role;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, c->whole, id) {
        const struct piece *piece = role == ROLE_GLOBAL_INIT ? piece_at(&c->initialised, relocation.offset) : NULL;

        if (role == ROLE_GLOBAL_INIT && !piece)
            continue;
        if ((role == ROLE_ADDRESSES || role == ROLE_CONSTANTS) && !stays(c, relocation.symbol))
            continue;
        relocation.offset += piece ? piece->new_start - piece->start : 0;
        keep_relocation(c, id, relocation);
    }
}

void cut_records(struct cutter *c)
{
    for (size_t i = 1; i < c->sections.count; i++)
        if (section_at(c->whole, c->sections.items[i])->role == ROLE_RELOCATIONS)
            kept_section(c, c->sections.items[i])->bytes = (struct buffer){0};
    for (size_t i = 1; i < c->sections.count; i++) {
        const uint32_t id = c->sections.items[i];
        const enum role role = section_at(c->whole, id)->role;

        if (role == ROLE_INFO)
            cut_attributes(c, id);
        else if (role == ROLE_CALLGRAPH)
            kept_section(c, id)->bytes = cut_call_graph(c);
        else if (role == ROLE_PROTOTYPES)
            kept_section(c, id)->bytes = cut_prototypes(c, section_bytes(c->whole, id));
        if (role == ROLE_FRAMES)
            cut_frames(c, id);
        else
            cut_relocations(c, id);
    }
}
