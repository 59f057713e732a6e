#include "splice/literals.h"

#include "splice/linking.h"

static bool is_among(uint32_t id, const id_list *functions)
{
    for (size_t i = 0; i < functions->count; i++)
        if (functions->items[i] == id)
            return true;
    return false;
}

struct literal_bank literals_kept(struct splice *s, uint32_t kernel, const id_list *functions)
{
    const struct function *old = function_at(s->target, kernel);
    struct literal_bank bank = {.alignment = section_at(s->target, old->own[SASS][ROLE_LITERALS])->alignment,
                                .twin_home = s->target,
                                .twin = old->own[MERCURY][ROLE_LITERALS]};
    struct relocation jump;

    FOR_EACH_SIDE (side)
        bank.bytes[side] = buffer_borrow(section_bytes(s->target, old->own[side][ROLE_LITERALS]));
    FOR_EACH_RELOCATION (jump, s->target, bank.twin) {
        const uint32_t owner = symbol_at(s->target, jump.symbol)->owner;

        if (!owner || (!s->source[owner] && is_among(owner, functions)))
            LIST_PUSH(s->arena, bank.jumps, jump);
    }
    return bank;
}

static bool holds(const struct splice *s, const struct literal_bank *bank, uint64_t offset,
                  const struct function *function)
{
    const uint64_t end = offset + section_size(s->donor, function->own[SASS][ROLE_LITERALS]);
    struct span held;

    FOR_EACH_SIDE (side) {
        const struct span bytes = section_bytes(s->donor, function->own[side][ROLE_LITERALS]);

        if (bytes.size &&
            (!span_slice(buffer_span(bank->bytes[side]), offset, bytes.size, &held) || !span_equal(held, bytes)))
            return false;
    }
    /* Two functions' tables can be the same in SASS, and still differ for Mercury. */
    for (size_t i = 0; i < bank->jumps.count; i++)
        if (bank->jumps.items[i].offset >= offset && bank->jumps.items[i].offset < end)
            return false;
    return true;
}

static bool all_hold(const struct splice *s, const literal_bank_list *banks, uint64_t offset,
                     const struct function *function)
{
    for (size_t i = 0; i < banks->count; i++)
        if (!holds(s, banks->items[i], offset, function))
            return false;
    return true;
}

/* Most edits leave the literals alone, and then a bank that stays has them already. Otherwise they go at its end. */
static uint64_t find_base(const struct splice *s, const literal_bank_list *banks, const struct function *function)
{
    const uint64_t alignment = max32(section_at(s->donor, function->own[SASS][ROLE_LITERALS])->alignment, 1);
    uint64_t end = 0, base = 0;

    for (size_t i = 0; i < banks->count; i++)
        FOR_EACH_SIDE (side)
            end = max64(end, align_up(banks->items[i]->bytes[side].size, alignment));
    while (base < min64(end, CONSTANT_BANK_BYTES) && !all_hold(s, banks, base, function))
        base += alignment;
    return base;
}

/* Whether Mercury's copy is laid out as the SASS is, and leads only into the function itself. */
static bool twin_is_understood(const struct cubin *cubin, const struct function *function)
{
    const uint32_t twin = function->own[MERCURY][ROLE_LITERALS];
    struct relocation jump;

    FOR_EACH_RELOCATION (jump, cubin, twin)
        if (jump.symbol != function->symbol || link_action(cubin, &jump) != LINK_KEEP ||
            jump.offset >= section_size(cubin, twin))
            return false;
    return !cubin_has_mercury(cubin) ||
           section_size(cubin, twin) == section_size(cubin, function->own[SASS][ROLE_LITERALS]);
}

static void add_to_bank(struct splice *s, struct literal_bank *bank, const struct function *function, uint64_t base)
{
    const uint32_t twin = function->own[MERCURY][ROLE_LITERALS];
    struct relocation jump;

    FOR_EACH_SIDE (side)
        if (function->own[side][ROLE_LITERALS])
            buffer_put(s->arena, &bank->bytes[side], base, section_bytes(s->donor, function->own[side][ROLE_LITERALS]));
    FOR_EACH_RELOCATION (jump, s->donor, twin) {
        jump.offset += base;
        jump.symbol = s->symbol_map[function->symbol];
        LIST_PUSH(s->arena, bank->jumps, jump);
    }
    bank->alignment = max32(bank->alignment, section_at(s->donor, function->own[SASS][ROLE_LITERALS])->alignment);
    bank->twin_home = s->donor;
    bank->twin = twin;
}

bool literals_place(struct splice *s, uint32_t donor_function, const literal_bank_list *banks, uint64_t *base)
{
    const struct function *function = function_at(s->donor, donor_function);

    if (!function->own[SASS][ROLE_LITERALS])
        return true;
    if (!twin_is_understood(s->donor, function))
        return refuse_as_compiled(s->err, LINK_IT, "the literals of " NAME_FORMAT " are not understood for Mercury",
                                  function->name);
    *base = find_base(s, banks, function);
    if (*base + section_size(s->donor, function->own[SASS][ROLE_LITERALS]) > CONSTANT_BANK_BYTES)
        return refuse(s->err, "its literals do not fit in 64 KiB");
    for (size_t i = 0; i < banks->count; i++)
        add_to_bank(s, banks->items[i], function, *base);
    return true;
}

static void add_twin(struct splice *s, uint32_t id, const struct literal_bank *bank)
{
    struct function *kernel = function_at(s->result, id);
    const struct section *model = section_at(bank->twin_home, bank->twin);
    const uint32_t twin = cubin_add_section(
        s->result, arena_printf(s->arena, ".nv.merc.nv.constant.optimizer.%s", kernel->name),
        (struct section){.type = model->type,
                         .flags = model->flags,
                         .info = kernel->own[section_at(bank->twin_home, model->info)->side][ROLE_CODE],
                         .owner = id,
                         .role = ROLE_LITERALS,
                         .side = MERCURY});

    kernel->own[MERCURY][ROLE_LITERALS] = twin;
    splice_section_symbol(s, (uint32_t[SIDES]){kernel->own[SASS][ROLE_LITERALS], twin});
}

void literals_install(struct splice *s, uint32_t kernel, const struct literal_bank *bank)
{
    const uint32_t *twin = &function_at(s->result, kernel)->own[MERCURY][ROLE_LITERALS];

    set_layout_section(s, kernel, ROLE_LITERALS, bank->bytes[SASS].size ? &bank->bytes[SASS] : NULL, bank->alignment);
    if (!*twin && bank->twin && bank->bytes[SASS].size)
        add_twin(s, kernel, bank);
    if (!*twin)
        return;

    struct section *section = section_at(s->result, *twin);
    section->bytes = bank->bytes[MERCURY];
    section->alias_of = 0;
    section->alignment = max32(section->alignment, bank->alignment);
    relocations_clear(s->result, *twin);
    for (size_t i = 0; i < bank->jumps.count; i++)
        relocation_add(s->result, *twin, &bank->jumps.items[i]);
    /* As nvlink does, though it stays empty. */
    if (bank->jumps.count)
        relocation_section(s->result, function_at(s->result, kernel)->own[SASS][ROLE_LITERALS], FORM_RELA);
}
