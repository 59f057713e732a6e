#include "cubin/sass.h"

#define FIELD_OPERAND_FORM ((struct field){9, 3})
#define FIELD_DESTINATION ((struct field){16, 8})
#define FIELD_SOURCE ((struct field){24, 8})
#define FIELD_LOAD_SIZE ((struct field){9, 3}) /* in the second 64 bits */

enum {
    FORM_CONSTANT_LAST = 3,
    FORM_CONSTANT_MIDDLE = 5,
    OPCODE_CALL_ABSOLUTE_REGISTER = 0x343,
    OPCODE_CALL_RELATIVE_REGISTER = 0x344,
    OPCODE_MOV_IMMEDIATE = 0x802,
    OPCODE_IMAD_MOV_IMMEDIATE = 0x424,
    OPCODE_UMOV_IMMEDIATE = 0x882,
    OPCODE_ACQBULK = 0x82e,
    OPCODE_BAR = 0xb1d, /* it has the form of a constant operand, with the barrier for the bank */
    OPCODE_LDC = 0xb82,
    OPCODE_LDCU = 0x7ac,
    OPCODE_ULDC = 0xab9,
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

unsigned sass_constant_width(const uint8_t *instruction, unsigned sm)
{
    static const uint8_t load_widths[8] = {1, 1, 2, 2, 4, 8, 16, 0};
    /* Before sm_100, arithmetic takes constants too. Where a modifier decides the width, this is the greatest. */
    static const struct {
        uint16_t first, last, width;
    } operations[] = {
        {0x002, 0x024, 4}, /* MOV to IMAD */
        {0x025, 0x02b, 8}, /* IMAD.WIDE to DFMA */
        {0x030, 0x036, 4}, /* pairs of halves */
        {0x03e, 0x040, 4}, /* F2FP to HMNMX2 */
        {0x045, 0x045, 4}, /* I2FP */
        {0x100, 0x109, 4}, /* FLO to POPC, with the conversions of 32 bits */
        {0x110, 0x113, 8}, /* the conversions of 64 bits */
    };
    const uint64_t opcode = field_get(load64(instruction), FIELD_OPCODE),
                   operation = field_get(opcode, FIELD_OPERATION);

    if (opcode == OPCODE_LDC ||
        (sm >= 100 ? opcode == OPCODE_LDCU : opcode == OPCODE_ULDC || opcode == OPCODE_ULDC_INDEXED))
        return load_widths[field_get(load64(instruction + sizeof(uint64_t)), FIELD_LOAD_SIZE)];
    for (size_t i = 0; sm < 100 && i < COUNT_OF(operations); i++)
        if (operation >= operations[i].first && operation <= operations[i].last)
            return operations[i].width;
    return 0;
}

bool sass_reads_bank(struct span code, unsigned bank)
{
    struct constant_operand operand;

    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        if (sass_constant_operand(load64(code.data + at), bank, &operand))
            return true;
    return false;
}

/* Where the driver puts bank 3's address in bank 0. */
static uint32_t place_of_bank_address(unsigned sm)
{
    if (sm >= 100)
        return 0x120;
    return sm >= 90 ? 0xd0 : 0x50;
}

bool sass_takes_constant_address(struct span code, unsigned sm)
{
    const uint32_t base = place_of_bank_address(sm);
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

bool sass_loads_callee(struct span code, size_t at)
{
    const uint64_t load = load64(code.data + at), destination = field_get(load, FIELD_DESTINATION);

    if (field_get(load, FIELD_OPCODE) != OPCODE_LDC)
        return false;
    for (at += INSTRUCTION_BYTES; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES) {
        const uint64_t word = load64(code.data + at), opcode = field_get(word, FIELD_OPCODE);

        if (opcode == OPCODE_CALL_ABSOLUTE_REGISTER && field_get(word, FIELD_SOURCE) == destination)
            return true;
        if (opcode == OPCODE_LDC && field_get(word, FIELD_DESTINATION) == destination)
            return false;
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
