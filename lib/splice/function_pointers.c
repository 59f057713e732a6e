/*
 * In whole-program code a function pointer is a position in a table that each kernel has in its bank 2, of private
 * copies of the module's address-taken functions. Where only one kernel deals in pointers, ptxas leaves the table out,
 * and a pointer is the copy's offset. Pointers outlive a launch, so old and new code must agree on them.
 */
#include "splice/function_pointers.h"

#include "base/text.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/sass.h"
#include "splice/passes.h"

#define TABLE_ENTRY_BYTES 8u
#define TABLE_NULL_ENTRY 1u /* what position 0 holds */

struct pointer_use {
    text_list table; /* keys of the functions' names */
    bool calls;
};

static struct pointer_use pointer_use(struct arena *arena, const struct cubin *cubin, const struct function *function)
{
    const struct span literals = section_bytes(cubin, function->own[SASS][ROLE_LITERALS]);
    struct pointer_use use = {.calls = sass_calls_through_table(function_code(cubin, function))};

    if (literals.size < TABLE_ENTRY_BYTES || load64(literals.data) != TABLE_NULL_ENTRY)
        return use;
    /* A kernel copies only the functions that it can reach, and has the null entry in the others' places. */
    for (size_t at = TABLE_ENTRY_BYTES, gaps = 0; at + TABLE_ENTRY_BYTES <= literals.size; at += TABLE_ENTRY_BYTES) {
        const uint64_t entry = load64(literals.data + at);
        const char *name = function_copy_at(cubin, function, entry);

        if (!name && entry > TABLE_NULL_ENTRY)
            break;
        if (!name) {
            gaps++;
            continue;
        }
        for (; gaps; gaps--)
            LIST_PUSH(arena, use.table, "");
        LIST_PUSH(arena, use.table, name_key(arena, name));
    }
    return use;
}

static bool uses_pointers(const struct pointer_use *use)
{
    return use->calls || use->table.count;
}

static bool same_table(const text_list *a, const text_list *b)
{
    bool same = a->count == b->count;

    for (size_t i = 0; same && i < a->count; i++)
        same = text_equal(a->items[i], b->items[i]);
    return same;
}

/* By function id, and at 0 for any: linked code has real addresses instead, and says so in its call graph. */
static const bool *find_real_address_users(struct arena *arena, const struct cubin *cubin)
{
    bool *users = ARENA_NEW(arena, bool, cubin->functions.count);
    struct call_row row;

    FOR_EACH_CALL_ROW (row, cubin)
        if (row.group == INDIRECT_CALLER || row.group == REACHES_ADDRESS)
            users[0] = users[symbol_function(cubin, row.function)] = true;
    return users;
}

bool function_uses_pointers(struct arena *arena, const struct cubin *cubin, uint32_t function)
{
    const struct pointer_use use = pointer_use(arena, cubin, function_at(cubin, function));

    return uses_pointers(&use) || find_real_address_users(arena, cubin)[function];
}

static struct pointer_use module_pointer_use(struct arena *arena, const struct cubin *cubin)
{
    struct pointer_use use = {0};

    for (uint32_t id = 1; id < cubin->functions.count && !uses_pointers(&use); id++)
        use = pointer_use(arena, cubin, function_at(cubin, id));
    return use;
}

/* The user's functions that are copied into it, without the compiler's helpers. */
static text_list copies_in(struct arena *arena, const struct cubin *cubin, const struct function *function)
{
    text_list copies = {0};

    for (uint32_t id = function->first_owned; id; id = symbol_at(cubin, id)->next_owned) {
        const struct symbol *symbol = symbol_at(cubin, id);
        const char *original = symbol_type(symbol) == STT_FUNC ? name_copied_from(arena, symbol->name) : NULL;

        if (original && !name_is_compiler_helper(original) && !text_starts_with(original, "__internal_"))
            LIST_PUSH(arena, copies, name_key(arena, original));
    }
    return copies;
}

static bool refuse_mismatch(struct splice *s, const text_list *theirs, const text_list *ours)
{
    return refuse(s->err,
                  "its table of function pointers and virtual functions is [%s], but the program's is [%s]; compile "
                  "it in a copy of the whole source file, with the same classes and address-taken functions",
                  text_join(s->arena, theirs, 4), text_join(s->arena, ours, 4));
}

/* Without a table, a body that only takes an address looks like one that calls the function. */
static bool check_without_table(struct splice *s, const struct function *ours, const struct function *theirs,
                                const struct pointer_use *before, const struct pointer_use *after)
{
    const text_list old_copies = copies_in(s->arena, s->target, ours),
                    new_copies = copies_in(s->arena, s->donor, theirs);
    const bool same_copies = same_table(&old_copies, &new_copies);

    if (before->calls)
        return (same_copies && after->calls) || refuse_mismatch(s, &new_copies, &old_copies);
    if (!after->calls && (same_copies || !new_copies.count))
        return true;

    const struct pointer_use module = module_pointer_use(s->arena, s->target),
                             donor = module_pointer_use(s->arena, s->donor);
    if (uses_pointers(&module) ? module.table.count && same_table(&module.table, &donor.table) && !after->calls
                               : !after->calls || new_copies.count)
        return true;
    return refuse_mismatch(s, &new_copies, &module.table);
}

bool check_function_pointers(struct splice *s, const struct move *move)
{
    const struct function *theirs = function_at(s->donor, move->donor);
    const struct function *ours =
        function_at(s->target, theirs->kernel && move->result < s->target->functions.count ? move->result : 0);
    const struct pointer_use none = {0};
    const struct pointer_use after =
        theirs->kernel && !cubin_is_relocatable(s->donor) ? pointer_use(s->arena, s->donor, theirs) : none;
    const struct pointer_use before =
        ours->kernel && !cubin_is_relocatable(s->target) ? pointer_use(s->arena, s->target, ours) : none;

    if (!s->real_address_users)
        s->real_address_users = find_real_address_users(s->arena, s->donor);

    const bool real_addresses = s->real_address_users[move->donor];
    const struct pointer_use module = !uses_pointers(&before) && (after.table.count || real_addresses)
                                          ? module_pointer_use(s->arena, s->target)
                                          : before;
    if (uses_pointers(&after) ? find_real_address_users(s->arena, s->target)[0]
                              : real_addresses && uses_pointers(&module))
        return refuse(s->err, "it uses function pointers, which are not the same with and without -rdc; compile it as "
                              "the program was compiled");
    /* Pointers are baked into data too, which the host may read and pass back. */
    if (uses_pointers(&after) && !pairing_check_variables(s->pairing, s->err))
        return false;
    if (!after.table.count && !before.table.count)
        return !theirs->kernel || check_without_table(s, ours, theirs, &before, &after);
    return !uses_pointers(&module) || same_table(&module.table, &after.table) ||
           refuse_mismatch(s, &after.table, &module.table);
}
