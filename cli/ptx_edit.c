#include "ptx_edit.h"

#include "base/text.h"
#include "cubin/names.h"
#include "fatbin/ptx.h"

#include <stdlib.h>

static struct span between(const uint8_t *start, const uint8_t *end)
{
    return span_of(start, (size_t)(end - start));
}

static const uint8_t *end_of(struct span text)
{
    return text.data + text.size;
}

struct span ptx_rename(struct arena *arena, struct span ptx, const char *from, const char *to)
{
    const uint8_t *copied = ptx.data;
    struct buffer out = {0};

    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, from)) {
            buffer_append(arena, &out, between(copied, token.data));
            buffer_append(arena, &out, span_of_text(to));
            copied = end_of(token);
        }
    buffer_append(arena, &out, between(copied, end_of(ptx)));
    return buffer_span(out);
}

/* .version, .target and .address_size. */
static struct span header_of(struct span ptx)
{
    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, ".address_size") && ptx_next_token(&rest, &token))
            return between(ptx.data, end_of(token));
    return ptx;
}

struct constant {
    struct span declaration;
    uint64_t offset, size; /* in the target; UINT64_MAX for a new one */
    size_t position;
};

typedef LIST(struct constant) constant_list;

/* `rest` starts after ".const". Its name is the first word that is neither a directive nor a number. */
static struct constant read_constant(struct arena *arena, const uint8_t *start, struct span *rest,
                                     const struct cubin *target)
{
    struct constant constant = {.offset = UINT64_MAX};
    struct span token, name = {0};

    while (ptx_next_token(rest, &token) && !ptx_token_is(token, ";"))
        if (!name.size && token.data[0] != '.' && !is_digit((char)token.data[0]))
            name = token;
    constant.declaration = between(start, rest->data);

    const struct namesake *found = cubin_namesakes(arena, target, arena_text(arena, name));
    const struct symbol *symbol = found && !found->next ? symbol_at(target, found->symbol) : NULL;
    if (symbol && symbol_section(target, symbol)->role == ROLE_CONSTANTS) {
        constant.offset = symbol->entry[SASS].value;
        constant.size = symbol->entry[SASS].size;
    }
    return constant;
}

static constant_list find_constants(struct arena *arena, struct span rest, const struct cubin *target)
{
    constant_list constants = {0};
    struct span token, previous = {0};
    int depth = 0;

    for (; ptx_next_token(&rest, &token); previous = token) {
        depth += (token.data[0] == '{' || token.data[0] == '(') - (token.data[0] == '}' || token.data[0] == ')');
        if (depth || !ptx_token_is(token, ".const"))
            continue;

        const bool has_linkage =
            ptx_token_is(previous, ".visible") || ptx_token_is(previous, ".weak") || ptx_token_is(previous, ".extern");
        struct constant constant = read_constant(arena, has_linkage ? previous.data : token.data, &rest, target);
        constant.position = constants.count;
        LIST_PUSH(arena, constants, constant);
    }
    return constants;
}

static int compare_places(const void *left, const void *right)
{
    const struct constant *a = left, *b = right;

    return a->offset != b->offset ? (a->offset > b->offset) - (a->offset < b->offset)
                                  : (a->position > b->position) - (a->position < b->position);
}

/* ptxas lays constants out in the order of their declarations. */
static void declare_constants(struct arena *arena, struct buffer *out, constant_list *constants, uint64_t taken)
{
    uint64_t end = 0;

    qsort(constants->items, constants->count, sizeof *constants->items, compare_places);
    for (size_t i = 0; i < constants->count; i++) {
        const struct constant *constant = &constants->items[i];
        const uint64_t start = min64(constant->offset, taken);

        if (start > end)
            buffer_printf(arena, out, ".const .align 1 .b8 " PADDING_PREFIX "_constant%zu[%zu];\n", i,
                          (size_t)(start - end));
        buffer_append(arena, out, constant->declaration);
        buffer_append(arena, out, span_of_text("\n"));
        end = start + constant->size;
    }
}

/* Even unused variables get a slot, in order. The calls of a module's last kernel get the first, hence the empty one.
 */
struct span ptx_pad(struct arena *arena, struct span ptx, const struct cubin *target)
{
    const struct span header = header_of(ptx);
    const uint8_t *copied = end_of(header);
    constant_list constants = find_constants(arena, between(copied, end_of(ptx)), target);
    struct buffer out = {0};

    buffer_append(arena, &out, header);
    for (size_t slot = 0; slot < section_size(target, target->module[SASS][ROLE_ADDRESSES]) / ADDRESS_SLOT_BYTES;
         slot++)
        buffer_printf(arena, &out, "\n.global .align 1 .b8 " PADDING_PREFIX "%zu[1];", slot);
    for (size_t i = 0; i < constants.count; i++) {
        buffer_append(arena, &out, between(copied, constants.items[i].declaration.data));
        copied = end_of(constants.items[i].declaration);
    }
    if (constants.count)
        declare_constants(arena, &out, &constants, section_size(target, target->module[SASS][ROLE_CONSTANTS]));
    buffer_append(arena, &out, between(copied, end_of(ptx)));
    buffer_printf(arena, &out, "\n.visible .entry " PADDING_KERNEL "()\n{\nret;\n}\n");
    return buffer_span(out);
}

/* Turns "(.param .b32 a, .param .b8 b[8])" into declarations, and returns "(a, b)". */
static const char *declare_parameters(struct arena *arena, struct buffer *body, struct span *rest)
{
    struct buffer names = {0};

    for (struct span token; ptx_next_token(rest, &token) && !ptx_token_is(token, ")");) {
        const bool is_name = token.size > 1 && token.data[0] != '.' && !is_digit((char)token.data[0]);

        if (is_name)
            buffer_printf(arena, &names, "%s%.*s", names.size ? ", " : "", (int)token.size, (const char *)token.data);
        buffer_printf(arena, body, "%.*s ", (int)token.size, ptx_token_is(token, ",") ? ";" : (const char *)token.data);
    }
    buffer_printf(arena, body, "%s", names.size ? ";\n" : "");
    return arena_printf(arena, "(%s)", buffer_text(arena, &names));
}

/* `rest` starts after ".func". */
static void add_call(struct arena *arena, struct span rest, struct table *wanted, struct buffer *declarations,
                     struct buffer *calls)
{
    const uint8_t *start = rest.data;
    struct buffer parameters = {0};
    struct span name, token;
    const char *result = NULL;

    if (ptx_next_token(&rest, &name) && ptx_token_is(name, "(")) {
        result = declare_parameters(arena, &parameters, &rest);
        ptx_next_token(&rest, &name);
    }

    void **pending = table_get(wanted, name) ? table_slot(arena, wanted, name) : NULL;
    if (!pending || !ptx_next_token(&rest, &token) || !ptx_token_is(token, "("))
        return;
    *pending = NULL;

    const char *arguments = declare_parameters(arena, &parameters, &rest);
    buffer_printf(arena, declarations, "\n.extern .func%.*s;", (int)(rest.data - start), (const char *)start);
    buffer_printf(arena, calls, "{\n%scall.uni %s%s%.*s, %s;\n}\n", buffer_text(arena, &parameters),
                  result ? result : "", result ? ", " : "", (int)name.size, (const char *)name.data, arguments);
}

struct span ptx_caller_of(struct arena *arena, struct span ptx, const text_list *functions)
{
    struct buffer out = {0}, calls = {0};
    struct table wanted = {0};

    for (size_t i = 0; i < functions->count; i++)
        table_add(arena, &wanted, span_of_text(functions->items[i]));
    buffer_append(arena, &out, header_of(ptx));
    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, ".func"))
            add_call(arena, rest, &wanted, &out, &calls);
    buffer_printf(arena, &out, "\n.visible .entry " PADDING_KERNEL "()\n{\n%sret;\n}\n", buffer_text(arena, &calls));
    return buffer_span(out);
}
