#include "splice/linking.h"

#include "base/text.h"
#include "cubin/sass.h"

uint32_t link_kept_type(uint32_t type)
{
    switch (type) {
    case R_CUDA_UNIFIED:
        return R_CUDA_64;
    case R_CUDA_UNIFIED32_LO_32:
        return R_CUDA_ABS32_LO_32;
    case R_CUDA_UNIFIED32_HI_32:
        return R_CUDA_ABS32_HI_32;
    case R_MERCURY_UNIFIED:
        return R_MERCURY_ABS64;
    case R_MERCURY_UNIFIED32_LO:
        return R_MERCURY_ABS32_LO;
    case R_MERCURY_UNIFIED32_HI:
        return R_MERCURY_ABS32_HI;
    default:
        return type;
    }
}

enum link_action link_action(const struct cubin *cubin, const struct relocation *relocation)
{
    const struct symbol *symbol = symbol_at(cubin, relocation->symbol);

    switch (link_kept_type(relocation->type)) {
    case R_CUDA_ABS32_32:
    case R_CUDA_ABS16_32:
    case R_CUDA_ABS24_40:
    case R_CUDA_CONST_FIELD19_40:
    case R_CUDA_CONST_FIELD21_38:
    case R_CUDA_CONST_FIELD22_37:
    case R_MERCURY_ABS16:
        return LINK_RESOLVE;
    case R_MERCURY_ABS32:
        return text_starts_with(symbol->name, RESERVED_SYMBOL_PREFIX) ? LINK_KEEP : LINK_RESOLVE;
    case R_CUDA_YIELD_OPCODE9_0:
    case R_CUDA_YIELD_CLEAR_PRED4_87:
    case R_CUDA_UNUSED_CLEAR64:
    case R_MERCURY_UNUSED_CLEAR64:
        return LINK_DROP;
    case R_CUDA_ABS56_16_34:
    case R_MERCURY_ABS64:
        /* An indirect call adds the offset of the unified function table, which is 0 where there is none. */
        if (text_equal(symbol->name, "__UFT_OFFSET"))
            return LINK_DROP;
        return relocation->type == R_CUDA_ABS56_16_34 ? LINK_UNKNOWN : LINK_KEEP;
    case R_CUDA_64:
    case R_CUDA_G64:
    case R_CUDA_ABS32_LO_32:
    case R_CUDA_ABS32_HI_32:
    case R_CUDA_FUNC_DESC_64:
    case R_CUDA_FUNC_DESC32_LO_32:
    case R_CUDA_FUNC_DESC32_HI_32:
    case R_CUDA_ABS47_34:
    case R_CUDA_ABS55_16_34:
    case R_MERCURY_G64:
    case R_MERCURY_ABS32_LO:
    case R_MERCURY_ABS32_HI:
    case R_MERCURY_PROG_REL64:
    case R_MERCURY_PROG_REL32:
    case R_MERCURY_ABS_PROG_REL32_LO:
    case R_MERCURY_ABS_PROG_REL32_HI:
    case R_MERCURY_ABS_PROG_REL64:
        return symbol_is_shared(symbol) ? LINK_UNKNOWN : LINK_KEEP;
    default:
        return LINK_UNKNOWN;
    }
}

struct offset_form {
    uint32_t type;
    struct field field;
    unsigned unit;
    bool has_bank;
};

/* NULL also if the relocation lies outside the code. */
static const struct offset_form *form_of(struct span code, const struct relocation *relocation)
{
    static const struct offset_form forms[] = {
        {R_CUDA_ABS32_32, {32, 32}, 1, false},        {R_CUDA_ABS16_32, {32, 16}, 1, false},
        {R_CUDA_ABS24_40, {40, 24}, 1, false},        {R_CUDA_CONST_FIELD19_40, {40, 14}, 4, true},
        {R_CUDA_CONST_FIELD21_38, {38, 16}, 1, true}, {R_CUDA_CONST_FIELD22_37, {37, 17}, 1, true},
    };

    for (size_t i = 0; i < COUNT_OF(forms); i++)
        if (forms[i].type == relocation->type && span_holds(code, relocation->offset, INSTRUCTION_BYTES))
            return &forms[i];
    return NULL;
}

static uint64_t addend_of(const uint8_t *code, const struct relocation *relocation, const struct offset_form *form)
{
    return relocation->form == FORM_RELA ? (uint64_t)relocation->addend
                                         : field_get(load64(code + relocation->offset), form->field) * form->unit;
}

bool link_resolve(uint8_t *code, size_t size, const struct relocation *relocation, unsigned bank, uint64_t offset)
{
    const struct offset_form *form = form_of(span_of(code, size), relocation);

    if (!form)
        return false;

    /* Jump tables have a negative addend, which wraps around in the field. */
    const uint64_t sum = offset + addend_of(code, relocation, form);
    const uint64_t word = field_set(load64(code + relocation->offset), form->field, sum / form->unit);
    store64(code + relocation->offset, form->has_bank ? field_set(word, FIELD_BANK, bank) : word);
    return sum % form->unit == 0 && offset / form->unit < UINT64_C(1) << form->field.width;
}

bool link_read_offset(struct span unlinked, struct span linked, const struct relocation *relocation, uint64_t *offset)
{
    const struct offset_form *form = unlinked.size == linked.size ? form_of(linked, relocation) : NULL;

    if (!form)
        return false;

    const uint64_t sum = field_get(load64(linked.data + relocation->offset), form->field) * form->unit;
    *offset = (sum - addend_of(unlinked.data, relocation, form)) % ((uint64_t)form->unit << form->field.width);
    return true;
}

bool link_resolve_in_capsule(uint8_t *capsule, size_t size, size_t position, const struct relocation *relocation,
                             uint64_t offset)
{
    const size_t width = link_capsule_width(relocation);
    uint8_t value[sizeof(uint64_t)] = {0};

    if (!span_holds(span_of(capsule, size), position, width) || memcmp(capsule + position, value, width) != 0)
        return false;
    store64(value, offset + (uint64_t)relocation->addend);
    memcpy(capsule + position, value, width);
    return true;
}
