/* Merges the module-wide attributes: .nv.info on both sides, and .nv.compat. */
#include "cubin/function.h"
#include "splice/passes.h"

static void append_resource(struct splice *s, struct buffer *records, uint8_t id, uint32_t symbol, uint32_t value)
{
    const uint32_t words[] = {symbol, value};

    attribute_append(s->arena, records,
                     &(struct attribute){.format = FORMAT_SIZED, .id = id, .payload = span_of(words, sizeof words)});
}

/* Copies a record about `symbol` of the result, with what linking has made of a kernel's needs. */
static void append_record(struct splice *s, struct buffer *records, const struct attribute *attribute, uint32_t symbol,
                          const struct function *before)
{
    const struct function *after = function_at(s->result, symbol_function(s->result, symbol));
    uint8_t *payload = buffer_extend(s->arena, records, attribute->record.size) + ATTRIBUTE_HEADER_BYTES;

    memcpy(payload - ATTRIBUTE_HEADER_BYTES, attribute->record.data, attribute->record.size);
    store32(payload, symbol);
    if (!after->kernel || attribute->payload.size < 8)
        return;
    if (attribute->id == ATTR_REGCOUNT && after->registers != before->registers)
        store32(payload + 4, after->registers);
    if (attribute->id == ATTR_MIN_STACK_SIZE && after->stack != before->stack)
        store32(payload + 4, after->stack);
}

/* A replaced function's records keep their places, since their order shows a later splice the module's files. */
static uint8_t bit_if_kept_in_place(uint8_t id)
{
    switch (id) {
    case ATTR_REGCOUNT:
        return 1u << 0;
    case ATTR_FRAME_SIZE:
        return 1u << 1;
    case ATTR_MIN_STACK_SIZE:
        return 1u << 2;
    default:
        return 0;
    }
}

static uint32_t resource_of(const struct function *function, uint8_t id)
{
    if (id == ATTR_REGCOUNT)
        return function->registers;
    return id == ATTR_FRAME_SIZE ? function->frame : function->stack;
}

/* Writes the new body's value in an old record's place. `renewed` has that record's bit for each result function. */
static void renew_record(struct splice *s, struct buffer *records, const struct attribute *attribute, uint8_t *renewed)
{
    const uint32_t symbol = attribute_word(attribute, 0), id = symbol_function(s->target, symbol);
    const struct function *function = function_at(s->result, id);

    if (!s->source[id] || !bit_if_kept_in_place(attribute->id))
        return;
    renewed[id] |= bit_if_kept_in_place(attribute->id);
    append_resource(s, records, attribute->id, symbol, resource_of(function, attribute->id));
}

static bool keep_target_records(struct splice *s, enum side side, struct buffer *records, uint8_t *renewed)
{
    const bool keeps_order = side == SASS && (cubin_joins_files(s->target) || cubin_is_relocatable(s->target));
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, s->target, s->target->module[side][ROLE_INFO]) {
        const uint32_t symbol = attribute_word(&attribute, 0);
        const bool dropped = symbol < s->target->symbols.count && splice_drops_symbol(s, symbol);

        if (dropped && attribute_types[attribute.id].kind == ATTRIBUTE_UNKNOWN)
            return refuse(s->err,
                          "the module's attribute %#04x is not understood, and may describe the old body; rebuild "
                          "the program instead",
                          attribute.id);
        if (attribute_symbol_count(&attribute) != 1)
            buffer_append(s->arena, records, attribute.record);
        else if (!dropped)
            append_record(s, records, &attribute, symbol, function_at(s->target, symbol_at(s->target, symbol)->owner));
        else if (keeps_order)
            renew_record(s, records, &attribute, renewed);
    }
    return true;
}

static bool add_donor_records(struct splice *s, enum side side, struct buffer *records, const uint8_t *renewed)
{
    struct attribute attribute, existing;

    FOR_EACH_ATTRIBUTE (attribute, s->donor, s->donor->module[side][ROLE_INFO]) {
        if (attribute_symbol_count(&attribute) != 1) {
            if (attribute.id == ATTR_MERCURY_ISA_VERSION ||
                (attribute.format != FORMAT_SIZED &&
                 attribute_find(s->target, s->target->module[side][ROLE_INFO], attribute.id, &existing)))
                continue;
            if (attribute.id != ATTR_GEN_ERRBAR_AT_EXIT)
                return refuse(s->err,
                              "the replacement's module attribute %#04x is not understood; build it with the "
                              "program's toolkit and flags",
                              attribute.id);
            buffer_append(s->arena, records, attribute.record);
            continue;
        }

        const uint32_t symbol = attribute_word(&attribute, 0), owner = symbol_at(s->donor, symbol)->owner;
        const struct function *from = function_at(s->donor, owner);
        if (!s->destination[owner] || !s->symbol_map[symbol])
            continue;

        const uint8_t done = symbol == from->symbol ? renewed[s->destination[owner]] : 0;
        /* Linking turns each function's own bound into one total for each kernel. */
        if (!(done & bit_if_kept_in_place(attribute.id)) && (!s->links || attribute.id != ATTR_MAX_STACK_SIZE))
            append_record(s, records, &attribute, s->symbol_map[symbol], from);
        if (s->links && attribute.id == ATTR_REGCOUNT && from->kernel &&
            !(done & bit_if_kept_in_place(ATTR_MIN_STACK_SIZE)))
            append_resource(s, records, ATTR_MIN_STACK_SIZE, s->symbol_map[symbol],
                            function_at(s->result, s->destination[owner])->stack);
    }
    return true;
}

/* The module needs whatever either part needs, and may take only the short cuts that both allow. */
static bool merge_compat_record(struct splice *s, uint32_t section, const struct attribute *theirs)
{
    struct attribute merged;
    const bool present = attribute_find(s->result, section, theirs->id, &merged);

    if (theirs->id == COMPAT_ARCH_SPECIFIC || span_equal(merged.record, theirs->record))
        return true;
    if (!present)
        merged = (struct attribute){.format = theirs->format, .id = theirs->id};
    switch (theirs->id) {
    case COMPAT_ISA_CLASS:
    case COMPAT_TCGEN05_MMA:
        merged.value = (uint16_t)max32(merged.value, theirs->value);
        break;
    case COMPAT_TENSORMAP:
        merged.value |= theirs->value;
        break;
    case COMPAT_OPPORTUNISTIC_FINALIZATION:
    case COMPAT_FASTPATH_FINALIZE: {
        uint8_t *allowed = arena_copy(s->arena, merged.payload);

        for (size_t i = 0; i < merged.payload.size; i++)
            allowed[i] &= i < theirs->payload.size ? theirs->payload.data[i] : 0;
        merged.payload.data = allowed;
        merged.value &= theirs->value;
        if (!present)
            return true;
        break;
    }
    default:
        return refuse(s->err,
                      "its compatibility record %#04x is not the program's; build it with CUDA %u.%u, as the "
                      "program was",
                      theirs->id, cubin_toolkit(s->target) / 10, cubin_toolkit(s->target) % 10);
    }
    attribute_set(s->result, section, &merged);
    return true;
}

bool merge_module_attributes(struct splice *s)
{
    const uint32_t compat = s->result->module[SASS][ROLE_COMPAT], donor_compat = s->donor->module[SASS][ROLE_COMPAT];
    struct attribute attribute;

    FOR_EACH_SIDE (side) {
        const uint32_t info = s->result->module[side][ROLE_INFO];
        uint8_t *renewed = ARENA_NEW(s->arena, uint8_t, s->result->functions.count);
        struct buffer records = {0};

        if (!info)
            continue;
        buffer_reserve(s->arena, &records,
                       section_size(s->target, info) + section_size(s->donor, s->donor->module[side][ROLE_INFO]));
        if (!keep_target_records(s, side, &records, renewed) || !add_donor_records(s, side, &records, renewed))
            return false;
        section_at(s->result, info)->bytes = records;
    }
    if (compat && !span_equal(section_bytes(s->target, compat), section_bytes(s->donor, donor_compat)))
        FOR_EACH_ATTRIBUTE (attribute, s->donor, donor_compat)
            if (!merge_compat_record(s, compat, &attribute))
                return false;
    return true;
}
