/*
 * Users store reach hashes in pins, so what goes into one, and in which order, can never change. Nothing goes in that
 * varies from one build of a source to the next: names count by their keys, and slots by what they hold.
 */
#include "cubin/identity.h"

#include "base/hash.h"
#include "cubin/call_graph.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/records.h"
#include "cubin/sass.h"

#include <stdlib.h>
#include <strings.h>

struct placed_constant {
    uint64_t start, size;
    uint32_t symbol;
};

struct bank_index {
    LIST(struct placed_constant) constants; /* of bank 3, in order */
    struct relocation *slots;               /* of bank 4; symbol 0 where the loader fills in nothing */
    size_t slot_count;
};

struct reach_hasher {
    struct arena *arena; /* released when the hash is made */
    const struct cubin *cubin;
    const struct bank_index *banks;
    uint64_t hash;
    id_list symbols;    /* in the order in which they were met */
    struct table turns; /* symbol id -> its place in `symbols`, from 1 */
};

static int compare_starts(const void *a, const void *b)
{
    const struct placed_constant *left = a, *right = b;

    return left->start != right->start ? compare64(left->start, right->start) : compare64(left->size, right->size);
}

static struct bank_index *index_banks(struct arena *arena, const struct cubin *cubin)
{
    struct bank_index *banks = ARENA_NEW(arena, struct bank_index, 1);
    const uint32_t constants = cubin->module[SASS][ROLE_CONSTANTS], addresses = cubin->module[SASS][ROLE_ADDRESSES];
    struct relocation relocation;

    /* Before linking, relocations name the constants, and the code holds no offsets yet. */
    for (uint32_t id = 1; constants && !cubin_is_relocatable(cubin) && id < cubin->symbols.count; id++) {
        const struct symbol_entry *entry = &symbol_at(cubin, id)->entry[SASS];

        if (entry->section == constants && entry->size && symbol_type(symbol_at(cubin, id)) != STT_SECTION)
            LIST_PUSH(arena, banks->constants, (struct placed_constant){entry->value, entry->size, id});
    }
    if (banks->constants.count)
        qsort(banks->constants.items, banks->constants.count, sizeof *banks->constants.items, compare_starts);
    banks->slot_count = min64(section_size(cubin, addresses), CONSTANT_BANK_BYTES) / ADDRESS_SLOT_BYTES;
    banks->slots = ARENA_NEW(arena, struct relocation, banks->slot_count);
    FOR_EACH_RELOCATION (relocation, cubin, addresses)
        if (relocation.offset / ADDRESS_SLOT_BYTES < banks->slot_count)
            banks->slots[relocation.offset / ADDRESS_SLOT_BYTES] = relocation;
    return banks;
}

static void add_bytes(struct reach_hasher *r, struct span bytes)
{
    r->hash = hash_more(r->hash, bytes);
}

static void add_number(struct reach_hasher *r, uint64_t number)
{
    uint8_t bytes[sizeof number];

    store64(bytes, number);
    add_bytes(r, span_of(bytes, sizeof bytes));
}

/* A mention counts by when the symbol was first met. The symbol itself is added once, in its turn. */
static void add_mention(struct reach_hasher *r, uint32_t symbol)
{
    uintptr_t turn = (uintptr_t)table_get(&r->turns, span_of(&symbol, sizeof symbol));

    if (!turn) {
        const void *key = arena_copy(r->arena, span_of(&symbol, sizeof symbol));

        LIST_PUSH(r->arena, r->symbols, symbol);
        turn = r->symbols.count;
        *table_slot(r->arena, &r->turns, span_of(key, sizeof symbol)) = (void *)turn;
    }
    add_number(r, turn);
}

/* A range of a section, with what its relocations point at. */
static void add_contents(struct reach_hasher *r, uint32_t section, uint64_t start, struct span bytes)
{
    const relocation_list pointers = relocations_sorted(r->arena, r->cubin, section, start, start + bytes.size);

    add_bytes(r, bytes);
    for (size_t i = 0; i < pointers.count; i++) {
        add_number(r, pointers.items[i].offset);
        add_number(r, (uint64_t)pointers.items[i].addend);
        add_mention(r, pointers.items[i].symbol);
    }
}

static void add_slot(struct reach_hasher *r, size_t slot)
{
    const struct span bank = section_bytes(r->cubin, r->cubin->module[SASS][ROLE_ADDRESSES]);

    add_number(r, load64(bank.data + slot * ADDRESS_SLOT_BYTES) + (uint64_t)r->banks->slots[slot].addend);
    add_mention(r, r->banks->slots[slot].symbol);
}

static void clear_field(uint8_t *instruction, struct field field)
{
    store64(instruction, field_set(load64(instruction), field, 0));
}

/* Adds what each read of bank 4 finds there, and clears the slot's number in `masked`. */
static void add_addresses(struct reach_hasher *r, struct span code, uint8_t *masked)
{
    struct constant_operand operand;
    bool any_slot = false;

    for (size_t at = 0, move; r->banks->slot_count && at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES) {
        if (!sass_constant_operand(load64(code.data + at), BANK_ADDRESSES, &operand))
            continue;
        if (operand.indexed && !sass_find_index_move(code, at, &move)) {
            any_slot = true;
            continue;
        }

        const uint64_t offset =
            operand.offset + (operand.indexed ? field_get(load64(code.data + move), FIELD_IMMEDIATE) : 0);
        if (offset / ADDRESS_SLOT_BYTES >= r->banks->slot_count)
            continue;
        add_slot(r, offset / ADDRESS_SLOT_BYTES);
        add_number(r, offset % ADDRESS_SLOT_BYTES);
        clear_field(masked + at, operand.offset_field);
        if (operand.indexed)
            clear_field(masked + move, FIELD_IMMEDIATE);
    }
    for (size_t slot = 0; any_slot && slot < r->banks->slot_count; slot++)
        add_slot(r, slot);
}

/* The position of the first constant that starts after `offset`. */
static size_t constant_after(const struct bank_index *banks, uint64_t offset)
{
    size_t low = 0, high = banks->constants.count;

    while (low < high) {
        const size_t middle = low + (high - low) / 2;

        if (banks->constants.items[middle].start <= offset)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* False if no constant lies there. */
static bool add_constant_at(struct reach_hasher *r, uint64_t offset)
{
    const size_t next = constant_after(r->banks, offset);
    const struct placed_constant *constant = next ? &r->banks->constants.items[next - 1] : NULL;

    if (!constant || offset - constant->start >= constant->size)
        return false;
    add_mention(r, constant->symbol);
    add_number(r, offset - constant->start);
    return true;
}

/* Likewise for bank 3. Where the code works out an address there, any number in it may be a constant's. */
static void add_constants(struct reach_hasher *r, struct span code, uint8_t *masked)
{
    struct constant_operand operand;

    if (!r->banks->constants.count)
        return;

    bool computes_addresses = sass_takes_constant_address(code, r->cubin->arch.sm);
    for (size_t at = 0; at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES) {
        if (!sass_constant_operand(load64(code.data + at), BANK_VARIABLES, &operand))
            continue;
        if (add_constant_at(r, operand.offset))
            clear_field(masked + at, operand.offset_field);
        computes_addresses |= operand.indexed;

        /* The offset of table[i - 1] lies before the table. */
        const size_t next = constant_after(r->banks, operand.offset);
        if (operand.indexed && next < r->banks->constants.count)
            add_mention(r, r->banks->constants.items[next].symbol);
    }
    for (size_t at = 0; computes_addresses && at + INSTRUCTION_BYTES <= code.size; at += INSTRUCTION_BYTES)
        add_constant_at(r, field_get(load64(code.data + at), FIELD_IMMEDIATE));
}

static void add_literals(struct reach_hasher *r, const struct function *function)
{
    const uint32_t bank = function->own[SASS][ROLE_LITERALS];

    add_contents(r, bank, 0, section_bytes(r->cubin, bank));
}

/* Linking moves a device function's literals into the bank of each kernel that calls it. */
static void add_callers_literals(struct reach_hasher *r, uint32_t callee)
{
    struct call_graph calls = call_graph_build(r->arena, r->cubin);
    id_list reached = {0};

    for (uint32_t id = 1; id < r->cubin->functions.count; id++) {
        if (!function_at(r->cubin, id)->own[SASS][ROLE_LITERALS])
            continue;
        call_graph_reach(&calls, id, &reached);
        if (call_graph_reached(&calls, callee)) {
            add_literals(r, function_at(r->cubin, id));
            return;
        }
    }
}

static void add_function(struct reach_hasher *r, const struct function *function)
{
    const struct span code = function_code(r->cubin, function);
    uint8_t *masked = arena_copy(r->arena, code);

    add_addresses(r, code, masked);
    add_constants(r, code, masked);
    add_contents(r, function->own[SASS][ROLE_CODE], 0, span_of(masked, code.size));
    add_literals(r, function);
}

/* What a launch must keep to. Triton's specialisations can differ in nothing else. */
static void add_contract(struct reach_hasher *r, const struct function *function)
{
    static const uint8_t shapes[] = {ATTR_MAX_THREADS, ATTR_REQNTID, ATTR_CTA_PER_CLUSTER};
    const parameter_list parameters = function_parameters(r->arena, r->cubin, function);

    for (size_t i = 0; i < COUNT_OF(shapes); i++) {
        const struct dimensions shape = function_dimensions(r->cubin, function, shapes[i]);

        add_number(r, shape.x);
        add_number(r, shape.y);
        add_number(r, shape.z);
    }
    for (size_t i = 0; i < parameters.count; i++) {
        add_number(r, parameters.items[i].offset);
        add_number(r, parameters.items[i].size);
    }
    add_number(r, function_static_shared(r->cubin, function));
}

static void add_symbol(struct reach_hasher *r, uint32_t id)
{
    const struct symbol *symbol = symbol_at(r->cubin, id);
    const struct symbol_entry *entry = &symbol->entry[SASS];
    const struct section *section = symbol_section(r->cubin, symbol);
    const uint32_t function = symbol_function(r->cubin, id);
    struct span bytes;

    /* A label, a copy of a callee, a shared variable or a literal: it is a place in its function. */
    if (symbol->owner && !function) {
        add_number(r, entry->value);
        add_number(r, entry->size);
        add_mention(r, function_at(r->cubin, symbol->owner)->symbol);
        return;
    }
    /* Strings are numbered in the order of the whole file. */
    if (!name_is_compiler_data(symbol->name))
        add_bytes(r, span_of_text(name_key(r->arena, symbol->name)));
    if (function) {
        add_function(r, function_at(r->cubin, function));
        return;
    }
    add_number(r, entry->size);
    if (!section_is_memory_only(section) && span_slice(buffer_span(section->bytes), entry->value, entry->size, &bytes))
        add_contents(r, entry->section, entry->value, bytes);
}

static struct reach_hasher begin_reach(struct identifier *identifier)
{
    if (!identifier->banks)
        identifier->banks = index_banks(identifier->arena, identifier->cubin);
    return (struct reach_hasher){
        .arena = arena_child(identifier->arena), .cubin = identifier->cubin, .banks = identifier->banks};
}

uint64_t variable_identity(struct identifier *identifier, uint32_t symbol)
{
    struct reach_hasher r = begin_reach(identifier);

    add_mention(&r, symbol);
    for (size_t turn = 0; turn < r.symbols.count; turn++)
        add_symbol(&r, r.symbols.items[turn]);
    arena_release(r.arena);
    return r.hash;
}

struct identity function_identity(struct identifier *identifier, uint32_t id)
{
    const struct cubin *cubin = identifier->cubin;
    const struct function *function = function_at(cubin, id);
    struct reach_hasher r = begin_reach(identifier);

    /* It takes the first turn, without its name. */
    add_mention(&r, function->symbol);
    add_contract(&r, function);
    add_function(&r, function);
    if (!function->kernel && !cubin_is_relocatable(cubin) &&
        sass_reads_bank(function_code(cubin, function), BANK_LITERALS))
        add_callers_literals(&r, id);
    for (size_t turn = 1; turn < r.symbols.count; turn++)
        add_symbol(&r, r.symbols.items[turn]);
    arena_release(r.arena);
    return (struct identity){function_code_hash(cubin, function), max64(r.hash, 1)};
}

bool function_has_identity(struct identifier *identifier, uint32_t function, struct identity wanted)
{
    return function_code_hash(identifier->cubin, function_at(identifier->cubin, function)) == wanted.code &&
           (!wanted.reach || function_identity(identifier, function).reach == wanted.reach);
}

const char *identity_text(struct arena *arena, struct identity identity)
{
    return identity.reach ? arena_printf(arena, HASH_FORMAT "-" HASH_FORMAT, identity.code, identity.reach)
                          : arena_printf(arena, HASH_FORMAT, identity.code);
}

static bool take_hash(const char **text, uint64_t *hash)
{
    if (strspn(*text, "0123456789abcdefABCDEF") != HASH_DIGITS)
        return false;
    *hash = strtoull(*text, NULL, 16);
    *text += HASH_DIGITS;
    return true;
}

bool identity_parse(const char *text, struct identity *identity)
{
    *identity = (struct identity){0};
    text += strncasecmp(text, "0x", 2) == 0 ? 2 : 0;
    if (!take_hash(&text, &identity->code))
        return false;
    return !*text || (*text++ == '-' && take_hash(&text, &identity->reach) && identity->reach && !*text);
}

uint64_t cubin_kernels_hash(struct arena *arena, const struct cubin *cubin)
{
    uint64_t sum = 0;

    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (function_at(cubin, id)->kernel && !function_at(cubin, id)->removed)
            sum += hash_bytes(span_of_text(name_key(arena, function_at(cubin, id)->name)));
    return sum | 1;
}
