/* Moves one function's body into the result, with the sections, symbols and relocations that it owns. */
#include "base/text.h"
#include "splice/passes.h"

struct transplant {
    struct splice *s;
    const struct function *from;
    struct function *to;
    uint32_t id; /* of `to` */
};

/* Section and symbol names hold their function's, which stays the target's. */
static const char *renamed(const struct transplant *t, const char *name)
{
    const size_t length = strlen(t->from->name), whole = strlen(name);

    if (text_equal(t->from->name, t->to->name) || whole < length)
        return name;

    /* A section's name ends in it, as .text.f does. A symbol's starts with it, as $f$callee does. */
    const char *at = name + whole - length;
    if (name[0] != '.' || !text_equal(at, t->from->name))
        at = name + (name[0] == '$');
    if (!text_starts_with(at, t->from->name))
        return name;
    return arena_printf(t->s->arena, "%.*s%s%s", (int)(at - name), name, t->to->name, at + length);
}

static void release_symbols(const struct transplant *t)
{
    struct splice *s = t->s;
    const size_t first = s->spare_symbols.count;

    for (uint32_t id = t->to->first_owned; id; id = symbol_at(s->target, id)->next_owned)
        if (symbol_type(symbol_at(s->target, id)) != STT_SECTION) {
            cubin_blank_symbol(s->result, id);
            LIST_PUSH(s->arena, s->spare_symbols, id);
        }
    /* They are taken from the end, and a body like the old one should get the same indices. */
    for (size_t low = first, high = s->spare_symbols.count; low + 1 < high; low++, high--) {
        const uint32_t id = s->spare_symbols.items[low];

        s->spare_symbols.items[low] = s->spare_symbols.items[high - 1];
        s->spare_symbols.items[high - 1] = id;
    }
    t->to->first_owned = 0;
}

/* When we link, resolve_offsets() lays out shared memory and bank 2 for whole call trees. */
static bool is_left_to_linking(const struct splice *s, enum role role)
{
    return s->links && (role == ROLE_SHARED || role == ROLE_LITERALS);
}

static void move_section(const struct transplant *t, enum side side, enum role role)
{
    struct splice *s = t->s;
    const uint32_t donor_section = t->from->own[side][role];
    const struct section *from = section_at(s->donor, donor_section);
    uint32_t *id = &t->to->own[side][role];

    if (!donor_section) {
        const struct section *old = section_at(s->result, *id);

        if (old->symbol && side == SASS)
            LIST_PUSH(s->arena, s->spare_symbols, old->symbol);
        cubin_remove_section(s->result, *id);
        *id = 0;
        return;
    }

    *id = splice_adopt_section(s, *id, donor_section, *id ? NULL : renamed(t, from->name));
    struct section *section = section_at(s->result, *id);
    section->bytes = buffer_borrow(buffer_span(from->bytes));
    section->owner = t->id;
    section->info = role == ROLE_CODE ? (from->info & ~(uint32_t)CODE_INFO_SYMBOL_MASK) | t->to->symbol
                                      : t->to->own[section_at(s->donor, from->info)->side][ROLE_CODE];
    relocations_clear(s->result, *id);
}

static void move_sections(const struct transplant *t)
{
    struct splice *s = t->s;

    for (enum role role = 0; role < OWNED_ROLES; role++) {
        if (is_left_to_linking(s, role))
            continue;
        FOR_EACH_SIDE (side)
            if (t->from->own[side][role] || t->to->own[side][role])
                move_section(t, side, role);

        const uint32_t donor_symbol = section_at(s->donor, t->from->own[SASS][role])->symbol;
        if (donor_symbol)
            s->symbol_map[donor_symbol] =
                splice_section_symbol(s, (uint32_t[SIDES]){t->to->own[SASS][role], t->to->own[MERCURY][role]});
    }
}

static void move_symbols(const struct transplant *t)
{
    struct splice *s = t->s;
    struct symbol *own = symbol_at(s->result, t->to->symbol);

    own->owner = t->id;
    FOR_EACH_SIDE (side)
        if (t->to->own[side][ROLE_CODE]) {
            own->entry[side].section = t->to->own[side][ROLE_CODE];
            own->entry[side].size = symbol_at(s->donor, t->from->symbol)->entry[side].size;
        }
    for (uint32_t id = t->from->first_owned; id; id = symbol_at(s->donor, id)->next_owned) {
        const struct symbol *from = symbol_at(s->donor, id);
        const enum role role = symbol_section(s->donor, from)->role;
        struct symbol_entry entry[SIDES];

        if (symbol_type(from) == STT_SECTION || role >= OWNED_ROLES || (s->links && role != ROLE_CODE))
            continue;

        const char *name = renamed(t, from->name);
        splice_convert_symbol(s, from, (uint32_t[SIDES]){t->to->own[SASS][role], t->to->own[MERCURY][role]}, entry);
        s->symbol_map[id] = splice_new_symbol(s);
        cubin_set_symbol(s->result, s->symbol_map[id], role == ROLE_CODE ? splice_unique_name(s, name) : name, entry);
    }
}

static bool move_relocations(const struct transplant *t, enum side side, enum role role)
{
    struct splice *s = t->s;
    const uint32_t donor_section = t->from->own[side][role], section = t->to->own[side][role];

    if (is_left_to_linking(s, role))
        return side == MERCURY || splice_copy_relocations(s, donor_section, 0, UINT64_MAX, 0, 0);
    if (!splice_copy_relocations(s, donor_section, 0, UINT64_MAX, section, 0))
        return false;

    /* NVIDIA's finalizer ignores Mercury's relocations unless the SASS has a section for its own, even if empty. */
    if (s->links && side == MERCURY && relocation_count(s->result, section) && t->to->own[SASS][role])
        relocation_section(s->result, t->to->own[SASS][role], FORM_RELA);

    /* ptxas leaves other empty relocation sections, and nvlink does not. */
    for (enum relocation_form form = 0; form < RELOCATION_FORMS; form++) {
        uint32_t *records = &section_at(s->result, section)->relocations[form];

        if (!s->links && section_at(s->donor, donor_section)->relocations[form]) {
            relocation_section(s->result, section, form);
        } else if (*records && !section_size(s->result, *records)) {
            cubin_remove_section(s->result, *records);
            *records = 0;
        }
    }
    return true;
}

static bool bind_attribute_symbols(const struct transplant *t, enum side side)
{
    struct splice *s = t->s;
    const uint8_t *start = section_bytes(s->donor, t->from->own[side][ROLE_INFO]).data;
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, s->donor, t->from->own[side][ROLE_INFO])
        for (size_t i = 0; i < attribute_symbol_count(&attribute); i++) {
            const uint32_t donor_symbol = attribute_word(&attribute, i);
            const uint32_t bound = donor_symbol ? bind_symbol(s, donor_symbol) : 0;

            if (donor_symbol && !bound)
                return false;
            if (bound != donor_symbol)
                store32(buffer_edit(s->arena, &section_at(s->result, t->to->own[side][ROLE_INFO])->bytes) +
                            (attribute.payload.data - start) + 4 * i,
                        bound);
        }
    return true;
}

/* What linking defines is no longer external, except for the kernels that it launches. */
static void keep_undefined_externs(struct cubin *cubin, uint32_t info)
{
    struct attribute externs;
    struct buffer undefined = {0};

    if (!attribute_find(cubin, info, ATTR_EXTERNS, &externs))
        return;
    for (size_t i = 0; i < attribute_symbol_count(&externs); i++) {
        const struct symbol *symbol = symbol_at(cubin, attribute_word(&externs, i));

        /* A callee that is still to be moved has no section yet. */
        if (symbol->owner ? function_at(cubin, symbol->owner)->kernel : symbol_is_undefined(symbol))
            buffer_append32(cubin->arena, &undefined, attribute_word(&externs, i));
    }
    externs.payload = buffer_span(undefined);
    if (undefined.size)
        attribute_set(cubin, info, &externs);
    else
        attribute_remove(cubin, info, ATTR_EXTERNS);
}

bool transplant(struct splice *s, const struct move *move)
{
    const struct transplant t = {s, function_at(s->donor, move->donor), function_at(s->result, move->result),
                                 move->result};

    release_symbols(&t);
    move_sections(&t);
    move_symbols(&t);
    t.to->registers = t.from->registers;
    t.to->frame = t.from->frame;
    t.to->stack = t.from->stack;
    FOR_EACH_SIDE (side) {
        for (enum role role = 0; role < OWNED_ROLES; role++)
            if (t.from->own[side][role] && role != ROLE_INFO && !move_relocations(&t, side, role))
                return false;
        if (!bind_attribute_symbols(&t, side))
            return false;
        if (s->links)
            keep_undefined_externs(s->result, t.to->own[side][ROLE_INFO]);
    }
    return true;
}
