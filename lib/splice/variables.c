/* Module state: the target's variables are shared with the new code, and the donor's own are added. */
#include "base/limits.h"
#include "cubin/names.h"
#include "splice/banks.h"

/* A variable's alignment is not recorded once it has an offset, but is no more than these allow. */
static uint64_t alignment_of(const struct section *section, const struct symbol_entry *entry)
{
    const uint64_t limits = entry->value | max32(section->alignment, 1);

    return limits & (0 - limits);
}

static void put_contents(struct splice *s, struct section *section, uint64_t offset, struct span contents)
{
    if (section_is_memory_only(section))
        section->bytes.size = offset + contents.size;
    else
        buffer_put(s->arena, &section->bytes, offset, contents);
}

static uint32_t add_variable(struct splice *s, uint32_t donor_symbol)
{
    const struct symbol *from = symbol_at(s->donor, donor_symbol);
    const struct section *home = symbol_section(s->donor, from);
    struct span contents;

    if (!variable_bytes(s->donor, from, &contents) ||
        (home->role == ROLE_CONSTANTS && from->entry[SASS].value > CONSTANT_BANK_BYTES)) {
        error_set(s->err, ERROR_INVALID, "variable " NAME_FORMAT " lies outside its section", from->name);
        return 0;
    }

    struct section *section = section_at(s->result, splice_module_section(s, home->role));
    const uint32_t sections[SIDES] = {s->result->module[SASS][home->role], s->result->module[MERCURY][home->role]};
    const bool baked = home->role == ROLE_CONSTANTS && !cubin_is_relocatable(s->donor);
    const uint64_t offset = baked ? from->entry[SASS].value + s->banks->constants.new_shift
                                  : align_up(section->bytes.size, alignment_of(home, &from->entry[SASS]));
    struct symbol_entry entry[SIDES];

    put_contents(s, section, offset, contents);
    splice_convert_symbol(s, from, sections, entry);
    /* Until it is linked, a shared variable's value is its alignment. */
    FOR_EACH_SIDE (side)
        if (home->role != ROLE_SHARED && entry[side].info)
            entry[side].value = offset;

    const char *name = splice_unique_name(s, from->name);
    const uint32_t id = splice_new_symbol(s);
    cubin_set_symbol(s->result, id, name, entry);
    LIST_PUSH(s->arena, s->unfilled, donor_symbol);
    return id;
}

uint64_t variable_alignment(const struct cubin *cubin, const struct symbol *symbol)
{
    uint64_t alignment = alignment_of(symbol_section(cubin, symbol), &symbol->entry[SASS]);

    /* No access is wider than the variable. */
    while (alignment / 2 >= max64(symbol->entry[SASS].size, 1))
        alignment /= 2;
    return alignment;
}

static bool refuse_alignment(struct splice *s, const struct symbol *variable)
{
    return refuse(s->err,
                  "variable " NAME_FORMAT " may need more alignment than the program gives it; "
                  "declare the variables as the program does, or rename it to get one of your own",
                  variable->name);
}

/* In the same order, by which later passes tell the target's from the donor's. */
static void move_pointers(struct splice *s, uint32_t section, const struct symbol_entry *variable, uint64_t offset)
{
    struct relocation_cursor all = relocations_of(s->result, section);
    struct relocation relocation;

    if (!relocation_count(s->result, section))
        return;
    relocations_clear(s->result, section);
    while (relocation_next(&all, &relocation)) {
        if (relocation.offset - variable->value < variable->size)
            relocation.offset += offset - variable->value;
        relocation_add(s->result, section, &relocation);
    }
}

/* Code and the host find a global variable by its symbol, so it can move to where the new code may expect it. */
static bool move_variable(struct splice *s, uint32_t id, uint64_t alignment)
{
    const struct symbol *old = symbol_at(s->target, id);
    struct section *section = section_at(s->result, old->entry[SASS].section);
    const uint64_t offset = align_up(section->bytes.size, alignment);
    struct span contents;

    if (!variable_bytes(s->target, old, &contents))
        return refuse_alignment(s, old);
    put_contents(s, section, offset, contents);
    FOR_EACH_SIDE (side) {
        move_pointers(s, s->result->module[side][section->role], &old->entry[SASS], offset);
        if (old->entry[side].info)
            symbol_at(s->result, id)->entry[side].value = offset;
    }
    return true;
}

/* An edit can raise a variable's alignment, for wider loads. */
static bool keep_aligned(struct splice *s, uint32_t id, const struct symbol *from)
{
    struct symbol *ours = symbol_at(s->result, id);
    const enum role role = symbol_section(s->donor, from)->role;
    const uint64_t needed =
        role == ROLE_SHARED ? max64(from->entry[SASS].value, 1) : variable_alignment(s->donor, from);

    if (symbol_is_undefined(ours) ||
        (role != ROLE_GLOBAL && role != ROLE_GLOBAL_INIT && !cubin_is_relocatable(s->donor)))
        return true;
    if (role == ROLE_SHARED && !cubin_is_relocatable(s->result))
        return ours->entry[SASS].value % needed == 0 || refuse_alignment(s, from);
    FOR_EACH_SIDE (side) {
        if (!ours->entry[side].section || ours->entry[side].section >= s->result->sections.count)
            continue;

        struct section *section = section_at(s->result, ours->entry[side].section);
        section->alignment = (uint32_t)max64(section->alignment, min64(needed, LIMIT_ALIGNMENT));
        if (role == ROLE_SHARED)
            ours->entry[side].value = max64(ours->entry[side].value, needed);
    }
    if (role == ROLE_SHARED || ours->entry[SASS].value % needed == 0)
        return true;
    return role == ROLE_CONSTANTS && !cubin_is_relocatable(s->result) ? refuse_alignment(s, from)
                                                                      : move_variable(s, id, needed);
}

uint32_t bind_variable(struct splice *s, uint32_t donor_symbol)
{
    const struct symbol *from = symbol_at(s->donor, donor_symbol);
    const enum role role = symbol_section(s->donor, from)->role;

    if (role == ROLE_GLOBAL_INIT && name_is_compiler_data(from->name)) {
        const uint32_t equal = pairing_equal_data(s->pairing, donor_symbol);
        return equal ? equal : add_variable(s, donor_symbol);
    }

    const uint32_t namesake = pairing_namesake_symbol(s->pairing, donor_symbol);
    if (namesake == AMBIGUOUS) {
        error_set(s->err, ERROR_REFUSED,
                  "variable " NAME_FORMAT " could be any of several in the program; give the replacement's source "
                  "the name of the file that it stands for, or rename the variable to get one of your own",
                  from->name);
        return 0;
    }

    /* A function's own shared array may change its size with the function. */
    const bool resized_local = namesake && role == ROLE_SHARED && from->name[0] == '$' &&
                               symbol_at(s->target, namesake)->entry[SASS].size != from->entry[SASS].size;
    if (!namesake || resized_local)
        return add_variable(s, donor_symbol);
    return pairing_check_variable(s->pairing, namesake, donor_symbol, s->err) && keep_aligned(s, namesake, from)
               ? namesake
               : 0;
}

bool fill_variable(struct splice *s, uint32_t donor_symbol)
{
    const struct symbol *from = symbol_at(s->donor, donor_symbol),
                        *to = symbol_at(s->result, s->symbol_map[donor_symbol]);
    const enum role role = symbol_section(s->donor, from)->role;
    const uint64_t start = from->entry[SASS].value;

    FOR_EACH_SIDE (side)
        if (!splice_copy_relocations(s, s->donor->module[side][role], start, start + from->entry[SASS].size,
                                     s->result->module[side][role], to->entry[SASS].value - start))
            return false;
    return true;
}

/* Code that uses tensor memory keeps its state in the reserved kilobyte, at offsets that the toolkit fixes. */
bool merge_reserved_shared(struct splice *s)
{
    const uint32_t theirs = s->donor->module[SASS][ROLE_RESERVED_SHARED];

    for (uint32_t id = 1; theirs && id < s->donor->symbols.count; id++) {
        const struct symbol *from = symbol_at(s->donor, id);

        if (from->entry[SASS].section != theirs || symbol_type(from) == STT_SECTION)
            continue;

        const uint32_t namesake = pairing_namesake_symbol(s->pairing, id);
        if (namesake == AMBIGUOUS || (s->links && from->entry[SASS].size) ||
            (namesake && symbol_at(s->target, namesake)->entry[SASS].value != from->entry[SASS].value))
            return refuse_as_compiled(
                s->err, "compile it with `cubinshim build` and the program's toolkit",
                "its reserved shared memory (" NAME_FORMAT ") cannot be lined up with the program's", from->name);
        s->symbol_map[id] = namesake;
        if (namesake || s->links)
            continue;

        splice_module_section(s, ROLE_RESERVED_SHARED);
        const uint32_t sections[SIDES] = {s->result->module[SASS][ROLE_RESERVED_SHARED],
                                          s->result->module[MERCURY][ROLE_RESERVED_SHARED]};
        struct symbol_entry entry[SIDES];
        struct section *sass = section_at(s->result, sections[SASS]);

        sass->bytes.size = max64(sass->bytes.size, section_size(s->donor, theirs));
        if (sections[MERCURY])
            buffer_pad_to(s->arena, &section_at(s->result, sections[MERCURY])->bytes,
                          section_size(s->donor, s->donor->module[MERCURY][ROLE_RESERVED_SHARED]));
        if (section_at(s->donor, theirs)->symbol)
            splice_section_symbol(s, sections);
        splice_convert_symbol(s, from, sections, entry);
        s->symbol_map[id] = splice_new_symbol(s);
        cubin_set_symbol(s->result, s->symbol_map[id], from->name, entry);
    }
    return true;
}
