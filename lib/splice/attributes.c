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

static bool keep_target_records(struct splice *s, enum side side, struct buffer *records)
{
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
    }
    return true;
}

static bool add_donor_records(struct splice *s, enum side side, struct buffer *records)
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
        /* Linking turns each function's own bound into one total for each kernel. */
        if (!s->links || attribute.id != ATTR_MAX_STACK_SIZE)
            append_record(s, records, &attribute, s->symbol_map[symbol], from);
        if (s->links && attribute.id == ATTR_REGCOUNT && from->kernel)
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
        struct buffer records = {0};

        if (!info)
            continue;
        buffer_reserve(s->arena, &records,
                       section_size(s->target, info) + section_size(s->donor, s->donor->module[side][ROLE_INFO]));
        if (!keep_target_records(s, side, &records) || !add_donor_records(s, side, &records))
            return false;
        section_at(s->result, info)->bytes = records;
    }
    if (compat && !span_equal(section_bytes(s->target, compat), section_bytes(s->donor, donor_compat)))
        FOR_EACH_ATTRIBUTE (attribute, s->donor, donor_compat)
            if (!merge_compat_record(s, compat, &attribute))
                return false;
    return true;
}
