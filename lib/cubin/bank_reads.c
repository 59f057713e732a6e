#include "cubin/bank_reads.h"

#include "cubin/function.h"

/*
 * A capsule has one record for each load of a constant, in the order of the code. These facts come from capsules that
 * were compiled for different layouts; the tests have nvlink make code from those that we change.
 */
enum {
    LOAD_RECORD_BYTES = 32,
    LOAD_RECORD_START = 0x06002202, /* apart from its third byte, which varies with the operands */
    LOAD_RECORD_BANK_AT = 12,
    LOAD_RECORD_OFFSET_AT = 28,
    CAPSULE_BANK_VARIABLES = 0x42,
    CAPSULE_BANK_ADDRESSES = 0x47,
};
#define LOAD_RECORD_START_MASK 0xff00ffffu

static bool is_load_record(const uint8_t *record, unsigned bank)
{
    return (load32(record) & LOAD_RECORD_START_MASK) == LOAD_RECORD_START &&
           load16(record + LOAD_RECORD_BANK_AT) ==
               (bank == BANK_ADDRESSES ? CAPSULE_BANK_ADDRESSES : CAPSULE_BANK_VARIABLES);
}

/* The other records are not understood, so the search is trusted only if it finds just what the code has. */
static bool find_in_capsule(struct span capsule, unsigned bank, bank_read_list *reads)
{
    size_t found = 0;

    for (size_t at = 0; at + LOAD_RECORD_BYTES <= capsule.size; at++) {
        if (!is_load_record(capsule.data + at, bank))
            continue;
        if (found == reads->count)
            return false;

        struct bank_read *read = &reads->items[found++];
        read->capsule_field = at + LOAD_RECORD_OFFSET_AT;
        if (field_get(load32(capsule.data + read->capsule_field),
                      (struct field){0, read->operand.offset_field.width}) != read->operand.offset)
            return false;
    }
    return found == reads->count;
}

bool bank_reads_find(struct arena *arena, const struct cubin *cubin, const struct function *function, unsigned bank,
                     bank_read_list *reads)
{
    const struct span code = function_code(cubin, function);

    *reads = (bank_read_list){0};
    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES) {
        struct bank_read read = {.instruction = at};

        if (!sass_constant_operand(load64(code.data + at), bank, &read.operand))
            continue;
        if (!(read.width = sass_constant_width(code.data + at, cubin->arch.sm)))
            return false;
        LIST_PUSH(arena, *reads, read);
    }
    return !cubin_has_mercury(cubin) ||
           find_in_capsule(section_bytes(cubin, function->own[MERCURY][ROLE_CODE]), bank, reads);
}

bool bank_read_move(struct cubin *cubin, const struct function *function, const struct bank_read *read, int64_t shift)
{
    const struct field field = read->operand.offset_field;
    const int64_t half = INT64_C(1) << (field.width - 1), stored = read->operand.offset;
    /* What is added to an index has a sign. */
    const int64_t offset = shift + (read->operand.indexed && stored >= half ? stored - 2 * half : stored);

    if (!shift)
        return true;
    if (shift % read->width || offset < (read->operand.indexed ? -half : 0) ||
        offset >= (read->operand.indexed ? half : CONSTANT_BANK_BYTES))
        return false;

    uint8_t *word =
        buffer_edit(cubin->arena, &section_at(cubin, function->own[SASS][ROLE_CODE])->bytes) + read->instruction;
    store64(word, field_set(load64(word), field, (uint64_t)offset));
    if (read->capsule_field) {
        uint8_t *copy = buffer_edit(cubin->arena, &section_at(cubin, function->own[MERCURY][ROLE_CODE])->bytes) +
                        read->capsule_field;

        store32(copy, load32(copy) + (uint32_t)shift);
    }
    return true;
}
