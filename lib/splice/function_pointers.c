/*
 * In whole-program code a function pointer is a position in a table that each kernel has in its bank 2, of private
 * copies of the module's address-taken functions. Pointers outlive a launch, so old and new code must agree on it.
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

static const char *copy_at(const struct cubin *cubin, const struct function *function, uint64_t offset)
{
    for (uint32_t id = function->first_owned; id; id = symbol_at(cubin, id)->next_owned) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if (symbol_type(symbol) == STT_FUNC && symbol->entry[SASS].value == offset && strchr(symbol->name, '$'))
            return strrchr(symbol->name, '$') + 1;
    }
    return NULL;
}

static struct pointer_use pointer_use(struct arena *arena, const struct cubin *cubin, const struct function *function)
{
    const struct span literals = section_bytes(cubin, function->own[SASS][ROLE_LITERALS]);
    struct pointer_use use = {.calls = sass_calls_through_table(function_code(cubin, function))};

    if (literals.size < TABLE_ENTRY_BYTES || load64(literals.data) != TABLE_NULL_ENTRY)
        return use;
    /* A kernel copies only the functions that it can reach, and has the null entry in the others' places. */
    for (size_t at = TABLE_ENTRY_BYTES, gaps = 0; at + TABLE_ENTRY_BYTES <= literals.size; at += TABLE_ENTRY_BYTES) {
        const uint64_t entry = load64(literals.data + at);
        const char *name = copy_at(cubin, function, entry);

        if (!name && entry > TABLE_NULL_ENTRY)
            break;
        for (gaps += !name; name && gaps; gaps--)
            LIST_PUSH(arena, use.table, "");
        if (name)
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

static struct pointer_use module_pointer_use(struct splice *s)
{
    struct pointer_use use = {0};

    for (uint32_t id = 1; id < s->target->functions.count && !uses_pointers(&use); id++)
        use = pointer_use(s->arena, s->target, function_at(s->target, id));
    return use;
}

bool check_function_pointers(struct splice *s, const struct move *move)
{
    const struct function *theirs = function_at(s->donor, move->donor);
    const bool replaces_kernel = theirs->kernel && move->result < s->target->functions.count;
    struct pointer_use before = {0}, after = {0};

    if (theirs->kernel && !cubin_is_relocatable(s->donor))
        after = pointer_use(s->arena, s->donor, theirs);
    if (replaces_kernel && !cubin_is_relocatable(s->target))
        before = pointer_use(s->arena, s->target, function_at(s->target, move->result));

    if (!s->real_address_users)
        s->real_address_users = find_real_address_users(s->arena, s->donor);

    const bool real_addresses = s->real_address_users[move->donor];
    if (!uses_pointers(&before) && (uses_pointers(&after) || real_addresses))
        before = module_pointer_use(s);
    if (uses_pointers(&after) ? find_real_address_users(s->arena, s->target)[0]
                              : real_addresses && uses_pointers(&before))
        return refuse(s->err, "it uses function pointers, which are not the same with and without -rdc; compile it as "
                              "the program was compiled");
    if (uses_pointers(&before) ? same_table(&before.table, &after.table) : !after.calls || after.table.count)
        return true;
    return refuse(s->err,
                  "its table of function pointers and virtual functions is [%s], but the program's is [%s]; compile "
                  "it in a copy of the whole source file, with the same classes and address-taken functions",
                  text_join(s->arena, &after.table, 4), text_join(s->arena, &before.table, 4));
}
