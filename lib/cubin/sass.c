#include "cubin/sass.h"

#define FIELD_OPCODE ((struct field){0, 12})
#define FIELD_OPERAND_FORM ((struct field){9, 3})
#define FIELD_DESTINATION ((struct field){16, 8})
#define FIELD_SOURCE ((struct field){24, 8})

enum {
    FORM_CONSTANT_LAST = 3,
    FORM_CONSTANT_MIDDLE = 5,
    OPCODE_CALL_RELATIVE_REGISTER = 0x344,
    OPCODE_MOV_IMMEDIATE = 0x802,
    OPCODE_IMAD_MOV_IMMEDIATE = 0x424,
    OPCODE_UMOV_IMMEDIATE = 0x882,
    OPCODE_ACQBULK = 0x82e,
    OPCODE_BAR = 0xb1d, /* it has the form of a constant operand, with the barrier for the bank */
    OPCODE_LDC = 0xb82,
    OPCODE_LDCU = 0x7ac,
    OPCODE_ULDC_INDEXED = 0xabb,
    ZERO_REGISTER = 0xff,
    FARTHEST_INDEX_MOVE = 64, /* instructions */
};

bool sass_constant_operand(uint64_t word, unsigned bank, struct constant_operand *operand)
{
    const uint64_t form = field_get(word, FIELD_OPERAND_FORM), opcode = field_get(word, FIELD_OPCODE);

    if (field_get(word, FIELD_BANK) != bank || opcode == OPCODE_BAR ||
        (form != FORM_CONSTANT_LAST && form != FORM_CONSTANT_MIDDLE))
        return false;
    operand->offset_field = opcode == OPCODE_LDCU ? (struct field){37, 17} : (struct field){38, 16};
    operand->offset = (uint32_t)field_get(word, operand->offset_field);
    operand->indexed = opcode == OPCODE_ULDC_INDEXED || ((opcode == OPCODE_LDC || opcode == OPCODE_LDCU) &&
                                                         field_get(word, FIELD_SOURCE) != ZERO_REGISTER);
    return true;
}

bool sass_reads_bank(struct span code, unsigned bank)
{
    struct constant_operand operand;

    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        if (sass_constant_operand(load64(code.data + at), bank, &operand))
            return true;
    return false;
}

bool sass_takes_constant_address(struct span code, unsigned sm)
{
    /* Where the driver puts bank 3's address in bank 0. */
    const uint32_t base = sm >= 100 ? 0x120 : sm >= 90 ? 0xd0 : 0x50;
    struct constant_operand operand;

    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        if (sass_constant_operand(load64(code.data + at), 0, &operand) && operand.offset == base)
            return true;
    return false;
}

bool sass_find_index_move(struct span code, size_t at, size_t *move)
{
    const uint64_t load = load64(code.data + at);
    const bool uniform = field_get(load, FIELD_OPCODE) != OPCODE_LDC;

    for (unsigned steps = 0; at > 0 && steps < FARTHEST_INDEX_MOVE; steps++) {
        at -= INSTRUCTION_BYTES;

        const uint64_t word = load64(code.data + at), opcode = field_get(word, FIELD_OPCODE);
        const bool moves = uniform ? opcode == OPCODE_UMOV_IMMEDIATE
                                   : opcode == OPCODE_MOV_IMMEDIATE || opcode == OPCODE_IMAD_MOV_IMMEDIATE;
        if (moves && field_get(word, FIELD_DESTINATION) == field_get(load, FIELD_SOURCE)) {
            *move = at;
            return true;
        }
    }
    return false;
}

static bool holds_opcode(struct span code, unsigned opcode)
{
    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        if (field_get(load64(code.data + at), FIELD_OPCODE) == opcode)
            return true;
    return false;
}

bool sass_calls_through_table(struct span code)
{
    return holds_opcode(code, OPCODE_CALL_RELATIVE_REGISTER);
}

bool sass_waits_for_previous_grid(struct span code)
{
    return holds_opcode(code, OPCODE_ACQBULK);
}
