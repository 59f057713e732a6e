/* The records inside sections: attributes, relocations and call-graph rows. */
#pragma once

#include "cubin/cubin.h"

/* The last step of cubin_connect(). On its way it notes each function's registers, stack and foreign sections. */
bool cubin_check_records(struct cubin *cubin, struct error *err);

/* ---- Attributes: .nv.info and .nv.compat ---- */

#define ATTRIBUTE_HEADER_BYTES 4u

struct attribute {
    uint8_t format;
    uint8_t id;
    uint16_t value; /* the payload's length, under FORMAT_SIZED */
    struct span payload;
    struct span record;
};

/* Takes the next record off `rest`. False at the end, or at a record that is cut short. */
static inline bool attribute_next(struct span *rest, struct attribute *attribute)
{
    if (rest->size < ATTRIBUTE_HEADER_BYTES)
        return false;
    attribute->format = rest->data[0];
    attribute->id = rest->data[1];
    attribute->value = load16(rest->data + 2);

    const size_t payload_size = attribute->format == FORMAT_SIZED ? attribute->value : 0;
    if (payload_size > rest->size - ATTRIBUTE_HEADER_BYTES)
        return false;
    attribute->payload = span_of(rest->data + ATTRIBUTE_HEADER_BYTES, payload_size);
    attribute->record = span_of(rest->data, ATTRIBUTE_HEADER_BYTES + payload_size);
    *rest = span_of(rest->data + attribute->record.size, rest->size - attribute->record.size);
    return true;
}

#define FOR_EACH_ATTRIBUTE(attribute, cubin, section) \
    for (struct span attribute##_rest = section_bytes(cubin, section); attribute_next(&attribute##_rest, &(attribute));)

/* 0 past the payload's end. */
static inline uint32_t attribute_word(const struct attribute *attribute, size_t index)
{
    return span_holds(attribute->payload, index * 4, 4) ? load32(attribute->payload.data + index * 4) : 0;
}

enum attribute_kind {
    ATTRIBUTE_UNKNOWN, /* it may hold an index */
    ATTRIBUTE_PLAIN,
    ATTRIBUTE_SYMBOL_FIRST,
    ATTRIBUTE_SYMBOLS,
};

struct attribute_type {
    const char *name; /* as cuobjdump prints it, without EIATTR_; NULL if it has none that we know */
    enum attribute_kind kind;
};

extern const struct attribute_type attribute_types[256];

/* Whether we know all the indices that it holds. Only a payload has room for one. */
static inline bool attribute_is_understood(const struct attribute *attribute)
{
    return attribute->format != FORMAT_SIZED || attribute_types[attribute->id].kind != ATTRIBUTE_UNKNOWN;
}

/* How many of the payload's first words are symbols. */
static inline size_t attribute_symbol_count(const struct attribute *attribute)
{
    const enum attribute_kind kind = attribute_types[attribute->id].kind;
    const size_t words = attribute->payload.size / 4;

    if (kind == ATTRIBUTE_SYMBOLS)
        return words;
    return kind == ATTRIBUTE_SYMBOL_FIRST ? min64(words, 1) : 0;
}

bool attribute_find(const struct cubin *cubin, uint32_t section, uint8_t id, struct attribute *found);

/* Its value or first word; 0 if it is absent. */
uint32_t attribute_number(const struct cubin *cubin, uint32_t section, uint8_t id);

void attribute_append(struct arena *arena, struct buffer *records, const struct attribute *attribute);
void attribute_remove(struct cubin *cubin, uint32_t section, uint8_t id);
void attribute_set(struct cubin *cubin, uint32_t section, const struct attribute *attribute);

/* ---- Relocations ---- */

struct relocation {
    uint64_t offset;
    uint32_t type;
    uint32_t symbol;
    int64_t addend; /* 0 under FORM_REL, which keeps it in the field */
    enum relocation_form form;
};

static inline size_t relocation_size(enum relocation_form form)
{
    return form == FORM_REL ? sizeof(Elf64_Rel) : sizeof(Elf64_Rela);
}

struct relocation_cursor {
    struct span rest[RELOCATION_FORMS];
};

static inline struct relocation_cursor relocations_of(const struct cubin *cubin, uint32_t section)
{
    const uint32_t *ids = section_at(cubin, section)->relocations;

    return (struct relocation_cursor){
        {buffer_span(section_at(cubin, ids[FORM_REL])->bytes), buffer_span(section_at(cubin, ids[FORM_RELA])->bytes)}};
}

static inline bool relocation_next(struct relocation_cursor *cursor, struct relocation *relocation)
{
    const enum relocation_form form = cursor->rest[FORM_REL].size ? FORM_REL : FORM_RELA;
    struct span *rest = form == FORM_REL ? &cursor->rest[FORM_REL] : &cursor->rest[FORM_RELA];

    if (!rest->size)
        return false;

    const uint64_t info = load64(rest->data + offsetof(Elf64_Rel, r_info));
    *relocation =
        (struct relocation){load64(rest->data), (uint32_t)ELF64_R_TYPE(info), (uint32_t)ELF64_R_SYM(info), 0, form};
    if (form == FORM_RELA)
        relocation->addend = (int64_t)load64(rest->data + offsetof(Elf64_Rela, r_addend));
    *rest = span_of(rest->data + relocation_size(form), rest->size - relocation_size(form));
    return true;
}

/* Visits the relocations that apply to `section`, as they were when the loop began. */
#define FOR_EACH_RELOCATION(relocation, cubin, section)                                 \
    for (struct relocation_cursor relocation##_cursor = relocations_of(cubin, section); \
         relocation_next(&relocation##_cursor, &(relocation));)

static inline void relocation_encode(struct arena *arena, struct buffer *records, const struct relocation *relocation)
{
    uint8_t *at = buffer_extend(arena, records, relocation_size(relocation->form));

    store64(at, relocation->offset);
    store64(at + offsetof(Elf64_Rel, r_info), ELF64_R_INFO(relocation->symbol, relocation->type));
    if (relocation->form == FORM_RELA)
        store64(at + offsetof(Elf64_Rela, r_addend), (uint64_t)relocation->addend);
}

/* The section for `section`'s relocations of that form, which is made if it is missing. */
uint32_t relocation_section(struct cubin *cubin, uint32_t section, enum relocation_form form);

static inline void relocation_add(struct cubin *cubin, uint32_t section, const struct relocation *relocation)
{
    uint32_t records = section_at(cubin, section)->relocations[relocation->form];

    if (!records)
        records = relocation_section(cubin, section, relocation->form);
    relocation_encode(cubin->arena, &section_at(cubin, records)->bytes, relocation);
}

void relocations_clear(struct cubin *cubin, uint32_t section);
size_t relocation_count(const struct cubin *cubin, uint32_t section);

typedef LIST(struct relocation) relocation_list;

/* Those from offset `start` up to `end`, in order of offset, and counted from `start`. */
relocation_list relocations_sorted(struct arena *arena, const struct cubin *cubin, uint32_t section, uint64_t start,
                                   uint64_t end);

/* ---- .nv.callgraph ---- */

#define CALL_ROW_BYTES 8u

struct call_row {
    enum call_group group;
    uint32_t function; /* symbol */
    uint32_t other;    /* a symbol, or a prototype's offset in the string table */
};

static inline bool call_row_names_symbol(const struct call_row *row)
{
    return row->group == CALLS || row->group == REACHES_ADDRESS;
}

/* `row` carries the group from one call to the next. */
static inline bool call_row_next(struct span *rest, struct call_row *row)
{
    while (rest->size >= CALL_ROW_BYTES) {
        row->function = load32(rest->data);
        row->other = load32(rest->data + 4);
        *rest = span_of(rest->data + CALL_ROW_BYTES, rest->size - CALL_ROW_BYTES);
        if (row->function)
            return true;
        row->group = (enum call_group)(0u - row->other);
    }
    return false;
}

#define FOR_EACH_CALL_ROW(row, cubin)                                                                             \
    for (struct span row##_rest = ((row).group = 0, section_bytes(cubin, (cubin)->module[SASS][ROLE_CALLGRAPH])); \
         call_row_next(&row##_rest, &(row));)
