#include "splice/reach.h"

#include "cubin/bank_reads.h"
#include "cubin/define_symbols.h"
#include "cubin/function.h"
#include "splice/pairing.h"
#include "splice/share_state.h"

/* Bank 3 or 4, which code reads by offset. */
struct bank {
    size_t size;
    bool *read; /* by offset */
};

struct search {
    struct arena *arena;
    const struct cubin *cubin, *program;
    uint32_t kernel;
    bool *functions, *symbols;
    id_list found; /* symbols */
    bool certain;

    struct bank constants, addresses;
    id_list constant_symbols;
    bool *copied;                    /* by offset in bank 3: part of one of the program's variables */
    relocation_list pointers[SIDES]; /* in .nv.global.init; sorted on first need */
};

static void add_symbol(struct search *s, uint32_t id)
{
    if (s->symbols[id])
        return;
    s->symbols[id] = true;
    LIST_PUSH(s->arena, s->found, id);
}

static size_t bytes_within(const struct bank *bank, uint64_t start, uint64_t size)
{
    return start < bank->size ? min64(size, bank->size - start) : 0;
}

static void mark(const struct bank *bank, bool *flags, uint64_t start, uint64_t size)
{
    if (bytes_within(bank, start, size))
        memset(flags + start, true, bytes_within(bank, start, size));
}

static bool is_read(const struct bank *bank, uint64_t start, uint64_t size)
{
    return bytes_within(bank, start, size) && memchr(bank->read + start, true, bytes_within(bank, start, size));
}

/* ptxas reads the address of printf and its like through an index. Any other index could lead anywhere. */
static bool find_system_call(const struct search *s, struct span code, const struct bank_read *read, uint64_t *offset)
{
    struct relocation relocation;
    size_t move;

    if (!sass_loads_callee(code, read->instruction) || !sass_find_index_move(code, read->instruction, &move))
        return false;
    *offset = read->operand.offset + field_get(load64(code.data + move), FIELD_IMMEDIATE);
    FOR_EACH_RELOCATION (relocation, s->cubin, s->cubin->module[SASS][ROLE_ADDRESSES])
        if (relocation.offset == *offset)
            return symbol_is_undefined(symbol_at(s->cubin, relocation.symbol));
    return false;
}

static void add_reads(struct search *s, const struct function *function, unsigned number, const struct bank *bank)
{
    bank_read_list reads = {0};
    bool exact = bank->size && bank_reads_find(s->arena, s->cubin, function, number, &reads);

    for (size_t i = 0; exact && i < reads.count; i++) {
        const struct bank_read *read = &reads.items[i];
        uint64_t offset = read->operand.offset;

        exact = !read->operand.indexed ||
                (number == BANK_ADDRESSES && find_system_call(s, function_code(s->cubin, function), read, &offset));
        mark(bank, bank->read, offset, read->width);
    }
    if (!exact)
        mark(bank, bank->read, 0, bank->size);
}

static void add_attributes(struct search *s, uint32_t section)
{
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, s->cubin, section) {
        s->certain &= attribute_is_understood(&attribute);
        for (size_t i = 0; i < attribute_symbol_count(&attribute); i++)
            add_symbol(s, attribute_word(&attribute, i));
    }
}

static void add_function(struct search *s, uint32_t id)
{
    const struct function *function = function_at(s->cubin, id);
    struct relocation relocation;

    s->functions[id] = true;
    /* A launch from the device rests on the device runtime, of whose needs we know nothing. */
    s->certain &= !function->foreign_section && (!function->kernel || id == s->kernel);
    add_symbol(s, function->symbol);
    for (uint32_t owned = function->first_owned; owned; owned = symbol_at(s->cubin, owned)->next_owned)
        add_symbol(s, owned);
    FOR_EACH_SIDE (side) {
        add_attributes(s, function->own[side][ROLE_INFO]);
        for (enum role role = 0; role < OWNED_ROLES; role++)
            FOR_EACH_RELOCATION (relocation, s->cubin, function->own[side][role])
                add_symbol(s, relocation.symbol);
    }
    add_reads(s, function, BANK_VARIABLES, &s->constants);
    add_reads(s, function, BANK_ADDRESSES, &s->addresses);
}

static size_t first_pointer_from(const relocation_list *pointers, uint64_t offset)
{
    size_t low = 0, high = pointers->count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (pointers->items[middle].offset < offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static void add_initialiser(struct search *s, const struct symbol_entry *variable)
{
    FOR_EACH_SIDE (side) {
        relocation_list *pointers = &s->pointers[side];

        if (!pointers->count)
            *pointers = relocations_sorted(s->arena, s->cubin, s->cubin->module[side][ROLE_GLOBAL_INIT], 0, UINT64_MAX);
        for (size_t i = first_pointer_from(pointers, variable->value);
             i < pointers->count && pointers->items[i].offset - variable->value < variable->size; i++)
            add_symbol(s, pointers->items[i].symbol);
    }
}

static void follow_symbol(struct search *s, uint32_t id)
{
    const struct symbol *symbol = symbol_at(s->cubin, id);
    const struct symbol_entry *entry = &symbol->entry[SASS];
    const enum role role = symbol_section(s->cubin, symbol)->role;

    if (symbol->owner) {
        if (!s->functions[symbol->owner])
            add_function(s, symbol->owner);
    } else if (symbol_is_undefined(symbol)) {
        s->certain &= symbol_type(symbol) != STT_FUNC || symbol_is_defined_by_loader(symbol);
    } else if (!symbol_is_variable(s->cubin, symbol)) {
        /* An offset from the start of a section does not say which variable is meant. */
        s->certain &=
            role != ROLE_GLOBAL && role != ROLE_GLOBAL_INIT && role != ROLE_CONSTANTS && role != ROLE_ADDRESSES;
    } else if (role == ROLE_CONSTANTS) {
        mark(&s->constants, s->constants.read, entry->value, entry->size);
    } else if (role == ROLE_GLOBAL_INIT && !state_is_programs(s->cubin, id, s->program)) {
        add_initialiser(s, entry);
    }
}

static void add_callees(struct search *s)
{
    struct call_row row;

    FOR_EACH_CALL_ROW (row, s->cubin)
        if (s->symbols[row.function] && call_row_names_symbol(&row))
            add_symbol(s, row.other);
}

static void add_bank_contents(struct search *s)
{
    struct relocation relocation;

    for (size_t i = 0; i < s->constant_symbols.count; i++) {
        const struct symbol_entry *entry = &symbol_at(s->cubin, s->constant_symbols.items[i])->entry[SASS];

        if (is_read(&s->constants, entry->value, entry->size))
            add_symbol(s, s->constant_symbols.items[i]);
    }
    FOR_EACH_SIDE (side) {
        FOR_EACH_RELOCATION (relocation, s->cubin, s->cubin->module[side][ROLE_CONSTANTS])
            if (is_read(&s->constants, relocation.offset, ADDRESS_SLOT_BYTES) && !s->copied[relocation.offset])
                add_symbol(s, relocation.symbol);
        FOR_EACH_RELOCATION (relocation, s->cubin, s->cubin->module[side][ROLE_ADDRESSES])
            if (is_read(&s->addresses, relocation.offset, ADDRESS_SLOT_BYTES))
                add_symbol(s, relocation.symbol);
    }
}

static struct bank unread_bank(struct arena *arena, const struct cubin *cubin, enum role role)
{
    const size_t size = section_size(cubin, cubin->module[SASS][role]);

    return (struct bank){size, ARENA_NEW(arena, bool, size)};
}

static void list_constants(struct search *s)
{
    s->copied = ARENA_NEW(s->arena, bool, s->constants.size);
    for (uint32_t id = 1; s->constants.size && id < s->cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(s->cubin, id);

        if (symbol->entry[SASS].section != s->cubin->module[SASS][ROLE_CONSTANTS] ||
            !symbol_is_variable(s->cubin, symbol))
            continue;
        LIST_PUSH(s->arena, s->constant_symbols, id);
        if (state_is_programs(s->cubin, id, s->program))
            mark(&s->constants, s->copied, symbol->entry[SASS].value, symbol->entry[SASS].size);
    }
}

struct reach reach_of_kernel(struct arena *arena, const struct cubin *cubin, const struct cubin *program,
                             uint32_t kernel)
{
    struct search s = {.arena = arena,
                       .cubin = cubin,
                       .program = program,
                       .kernel = kernel,
                       .functions = ARENA_NEW(arena, bool, cubin->functions.count),
                       .symbols = ARENA_NEW(arena, bool, cubin->symbols.count),
                       .certain = true,
                       .constants = unread_bank(arena, cubin, ROLE_CONSTANTS),
                       .addresses = unread_bank(arena, cubin, ROLE_ADDRESSES)};

    list_constants(&s);
    s.symbols[0] = true;
    add_symbol(&s, function_at(cubin, kernel)->symbol);
    for (size_t followed = 0; followed < s.found.count;) {
        while (followed < s.found.count)
            follow_symbol(&s, s.found.items[followed++]);
        add_callees(&s);
        add_bank_contents(&s);
    }
    return (struct reach){s.functions, s.symbols, s.certain};
}
