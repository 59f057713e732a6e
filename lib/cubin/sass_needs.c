#include "cubin/sass_needs.h"

#include "cubin/function.h"
#include "cubin/records.h"
#include "cubin/sass.h"

#define FIELD_BARRIER ((struct field){54, 4})
#define SPECIAL_REGISTER_AT 9 /* byte */

enum {
    OPERATION_LDSM = 0x03b,
    OPERATION_S2R = 0x119,
    OPERATION_BAR = 0x11d,
    OPERATION_LDS = 0x184,
    OPERATION_STS = 0x188,
    OPERATION_ATOMS = 0x18c,
    OPERATION_ATOMS_CAS = 0x18d,
    OPERATION_LDGSTS = 0x1ae,
    OPERATION_ARRIVES = 0x1b0,
    OPERATION_S2UR = 0x1c3,
    OPCODE_UMOV_IMMEDIATE = 0x882,
    BAR_NAMES_ITS_BARRIER = 0x800, /* else a register holds the number */

    REGISTER_BLOCK_Z = 0x27,
    REGISTER_RANK_IN_CLUSTER = 0x88,

    SHARED_WINDOW_IN_BANK_0 = 0x18, /* before sm_90 */
    MOST_STATIC_SHARED = 0xc000,
    BARRIERS = 16,
};

static bool reads_special_register(const uint8_t *instruction, uint8_t number)
{
    const uint64_t operation = field_get(load64(instruction), FIELD_OPERATION);

    return (operation == OPERATION_S2R || operation == OPERATION_S2UR) && instruction[SPECIAL_REGISTER_AT] == number;
}

static bool accesses_shared(uint64_t word)
{
    switch (field_get(word, FIELD_OPERATION)) {
    case OPERATION_LDSM:
    case OPERATION_LDS:
    case OPERATION_STS:
    case OPERATION_ATOMS:
    case OPERATION_ATOMS_CAS:
    case OPERATION_LDGSTS:
    case OPERATION_ARRIVES:
        return true;
    default:
        return false;
    }
}

/* A generic address adds the window's base. A bare offset is a small number that the loader does not fill in. */
static bool forms_address_before_clusters(const struct cubin *cubin, const struct function *function, size_t at)
{
    const uint64_t word = load64(function_code(cubin, function).data + at);
    struct constant_operand operand;
    struct relocation relocation;

    if (sass_constant_operand(word, 0, &operand))
        return operand.offset == SHARED_WINDOW_IN_BANK_0;
    if (field_get(word, FIELD_OPCODE) != OPCODE_UMOV_IMMEDIATE || field_get(word, FIELD_IMMEDIATE) > MOST_STATIC_SHARED)
        return false;
    FOR_EACH_RELOCATION (relocation, cubin, function->own[SASS][ROLE_CODE])
        if (relocation.offset == at)
            return false;
    return true;
}

bool code_may_use_shared(const struct cubin *cubin, const struct function *function)
{
    const struct span code = function_code(cubin, function);

    /* With clusters, every address in shared memory has the block's rank in its top byte. */
    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        if (accesses_shared(load64(code.data + at)) ||
            (cubin->arch.sm >= FIRST_SM_WITH_CLUSTERS ? reads_special_register(code.data + at, REGISTER_RANK_IN_CLUSTER)
                                                      : forms_address_before_clusters(cubin, function, at)))
            return true;
    return false;
}

uint32_t code_barriers(const struct cubin *cubin, const struct function *function)
{
    const struct span code = function_code(cubin, function);
    uint32_t count = 0;

    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES) {
        const uint64_t word = load64(code.data + at);

        if (field_get(word, FIELD_OPERATION) == OPERATION_BAR)
            count =
                max32(count, word & BAR_NAMES_ITS_BARRIER ? (uint32_t)field_get(word, FIELD_BARRIER) + 1 : BARRIERS);
    }
    return count;
}

bool code_reads_block_z(const struct cubin *cubin, const struct function *function)
{
    const struct span code = function_code(cubin, function);

    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        if (reads_special_register(code.data + at, REGISTER_BLOCK_Z))
            return true;
    return false;
}
