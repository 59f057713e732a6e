/* Loads, stores and atomics, in every space. Whatever lies outside what the launch was given is a fault. */
#include "interpreter.h"

#include <float.h>
#include <math.h>

#define SIZES "U8 S8 U16 S16 32 64 128 "
#define HINTS "CONSTANT STRONG WEAK MMIO CTA SM GPU SYS EF EL EU LU NA LTC64B LTC128B LTC256B BYPASS "
#define ATOMICS \
    "E ADD MIN MAX INC DEC AND OR XOR EXCH CAS CAST SPIN POPC 32 64 S32 S64 F32 F64 F16x2 BF16x2 FTZ RN " HINTS

enum { OFFSET_MASK = LOCAL_SPACE - 1, RANK_SHIFT = 24, REGION_SHIFT = 21 };

struct place {
    enum space space;
    u64 address;
};

static size_t size_of(const struct thread *t)
{
    if (HAS(t, U8) || HAS(t, S8))
        return 1;
    if (HAS(t, U16) || HAS(t, S16))
        return 2;
    if (HAS(t, 128))
        return 16;
    return HAS(t, 64) || HAS(t, S64) || HAS(t, F64) ? 8 : 4;
}

static u64 register_value(const struct thread *t, int index, bool wide)
{
    return index < 0 ? 0 : t->registers[index] | (wide ? (u64)t->registers[index + 1] << 32 : 0);
}

static u64 sum_of(const struct thread *t, const struct operand *o, bool wide)
{
    return register_value(t, o->index, wide && o->base_width != 32) * o->scale + register_value(t, o->uniform, wide) +
           o->value;
}

/* Beyond a bank there are zeros. The compiler relies on that when it loads before it knows that it must. */
u64 constant_read(const struct thread *t, const struct operand *o, size_t size)
{
    const struct region *bank = &launch_of(t)->banks[o->bank];
    /* ptxas gives the upper half of a bank as a negative offset, where there is no register to add it to. */
    const u64 offset = o->index < 0 && o->uniform < 0 ? (u16)o->value : (u32)sum_of(t, o, false);
    u64 value = 0;

    if (offset + size <= bank->size)
        memcpy(&value, bank->bytes + offset, size);
    return value;
}

/* Shared and local memory show through windows among the generic addresses. */
static struct place place_of(const struct thread *t, int n, enum space space)
{
    const struct execution *e = t->warp->block->execution;
    const u64 address = sum_of(t, operand(t, n), (space == GLOBAL || space == GENERIC) && HAS(t, E));

    if (space != GENERIC)
        return (struct place){space, space == GLOBAL ? address : address & OFFSET_MASK};
    if (address - e->group->local_window < LOCAL_SPACE)
        return (struct place){LOCAL, address - e->group->local_window};
    if (address - e->group->shared_window > UINT32_MAX)
        return (struct place){GLOBAL, address};
    if ((u32)address >> RANK_SHIFT != t->warp->block->rank &&
        e->launch.cluster[0] * e->launch.cluster[1] * e->launch.cluster[2] > 1)
        unsupported(t, "the shared memory of another block");
    return (struct place){SHARED, (u32)address - (t->warp->block->rank << RANK_SHIFT)};
}

static u8 *global_bytes(const struct thread *t, u64 address)
{
    struct execution *e = t->warp->block->execution;
    struct region *region = &e->regions[(address >> REGION_SHIFT) % COUNT(e->regions)];

    if (address - region->address >= region->size)
        *region = region_at(address);
    if (!region->size)
        fault(t->warp, UNMAPPED, "`%s` reaches %#lx, where nothing is mapped", t->now->text, address);
    return region->bytes + (address - region->address);
}

static u8 *bytes_at(const struct thread *t, struct place place, size_t size)
{
    const struct launch *launch = launch_of(t);
    const u64 address = place.address, stack_bottom = LOCAL_SPACE - launch->stack;

    if (address & (size - 1))
        fault(t->warp, MISALIGNED, "`%s` reaches %#lx, which is misaligned", t->now->text, address);
    if (place.space == GLOBAL)
        return global_bytes(t, address);
    if (place.space == SHARED && address + size <= launch->shared)
        return t->warp->block->shared + address;
    if (place.space == LOCAL && address >= stack_bottom)
        return t->local + launch->low_local + (address - stack_bottom);
    if (place.space == LOCAL && address + size <= launch->low_local)
        return t->local + address;
    fault(t->warp, OUT_OF_RANGE, "`%s` reaches %#lx, outside the %u bytes of %s", t->now->text, address,
          place.space == SHARED ? launch->shared : launch->stack, place.space == SHARED ? "shared memory" : "stack");
}

static void put_loaded(struct thread *t, const void *bytes, size_t size)
{
    if (size == 1)
        put(t, 0, HAS(t, S8) ? (u64) * (const int8_t *)bytes : *(const u8 *)bytes);
    else if (size == 2)
        put(t, 0, HAS(t, S16) ? (u64) * (const int16_t *)bytes : *(const u16 *)bytes);
    else if (size == 4)
        put(t, 0, *(const u32 *)bytes);
    else if (operand(t, 0)->kind == REGISTER)
        memcpy(&t->registers[operand(t, 0)->index], bytes, size);
}

static void load_constant(struct thread *t)
{
    const size_t size = size_of(t);
    struct operand from = *operand(t, 1);
    u64 words[2];

    if (from.kind != CONSTANT)
        unsupported(t, "this source");
    for (size_t i = 0; i * sizeof *words < size; i++, from.value += sizeof *words)
        words[i] = constant_read(t, &from, size < sizeof *words ? size : sizeof *words);
    put_loaded(t, words, size);
}

static void load(struct thread *t)
{
    put_loaded(t, bytes_at(t, place_of(t, 1, t->now->opcode->space), size_of(t)), size_of(t));
}

static const u32 *stored(const struct thread *t, int n)
{
    static const u32 zeros[4];

    return operand(t, n)->kind == REGISTER ? &t->registers[operand(t, n)->index] : zeros;
}

static void store(struct thread *t)
{
    memcpy(bytes_at(t, place_of(t, 0, t->now->opcode->space), size_of(t)), stored(t, 1), size_of(t));
}

static double flushed(double value)
{
    return fabs(value) < FLT_MIN ? copysign(0, value) : value;
}

static u64 real_sum(const struct thread *t, u64 old, u64 value)
{
    const enum modifier half = HAS(t, F16x2) ? MOD_F16 : MOD_BF16;

    if (HAS(t, F64))
        return bits_of(real_of(old, MOD_F64) + real_of(value, MOD_F64), MOD_F64);
    if (HAS(t, F32))
        return bits_of(flushed(flushed(real_of(old, MOD_F32)) + flushed(real_of(value, MOD_F32))), MOD_F32);
    return bits_of(real_of(old, half) + real_of(value, half), half) |
           bits_of(real_of(old >> 16, half) + real_of(value >> 16, half), half) << 16;
}

static u64 combine(const struct thread *t, u64 old, u64 value, u64 replacement)
{
    /* Flipping the sign bit orders signed numbers as unsigned ones. */
    const u64 flip = (u64)HAS(t, S32) << 31 | (u64)HAS(t, S64) << 63;

    if (HAS(t, F32) || HAS(t, F64) || HAS(t, F16x2) || HAS(t, BF16x2)) {
        if (!HAS(t, ADD))
            unsupported(t, "this operation on floats");
        return real_sum(t, old, value);
    }
    if (HAS(t, CAS) || HAS(t, CAST))
        return old == value ? replacement : old;
    if (HAS(t, MIN) || HAS(t, MAX))
        return ((value ^ flip) < (old ^ flip)) == HAS(t, MIN) ? value : old;
    if (HAS(t, INC))
        return HAS(t, POPC) || old < value ? old + 1 : 0;
    if (HAS(t, DEC))
        return !old || old > value ? value : old - 1;
    if (HAS(t, EXCH))
        return value;
    if (HAS(t, AND))
        return old & value;
    if (HAS(t, OR))
        return old | value;
    return HAS(t, XOR) ? old ^ value : old + value;
}

/* Atomic for the host too, which may share the memory. .CAST gives whether it stored, in place of the old value. */
static void atomic(struct thread *t)
{
    const enum space space = t->now->opcode->space;
    const bool wide = size_of(t) == sizeof(u64);
    const u64 value = wide ? raw64(t, 3) : raw(t, 3), replacement = wide ? raw64(t, 4) : raw(t, 4);
    void *bytes = bytes_at(t, place_of(t, 2, space), size_of(t));
    u64 old;

    do
        old = wide ? *(volatile u64 *)bytes : *(volatile u32 *)bytes;
    while (wide ? !__sync_bool_compare_and_swap((u64 *)bytes, old, combine(t, old, value, replacement))
                : !__sync_bool_compare_and_swap((u32 *)bytes, (u32)old, (u32)combine(t, old, value, replacement)));
    (wide ? put64 : put)(t, 1, HAS(t, CAST) ? old == value : old);
    set(t, 0, space != SHARED || old == value); /* elsewhere it says that the space has this operation */
}

/* The load names the high four registers first, and the store the low four. */
static void load_256(struct thread *t)
{
    const u32 *words = (const u32 *)bytes_at(t, place_of(t, 2, GLOBAL), sizeof(u32[8]));

    for (int n = 0; n < 2; n++)
        if (operand(t, n)->kind == REGISTER)
            memcpy(&t->registers[operand(t, n)->index], n ? words : words + 4, sizeof(u32[4]));
}

static void store_256(struct thread *t)
{
    u8 *bytes = bytes_at(t, place_of(t, 0, GLOBAL), sizeof(u32[8]));

    memcpy(bytes, stored(t, 1), sizeof(u32[4]));
    memcpy(bytes + sizeof(u32[4]), stored(t, 2), sizeof(u32[4]));
}

/* With .ZFILL, the source's low bits count the bytes at the end that become zeros. */
static void copy_to_shared(struct thread *t)
{
    const size_t size = size_of(t);
    struct place from = place_of(t, 1, GLOBAL);
    const size_t zeros = !test(t, 2) ? size : HAS(t, ZFILL) ? from.address % size : 0;
    u8 *to = memset(bytes_at(t, place_of(t, 0, SHARED), size), 0, size);

    from.address -= zeros;
    if (zeros < size)
        memcpy(to, bytes_at(t, from, size), size - zeros);
}

/* .D asks for the shared memory of any block in the cluster. */
static void query_space(struct thread *t)
{
    set(t, 0, place_of(t, 2, GENERIC).space == (HAS(t, G) ? GLOBAL : HAS(t, L) ? LOCAL : SHARED));
    if (operand(t, 1)->kind == REGISTER)
        unsupported(t, "a space's number");
}

static void fence(struct thread *t)
{
    if (t->lane == (u32)__builtin_ctz(t->warp->active))
        __atomic_thread_fence(__ATOMIC_SEQ_CST);
}

const struct opcode access_opcodes[] = {
    {"LDC LDCU", "vv", SIZES, .run = load_constant},
    {"LDG", "va", "E " SIZES HINTS, .run = load, .space = GLOBAL},
    {"LDS", "va", SIZES, .run = load, .space = SHARED},
    {"LDL", "va", SIZES HINTS, .run = load, .space = LOCAL},
    {"LD", "va", "E " SIZES HINTS, .run = load, .space = GENERIC},
    {"STG", "av", "E " SIZES HINTS, .run = store, .space = GLOBAL},
    {"STS", "av", SIZES, .run = store, .space = SHARED},
    {"STL", "av", SIZES HINTS, .run = store, .space = LOCAL},
    {"ST", "av", "E " SIZES HINTS, .run = store, .space = GENERIC},
    {"LDG", "vva", "E ENL2 256 " HINTS, .run = load_256},
    {"STG", "avv", "E ENL2 256 " HINTS, .run = store_256},
    {"ATOMG REDG", "PVaVV", ATOMICS, .run = atomic, .space = GLOBAL},
    {"ATOMS", "PVaVV", ATOMICS, .run = atomic, .space = SHARED},
    {"ATOM RED", "PVaVV", ATOMICS, .run = atomic, .space = GENERIC},
    {"LDGSTS", "aaP", "E ZFILL " SIZES HINTS, .run = copy_to_shared},
    {"QSPC", "pva", "E G L S D", .run = query_space},
    {"MEMBAR", "", "SC ALL CTA GPU SYS VC", .run = fence},
    {0},
};
