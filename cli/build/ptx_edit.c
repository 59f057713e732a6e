#include "build/ptx_edit.h"

#include "base/text.h"
#include "cubin/define_symbols.h"
#include "fatbin/ptx.h"

struct span ptx_rename(struct arena *arena, struct span ptx, const char *from, const char *to)
{
    const uint8_t *copied = ptx.data;
    struct buffer out = {0};

    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, from)) {
            buffer_append(arena, &out, span_between(copied, token.data));
            buffer_append(arena, &out, span_of_text(to));
            copied = span_end(token);
        }
    buffer_append(arena, &out, span_between(copied, span_end(ptx)));
    return buffer_span(out);
}

struct span ptx_header(struct span ptx)
{
    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, ".address_size") && ptx_next_token(&rest, &token))
            return span_between(ptx.data, span_end(token));
    return ptx;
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

/* ptxas rejects ".target sm_NN, debug" in a text that has no debug sections. */
static void append_plain_header(struct arena *arena, struct buffer *out, struct span header)
{
    const uint8_t *copied = header.data;

    for (struct span rest = header, token, previous = {0}; ptx_next_token(&rest, &token); previous = token)
        if (ptx_token_is(previous, ",") && ptx_token_is(token, "debug")) {
            buffer_append(arena, out, span_between(copied, previous.data));
            copied = span_end(token);
        }
    buffer_append(arena, out, span_between(copied, span_end(header)));
}

struct span ptx_caller_of(struct arena *arena, struct span ptx, const text_list *functions)
{
    struct buffer out = {0}, calls = {0};
    struct table wanted = {0};

    for (size_t i = 0; i < functions->count; i++)
        table_add(arena, &wanted, span_of_text(functions->items[i]));
    append_plain_header(arena, &out, ptx_header(ptx));
    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, ".func"))
            add_call(arena, rest, &wanted, &out, &calls);
    buffer_printf(arena, &out, "\n.visible .entry " PADDING_KERNEL "()\n{\n%sret;\n}\n", buffer_text(arena, &calls));
    return buffer_span(out);
}

/* `rest` starts after ".extern". The loader's functions and dynamic shared memory need none. */
static void add_stand_in(struct arena *arena, struct span *rest, struct buffer *out)
{
    struct buffer text = {0};
    bool function = false, shared = false, needed = true;

    for (struct span token, previous = {0}; ptx_next_token(rest, &token) && !ptx_token_is(token, ";");
         previous = token) {
        const bool unsized = ptx_token_is(previous, "[") && ptx_token_is(token, "]");
        const char *word = arena_text(arena, token);

        function |= ptx_token_is(token, ".func") || ptx_token_is(token, ".entry");
        shared |= ptx_token_is(token, ".shared");
        needed &= !(shared && unsized) && !symbol_is_defined_by_loader(&(struct symbol){.name = word});
        buffer_printf(arena, &text, " %s%s", unsized ? "1" : "", word);
    }
    if (needed)
        buffer_printf(arena, out, ".visible%s%s\n", buffer_text(arena, &text), function ? "\n{\ntrap;\n}" : ";");
}

struct span ptx_add_stand_ins(struct arena *arena, struct span file, struct span ptx)
{
    struct buffer out = {0};

    buffer_append(arena, &out, file);
    for (struct span rest = ptx, token; ptx_next_token(&rest, &token);)
        if (ptx_token_is(token, ".extern"))
            add_stand_in(arena, &rest, &out);
    return buffer_span(out);
}
