#include "splice/copy_pointers.h"

#include "base/text.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "splice/passes.h"

#define POINTER_BYTES 8u

/* The key of the function whose copy starts there in the module's only kernel, or NULL. */
static const char *copy_at(struct arena *arena, const struct cubin *cubin, uint64_t offset)
{
    if (cubin->functions.count != 2 || cubin_is_relocatable(cubin))
        return NULL;

    const char *name = function_copy_at(cubin, function_at(cubin, 1), offset);
    return name ? name_key(arena, name) : NULL;
}

bool same_apart_from_copy_offsets(const struct pairing *p, struct span ours, struct span theirs)
{
    size_t at = 0;

    if (span_equal(ours, theirs))
        return true;
    for (; at + POINTER_BYTES <= ours.size; at += POINTER_BYTES) {
        if (load64(ours.data + at) == load64(theirs.data + at))
            continue;

        const char *old = copy_at(p->arena, p->target, load64(ours.data + at)),
                   *new = copy_at(p->arena, p->donor, load64(theirs.data + at));
        if (!old || !new || !text_equal(old, new))
            return false;
    }
    return span_equal(span_of(ours.data + at, ours.size - at), span_of(theirs.data + at, theirs.size - at));
}

/* Returns how many there were. The target's own come first, and later ones may have reused a dead symbol's id. */
static size_t drop_stale_pointers(struct splice *s, enum role role)
{
    const uint32_t id = s->target->module[MERCURY][role];
    struct relocation_cursor all = relocations_of(s->result, id);
    size_t seen = 0, dropped = 0;
    struct relocation relocation;

    if (!relocation_count(s->target, id))
        return 0;
    relocations_clear(s->result, id);
    while (relocation_next(&all, &relocation))
        if (seen++ < relocation_count(s->target, id) && relocation.symbol < s->target->symbols.count &&
            relocation_points_to_copy(s->target, section_at(s->target, id), &relocation) &&
            splice_drops_symbol(s, relocation.symbol))
            dropped++;
        else
            relocation_add(s->result, id, &relocation);
    return dropped;
}

/* Returns how many of the donor's pointers in that variable it gave to the result's. */
static size_t add_pointers(struct splice *s, const struct symbol *from, const struct symbol *to)
{
    const enum role role = symbol_section(s->donor, from)->role;
    const uint32_t theirs = s->donor->module[MERCURY][role], ours = s->result->module[MERCURY][role];
    struct relocation relocation;
    size_t added = 0;

    FOR_EACH_RELOCATION (relocation, s->donor, theirs)
        if (ours && relocation_points_to_copy(s->donor, section_at(s->donor, theirs), &relocation) &&
            relocation.offset - from->entry[SASS].value < from->entry[SASS].size && s->symbol_map[relocation.symbol]) {
            relocation.offset += to->entry[SASS].value - from->entry[SASS].value;
            relocation.symbol = s->symbol_map[relocation.symbol];
            relocation_add(s->result, ours, &relocation);
            added++;
        }
    return added;
}

/* The result's variable for a donor's that has an initialiser in that memory, whether the new code uses it or not. */
static uint32_t initialised_twin(const struct splice *s, uint32_t donor_symbol, enum role role)
{
    const struct symbol *from = symbol_at(s->donor, donor_symbol);

    if (symbol_section(s->donor, from)->role != role || !symbol_is_variable(s->donor, from))
        return 0;

    const uint32_t id = s->symbol_map[donor_symbol] || name_is_compiler_data(from->name)
                            ? s->symbol_map[donor_symbol]
                            : pairing_namesake_symbol(s->pairing, donor_symbol);
    return id != AMBIGUOUS && symbol_section(s->result, symbol_at(s->result, id))->role == role ? id : 0;
}

/* The twin mostly shares the section's bytes. With such pointers it has its own, which hold zeros in their places. */
static void refresh_twin(struct splice *s, enum role role)
{
    const uint32_t id = s->result->module[MERCURY][role];
    const struct span contents = section_bytes(s->result, s->result->module[SASS][role]);
    struct section *twin = section_at(s->result, id);
    struct buffer bytes = buffer_borrow(contents);
    bool has_pointers = false;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, s->result, id)
        if (relocation_points_to_copy(s->result, twin, &relocation) &&
            span_holds(contents, relocation.offset, POINTER_BYTES)) {
            store64(buffer_edit(s->arena, &bytes) + relocation.offset, 0);
            has_pointers = true;
        }
    if (id && (has_pointers || section_size(s->result, id) != contents.size)) {
        twin->alias_of = 0;
        twin->bytes = bytes;
    }
}

static bool repoint_in(struct splice *s, enum role role)
{
    size_t stale = drop_stale_pointers(s, role);

    for (uint32_t id = 1; !cubin_is_relocatable(s->donor) && id < s->donor->symbols.count; id++) {
        const uint32_t twin = initialised_twin(s, id, role);
        const struct symbol *from = symbol_at(s->donor, id), *to = symbol_at(s->result, twin);
        struct span ours, theirs;

        if (!twin || !variable_bytes(s->result, to, &ours) || !variable_bytes(s->donor, from, &theirs) || !ours.data ||
            !theirs.data || ours.size != theirs.size || !same_apart_from_copy_offsets(s->pairing, ours, theirs))
            continue;
        if (!span_equal(ours, theirs))
            buffer_put(s->arena, &section_at(s->result, to->entry[SASS].section)->bytes, to->entry[SASS].value, theirs);

        const size_t added = add_pointers(s, from, to);
        if (twin < s->target->symbols.count && symbol_is_variable(s->target, symbol_at(s->target, twin)))
            stale -= added;
    }
    refresh_twin(s, role);
    return !stale || refuse(s->err, "the program's data points to its functions, and the replacement's does not do so "
                                    "alike; compile it in a copy of the whole source file");
}

bool repoint_variables(struct splice *s)
{
    return repoint_in(s, ROLE_GLOBAL_INIT) && repoint_in(s, ROLE_CONSTANTS);
}
