/*
 * The attributes that a kernel inherits from everything that it can call. These are all that nvlink 13.0 passed up when
 * a callee was given each id in turn. A finished kernel shows only the total, so its own part is what its former
 * callees do not account for, or else what its instructions show.
 */
#include "cubin/function.h"
#include "cubin/sass_needs.h"
#include "splice/passes.h"

#define UNCOUNTED_MBARRIERS UINT16_MAX

/* A kernel, and then everything that it can call. */
struct family {
    const struct cubin *cubin;
    id_list members;
};

struct heir {
    struct splice *s;
    const struct function *kernel; /* in the result */
    struct family now;
    struct family original; /* in the target */
    struct family former;   /* where its body comes from; empty if that was not linked yet */
};

static const struct function *member(const struct family *family, size_t index)
{
    return function_at(family->cubin, family->members.items[index]);
}

static bool has_attribute(const struct cubin *cubin, const struct function *function, uint8_t id)
{
    struct attribute unused;

    return attribute_find(cubin, function->own[SASS][ROLE_INFO], id, &unused);
}

/* 1 for a flag. */
static uint32_t value_of(const struct cubin *cubin, const struct function *function, uint8_t id)
{
    struct attribute attribute;

    if (id == ATTR_NUM_BARRIERS)
        return function_barriers(cubin, function);
    if (!attribute_find(cubin, function->own[SASS][ROLE_INFO], id, &attribute))
        return 0;
    return attribute.format == FORMAT_NONE ? 1 : attribute.value;
}

static uint32_t combine(uint8_t id, uint32_t a, uint32_t b)
{
    if (id == ATTR_SPARSE_MMA_MASK)
        return a | b;
    if (id == ATTR_NUM_MBARRIERS)
        return (uint32_t)min64((uint64_t)a + b, UNCOUNTED_MBARRIERS);
    return max32(a, b);
}

static uint32_t of_callees(const struct family *family, uint8_t id)
{
    uint32_t total = 0;

    for (size_t i = 1; i < family->members.count; i++)
        total = combine(id, total, value_of(family->cubin, member(family, i), id));
    return total;
}

/* NULL removes it. */
static void set_on_both_sides(struct cubin *cubin, const struct function *function, uint8_t id,
                              const struct attribute *attribute)
{
    FOR_EACH_SIDE (side)
        if (attribute)
            attribute_set(cubin, function->own[side][ROLE_INFO], attribute);
        else
            attribute_remove(cubin, function->own[side][ROLE_INFO], id);
}

void splice_set_attribute(struct splice *s, const struct function *function, uint8_t id, uint8_t format, uint32_t value)
{
    const struct attribute attribute = {.format = format,
                                        .id = id,
                                        .value = format == FORMAT_NONE ? 0 : (uint16_t)value,
                                        .payload = span_of(&value, format == FORMAT_SIZED ? sizeof value : 0)};

    set_on_both_sides(s->result, function, id, value ? &attribute : NULL);
}

static void set_value(const struct heir *h, uint8_t id, uint8_t format, uint32_t value)
{
    uint64_t *flags = &section_at(h->s->result, h->kernel->own[SASS][ROLE_CODE])->flags;

    if (id == ATTR_NUM_BARRIERS && cubin_abi(h->s->result) == ABI_OLD)
        *flags = (*flags & ~((uint64_t)CODE_FLAGS_BARRIERS_MASK << CODE_FLAGS_BARRIERS_SHIFT)) |
                 (uint64_t)value << CODE_FLAGS_BARRIERS_SHIFT;
    else
        splice_set_attribute(h->s, h->kernel, id, format, value);
}

/* Never less than the kernel needs. What cannot be told stays, which costs at most some occupancy. */
static uint32_t own_part(const struct heir *h, uint8_t id, uint32_t total, uint32_t inherited)
{
    if (id == ATTR_NUM_MBARRIERS)
        return total == UNCOUNTED_MBARRIERS ? total : total - (uint32_t)min64(total, inherited);
    if (total > inherited)
        return total;
    if (id == ATTR_NUM_BARRIERS)
        return (uint32_t)min64(total, code_barriers(h->s->result, h->kernel));
    return id == ATTR_CTAIDZ_USED ? code_reads_block_z(h->s->result, h->kernel) : total;
}

/* nvlink passes these two up in most modules, and in some small ones not. A relink would do as the first link did. */
static bool linker_withheld(const struct heir *h, uint8_t id, uint32_t inherited)
{
    return (id == ATTR_SPARSE_MMA_MASK || id == ATTR_VRC_CTA_INIT_COUNT) && inherited &&
           inherited == of_callees(&h->original, id) && !value_of(h->original.cubin, member(&h->original, 0), id);
}

static bool refuse_leftover(const struct heir *h, uint8_t id)
{
    return refuse(h->s->err,
                  "kernel " NAME_FORMAT " has %s for a callee that no longer needs it, and linking left no record of "
                  "whether the kernel needs it too; " LINK_WHOLE_MODULE " with the kernel",
                  h->kernel->name, attribute_types[id].name);
}

static bool inherit_numbers(const struct heir *h)
{
    static const struct {
        uint8_t id, format;
        bool changes_launch; /* so that it may not stay for nothing */
    } passed_up[] = {
        {ATTR_NUM_BARRIERS, FORMAT_BYTE, false},      {ATTR_NUM_MBARRIERS, FORMAT_HALF, false},
        {ATTR_CTAIDZ_USED, FORMAT_NONE, false},       {ATTR_RESERVED_SMEM_USED, FORMAT_NONE, false},
        {ATTR_SPARSE_MMA_MASK, FORMAT_HALF, false},   {ATTR_TCGEN05_1CTA_USED, FORMAT_NONE, true},
        {ATTR_TCGEN05_2CTA_USED, FORMAT_NONE, true},  {ATTR_REG_RECONFIG, FORMAT_NONE, true},
        {ATTR_VRC_CTA_INIT_COUNT, FORMAT_BYTE, true},
    };

    for (size_t i = 0; i < COUNT_OF(passed_up); i++) {
        const uint8_t id = passed_up[i].id;
        const uint32_t before = of_callees(&h->former, id), after = of_callees(&h->now, id);
        const uint32_t total = value_of(h->s->result, h->kernel, id);

        if (before == after || linker_withheld(h, id, after))
            continue;
        if (passed_up[i].changes_launch && after < before && total == before)
            return refuse_leftover(h, id);

        const uint32_t value = combine(id, own_part(h, id, total, before), after);
        if (value != total)
            set_value(h, id, passed_up[i].format, value);
    }
    return !has_attribute(h->s->result, h->kernel, ATTR_TCGEN05_1CTA_USED) ||
           !has_attribute(h->s->result, h->kernel, ATTR_TCGEN05_2CTA_USED) ||
           refuse(h->s->err, "kernel " NAME_FORMAT " would use tcgen05 with both cta_group::1 and ::2; keep to one",
                  h->kernel->name);
}

/* The first callee that allocates tensor memory, whose state lies in reserved shared memory; or 0. */
static uint32_t find_allocator(const struct family *family)
{
    for (size_t i = 1; i < family->members.count; i++)
        if (has_attribute(family->cubin, member(family, i), ATTR_RESERVED_SMEM_USED) &&
            (has_attribute(family->cubin, member(family, i), ATTR_TCGEN05_1CTA_USED) ||
             has_attribute(family->cubin, member(family, i), ATTR_TCGEN05_2CTA_USED)))
            return family->members.items[i];
    return 0;
}

/* Linking moves this record from a function to the kernels over it, so any of those can give it back. */
static bool find_fragments(struct splice *s, uint32_t function, struct attribute *found)
{
    struct call_graph *calls = s->source[function] ? splice_donor_calls(s) : splice_target_calls(s);
    id_list reached = {0};

    for (uint32_t id = 1; id < calls->cubin->functions.count; id++) {
        if (!attribute_find(calls->cubin, function_at(calls->cubin, id)->own[SASS][ROLE_INFO], ATTR_AT_ENTRY_FRAGMENTS,
                            found))
            continue;
        call_graph_reach(calls, id, &reached);
        if (call_graph_reached(calls, s->source[function] ? s->source[function] : function))
            return true;
    }
    return false;
}

/* They name code that the driver runs before the kernel's, to set tensor memory up. */
static bool inherit_fragments(const struct heir *h)
{
    const uint32_t allocator = find_allocator(&h->now);
    struct attribute fragments;

    if (has_attribute(h->s->result, h->kernel, ATTR_AT_ENTRY_FRAGMENTS))
        return allocator || !find_allocator(&h->former) || refuse_leftover(h, ATTR_AT_ENTRY_FRAGMENTS);
    if (!allocator || find_allocator(&h->former))
        return true;
    if (!find_fragments(h->s, allocator, &fragments))
        return refuse(
            h->s->err,
            NAME_FORMAT
            " may allocate tensor memory, and no kernel shows what that needs at its start; " LINK_WHOLE_MODULE,
            function_at(h->s->result, allocator)->name);
    set_on_both_sides(h->s->result, h->kernel, ATTR_AT_ENTRY_FRAGMENTS, &fragments);
    return true;
}

static struct attribute externs_of(const struct cubin *cubin, const struct function *function)
{
    struct attribute externs;

    attribute_find(cubin, function->own[SASS][ROLE_INFO], ATTR_EXTERNS, &externs);
    return externs;
}

static bool set_add(struct arena *arena, struct table *set, uint32_t symbol)
{
    return table_add(arena, set, span_of(arena_copy(arena, span_of(&symbol, sizeof symbol)), sizeof symbol));
}

static bool refers_to(const struct cubin *cubin, const struct function *function, uint32_t symbol)
{
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, function->own[SASS][ROLE_CODE])
        if (relocation.symbol == symbol)
            return true;
    return false;
}

/* They are the loader's functions that it calls, and the kernels that it launches. */
static void inherit_externs(const struct heir *h)
{
    struct splice *s = h->s;
    struct table inherited = {0}, listed = {0};
    struct buffer symbols = {0};

    for (size_t i = 1; i < h->former.members.count; i++) {
        const struct attribute externs = externs_of(h->former.cubin, member(&h->former, i));

        for (size_t j = 0; j < attribute_symbol_count(&externs); j++)
            set_add(s->arena, &inherited,
                    h->former.cubin == s->donor ? s->symbol_map[attribute_word(&externs, j)]
                                                : attribute_word(&externs, j));
    }
    for (size_t i = 0; i < h->now.members.count; i++) {
        const struct attribute externs = externs_of(s->result, member(&h->now, i));

        for (size_t j = 0; j < attribute_symbol_count(&externs); j++) {
            const uint32_t symbol = attribute_word(&externs, j);
            const bool own =
                i || !table_get(&inherited, span_of(&symbol, sizeof symbol)) || refers_to(s->result, h->kernel, symbol);

            if (own && set_add(s->arena, &listed, symbol))
                buffer_append32(s->arena, &symbols, symbol);
        }
    }

    const struct attribute merged = {.format = FORMAT_SIZED, .id = ATTR_EXTERNS, .payload = buffer_span(symbols)};
    set_on_both_sides(s->result, h->kernel, ATTR_EXTERNS, symbols.size ? &merged : NULL);
}

bool inherit_attributes(struct splice *s, const id_list *reached)
{
    const uint32_t id = reached->items[0];
    struct call_graph *calls = s->source[id] ? splice_donor_calls(s) : splice_target_calls(s);
    struct heir h = {s, function_at(s->result, id), {s->result, *reached}, {s->target, {0}}, {calls->cubin, {0}}};

    call_graph_reach(splice_target_calls(s), id, &h.original.members);
    if (!cubin_is_relocatable(calls->cubin))
        call_graph_reach(calls, s->source[id] ? s->source[id] : id, &h.former.members);
    if (!inherit_numbers(&h) || !inherit_fragments(&h))
        return false;
    inherit_externs(&h);
    return true;
}
