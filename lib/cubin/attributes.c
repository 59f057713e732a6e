#include "cubin/records.h"

/* Those for texture and surface references are left out on purpose: they hold symbols in ways that we have not seen. */
const struct attribute_type attribute_types[256] = {
    [0x04] = {"CTAIDZ_USED", ATTRIBUTE_PLAIN},
    [0x05] = {"MAX_THREADS", ATTRIBUTE_PLAIN},
    [0x0a] = {"PARAM_CBANK", ATTRIBUTE_SYMBOL_FIRST},
    [0x0d] = {"SYNC_STACK", ATTRIBUTE_PLAIN},
    [0x0f] = {"EXTERNS", ATTRIBUTE_SYMBOLS},
    [0x10] = {"REQNTID", ATTRIBUTE_PLAIN},
    [0x11] = {"FRAME_SIZE", ATTRIBUTE_SYMBOL_FIRST},
    [0x12] = {"MIN_STACK_SIZE", ATTRIBUTE_SYMBOL_FIRST},
    [0x17] = {"KPARAM_INFO", ATTRIBUTE_PLAIN},
    [0x19] = {"CBANK_PARAM_SIZE", ATTRIBUTE_PLAIN},
    [0x1b] = {"MAXREG_COUNT", ATTRIBUTE_PLAIN},
    [0x1c] = {"EXIT_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x1d] = {"S2RCTAID_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x1e] = {"CRS_STACK_SIZE", ATTRIBUTE_PLAIN},
    [0x21] = {"EXPLICIT_CACHING", ATTRIBUTE_PLAIN},
    [0x23] = {"MAX_STACK_SIZE", ATTRIBUTE_SYMBOL_FIRST},
    [0x25] = {"LD_CACHEMOD_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x26] = {"LOAD_CACHE_REQUEST", ATTRIBUTE_SYMBOL_FIRST},
    [0x27] = {"ATOM_SYS_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x28] = {"COOP_GROUP_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x29] = {"COOP_GROUP_MASK_REGIDS", ATTRIBUTE_PLAIN},
    [0x2a] = {"SW1850030_WAR", ATTRIBUTE_PLAIN},
    [0x2b] = {"WMMA_USED", ATTRIBUTE_PLAIN},
    [0x2d] = {"ATOMF16_EMUL_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x2e] = {"ATOM16_EMUL_INSTR_REG_MAP", ATTRIBUTE_PLAIN},
    [0x2f] = {"REGCOUNT", ATTRIBUTE_SYMBOL_FIRST},
    [0x30] = {"SW2393858_WAR", ATTRIBUTE_PLAIN},
    [0x31] = {"INT_WARP_WIDE_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x34] = {"INDIRECT_BRANCH_TARGETS", ATTRIBUTE_PLAIN},
    [0x35] = {"SW2861232_WAR", ATTRIBUTE_PLAIN},
    [0x36] = {"SW_WAR", ATTRIBUTE_PLAIN},
    [0x37] = {"CUDA_API_VERSION", ATTRIBUTE_PLAIN},
    [0x38] = {"NUM_MBARRIERS", ATTRIBUTE_PLAIN},
    [0x39] = {"MBARRIER_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x3b] = {"SAM_REGION_STACK_SIZE", ATTRIBUTE_SYMBOL_FIRST},
    [0x3d] = {"CTA_PER_CLUSTER", ATTRIBUTE_PLAIN},
    [0x3e] = {"EXPLICIT_CLUSTER", ATTRIBUTE_PLAIN},
    [0x3f] = {"MAX_CLUSTER_RANK", ATTRIBUTE_PLAIN},
    [0x40] = {"INSTR_REG_MAP", ATTRIBUTE_PLAIN},
    [0x41] = {"RESERVED_SMEM_USED", ATTRIBUTE_PLAIN},
    [0x42] = {"RESERVED_SMEM_0_SIZE", ATTRIBUTE_PLAIN},
    [0x44] = {"UNUSED_LOAD_BYTE_OFFSET", ATTRIBUTE_PLAIN},
    [0x45] = {"KPARAM_INFO_V2", ATTRIBUTE_PLAIN},
    [0x46] = {"SYSCALL_OFFSETS", ATTRIBUTE_PLAIN},
    [0x47] = {"SW_WAR_MEMBAR_SYS_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x4a] = {"VRC_CTA_INIT_COUNT", ATTRIBUTE_PLAIN},
    [0x4c] = {"NUM_BARRIERS", ATTRIBUTE_PLAIN},
    [0x4f] = {"AT_ENTRY_FRAGMENTS", ATTRIBUTE_PLAIN},
    [0x50] = {"SPARSE_MMA_MASK", ATTRIBUTE_PLAIN},
    [0x51] = {"TCGEN05_1CTA_USED", ATTRIBUTE_PLAIN},
    [0x52] = {"TCGEN05_2CTA_USED", ATTRIBUTE_PLAIN},
    [0x53] = {"GEN_ERRBAR_AT_EXIT", ATTRIBUTE_PLAIN},
    [0x54] = {"REG_RECONFIG", ATTRIBUTE_PLAIN},
    [0x55] = {"ANNOTATIONS", ATTRIBUTE_PLAIN},
    [0x57] = {"STACK_CANARY_TRAP_OFFSETS", ATTRIBUTE_PLAIN},
    [0x59] = {"LOCAL_CTA_ASYNC_STORE_OFFSETS", ATTRIBUTE_PLAIN},
    [0x5a] = {"MERCURY_FINALIZER_OPTIONS", ATTRIBUTE_PLAIN},
    [0x5b] = {"BLOCKS_ARE_CLUSTERS", ATTRIBUTE_PLAIN},
    [0x5f] = {"MERCURY_ISA_VERSION", ATTRIBUTE_PLAIN},
    [0x62] = {"CLUSTER_LAUNCH_CONTROL_USED", ATTRIBUTE_PLAIN},
    [0x65] = {"IGNOREOOB_CP_ASYNC_BULK_INSTR_OFFSETS", ATTRIBUTE_PLAIN},
    [0x66] = {"LANGUAGE", ATTRIBUTE_PLAIN},
};

bool attribute_find(const struct cubin *cubin, uint32_t section, uint8_t id, struct attribute *found)
{
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, cubin, section)
        if (attribute.id == id) {
            *found = attribute;
            return true;
        }
    *found = (struct attribute){0};
    return false;
}

uint32_t attribute_number(const struct cubin *cubin, uint32_t section, uint8_t id)
{
    struct attribute attribute;

    attribute_find(cubin, section, id, &attribute);
    return attribute.format == FORMAT_SIZED ? attribute_word(&attribute, 0) : attribute.value;
}

void attribute_append(struct arena *arena, struct buffer *records, const struct attribute *attribute)
{
    uint8_t *header = buffer_extend(arena, records, ATTRIBUTE_HEADER_BYTES);

    header[0] = attribute->format;
    header[1] = attribute->id;
    store16(header + 2, attribute->format == FORMAT_SIZED ? (uint16_t)attribute->payload.size : attribute->value);
    buffer_append(arena, records, attribute->payload);
}

void attribute_remove(struct cubin *cubin, uint32_t section, uint8_t id)
{
    struct buffer kept = {0};
    struct attribute attribute;

    if (!attribute_find(cubin, section, id, &attribute))
        return;
    FOR_EACH_ATTRIBUTE (attribute, cubin, section)
        if (attribute.id != id)
            buffer_append(cubin->arena, &kept, attribute.record);
    section_at(cubin, section)->bytes = kept;
}

void attribute_set(struct cubin *cubin, uint32_t section, const struct attribute *attribute)
{
    struct buffer *records = &section_at(cubin, section)->bytes, record = {0};
    struct attribute old;

    if (!section)
        return;
    attribute_append(cubin->arena, &record, attribute);
    if (!attribute_find(cubin, section, attribute->id, &old) || old.record.size != record.size) {
        attribute_remove(cubin, section, attribute->id);
        buffer_append(cubin->arena, records, buffer_span(record));
    } else if (!span_equal(old.record, buffer_span(record))) {
        buffer_put(cubin->arena, records, (size_t)(old.record.data - records->data), buffer_span(record));
    }
}
