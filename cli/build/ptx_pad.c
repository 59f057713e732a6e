#include "build/ptx_pad.h"
#include "base/hash.h"
#include "base/text.h"
#include "build/ptx_edit.h"
#include "code/ptx_declaration.h"
#include "cubin/names.h"
#include "fatbin/ptx.h"
#include <limits.h>
#include <stdlib.h>

/* A module-level declaration in constant or global memory. */
struct variable {
    struct span declaration, name;
    uint64_t size, alignment;
    uint64_t offset; /* that a constant is to have */
    size_t position;
    bool is_new;
    bool points; /* its initialiser names a variable that ptx_pad() moves */
};

typedef LIST(struct variable) variable_list;

/* The constants change their order, and a global that points to one must still be declared after it. */
struct moved_variables {
    variable_list constants, globals;
    struct table names;
    struct buffer others; /* the text up to the last constant, without these */
    const uint8_t *end;   /* of that text */
};

/* `rest` starts after the memory space, as in ".align 4 .b8 table[16] = {...};". */
static struct variable read_variable(struct arena *arena, const uint8_t *start, struct span *rest,
                                     const struct table *moved_names)
{
    const struct ptx_declaration head = ptx_declaration_read(arena, rest);
    struct variable variable = {
        .name = head.name, .size = ptx_variable_bytes(arena, &head, *rest), .alignment = max64(head.alignment, 1)};
    bool in_initialiser = false;

    for (struct span token; ptx_next_token(rest, &token) && !ptx_token_is(token, ";");) {
        in_initialiser |= ptx_token_is(token, "=");
        variable.points |= in_initialiser && !is_digit((char)token.data[0]) && table_get(moved_names, token);
    }
    variable.declaration = span_between(start, rest->data);
    return variable;
}

static void take_out(struct arena *arena, struct moved_variables *moved, const struct variable *variable)
{
    buffer_append(arena, &moved->others, span_between(moved->end, variable->declaration.data));
    moved->end = span_end(variable->declaration);
}

static struct moved_variables find_moved_variables(struct arena *arena, struct span rest)
{
    struct moved_variables moved = {.end = rest.data};
    struct span token, previous = {0};
    size_t position = 0, globals_taken = 0;
    int depth = 0;

    for (; ptx_next_token(&rest, &token); previous = token) {
        const bool constant = ptx_token_is(token, ".const");

        depth += (token.data[0] == '{' || token.data[0] == '(') - (token.data[0] == '}' || token.data[0] == ')');
        if (depth || !(constant || ptx_token_is(token, ".global")))
            continue;

        const bool has_linkage =
            ptx_token_is(previous, ".visible") || ptx_token_is(previous, ".weak") || ptx_token_is(previous, ".extern");
        struct variable variable = read_variable(arena, has_linkage ? previous.data : token.data, &rest, &moved.names);
        if (!constant && !variable.points)
            continue;
        variable.position = position++;
        table_add(arena, &moved.names, variable.name);
        if (!constant) {
            LIST_PUSH(arena, moved.globals, variable);
            continue;
        }
        while (globals_taken < moved.globals.count)
            take_out(arena, &moved, &moved.globals.items[globals_taken++]);
        take_out(arena, &moved, &variable);
        LIST_PUSH(arena, moved.constants, variable);
    }
    /* Those after the last constant are in the right place. */
    moved.globals.count = globals_taken;
    return moved;
}

uint64_t new_constant_offset(struct span name, uint64_t taken, uint64_t needed)
{
    const uint64_t half_room = (CONSTANT_BANK_BYTES - min64(taken + needed, CONSTANT_BANK_BYTES)) / 2;

    return taken + (half_room ? half_room + hash_bytes(name) % half_room : 0);
}

/* Those that the target has keep their places. */
static void place_constants(struct arena *arena, variable_list *constants, const struct cubin *target)
{
    const uint64_t taken = section_size(target, target->module[SASS][ROLE_CONSTANTS]);
    uint64_t needed = 0;

    for (struct variable *c = constants->items; c < constants->items + constants->count; c++) {
        const uint32_t id = cubin_sole_namesake(arena, target, arena_text(arena, c->name));
        const struct symbol *symbol = symbol_at(target, id);

        c->is_new = !id || symbol_section(target, symbol)->role != ROLE_CONSTANTS;
        if (c->is_new) {
            needed += c->size + c->alignment;
        } else {
            c->offset = symbol->entry[SASS].value;
            c->size = symbol->entry[SASS].size; /* a declaration may leave the count to its initialiser */
        }
    }
    for (struct variable *c = constants->items, *end = c + constants->count; c < end; c++)
        if (c->is_new)
            c->offset = new_constant_offset(c->name, taken, needed);
}

/* A new constant that points to another goes last, so that it follows it. */
static int compare_places(const void *left, const void *right)
{
    const struct variable *a = left, *b = right;
    const uint64_t first = a->is_new && a->points ? UINT64_MAX : a->offset,
                   second = b->is_new && b->points ? UINT64_MAX : b->offset;

    return first != second ? compare64(first, second) : compare64(a->position, b->position);
}

static void declare(struct arena *arena, struct buffer *out, const struct variable *variable)
{
    buffer_append(arena, out, variable->declaration);
    buffer_append(arena, out, span_of_text("\n"));
}

/* ptxas lays constants out in the order of their declarations. */
static void declare_moved_variables(struct arena *arena, struct buffer *out, struct moved_variables *moved)
{
    const variable_list *globals = &moved->globals;
    size_t declared = 0;
    uint64_t end = 0;

    qsort(moved->constants.items, moved->constants.count, sizeof *moved->constants.items, compare_places);
    for (size_t i = 0; i < moved->constants.count; i++) {
        const struct variable *constant = &moved->constants.items[i];

        while (constant->points && declared < globals->count && globals->items[declared].position < constant->position)
            declare(arena, out, &globals->items[declared++]);
        if (constant->offset > end)
            buffer_printf(arena, out, ".const .align 1 .b8 " PADDING_PREFIX "_constant%zu[%zu];\n", i,
                          (size_t)(constant->offset - end));
        declare(arena, out, constant);
        end = align_up(max64(end, constant->offset), constant->alignment) + constant->size;
    }
    while (declared < globals->count)
        declare(arena, out, &globals->items[declared++]);
}

/*
 * ptxas gives even unused variables a slot in bank 4, in order, so fillers take the target's slots. The calls of a
 * module's last kernel get the very first ones, so an empty kernel goes last.
 */
struct span ptx_pad(struct arena *arena, struct span ptx, const struct cubin *target)
{
    const struct span header = ptx_header(ptx);
    struct moved_variables moved = find_moved_variables(arena, span_between(span_end(header), span_end(ptx)));
    struct buffer out = {0};

    buffer_append(arena, &out, header);
    for (size_t slot = 0; slot < section_size(target, target->module[SASS][ROLE_ADDRESSES]) / ADDRESS_SLOT_BYTES;
         slot++)
        buffer_printf(arena, &out, "\n.global .align 1 .b8 " PADDING_PREFIX "%zu[1];", slot);
    if (moved.constants.count) {
        buffer_append(arena, &out, buffer_span(moved.others));
        place_constants(arena, &moved.constants, target);
        declare_moved_variables(arena, &out, &moved);
    }
    buffer_append(arena, &out, span_between(moved.end, span_end(ptx)));
    buffer_printf(arena, &out, "\n.visible .entry " PADDING_KERNEL "()\n{\nret;\n}\n");
    return buffer_span(out);
}
