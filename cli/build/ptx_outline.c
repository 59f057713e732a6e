#include "build/ptx_outline.h"

#include "base/hash.h"
#include "base/text.h"
#include "code/ptx_declaration.h"
#include "cubin/names.h"
#include "fatbin/ptx.h"

#define ASSERT_LINE_PARAMETER "param2"

struct outliner {
    struct arena *arena, *scratch;
    struct ptx_outline outline;
    struct table by_name;
    span_list tokens; /* of the item in hand; one that does not count is empty */
};

/* They end with their line, and tell nothing of the code. */
static bool is_line_directive(struct span token)
{
    return ptx_token_is(token, ".loc") || ptx_token_is(token, ".file") || ptx_token_is(token, ".version") ||
           ptx_token_is(token, ".target") || ptx_token_is(token, ".address_size");
}

/* Up to its semicolon, or the end of its body. */
static bool read_item(struct outliner *o, struct span *rest)
{
    bool initialised = false;
    int depth = 0;

    o->tokens.count = 0;
    for (struct span token; ptx_next_token(rest, &token);) {
        const uint8_t first = token.data[0],
                      *end = first == '.' && is_line_directive(token) ? memchr(rest->data, '\n', rest->size) : NULL;

        if (end) {
            *rest = span_of(end, rest->size - (size_t)(end - rest->data));
            continue;
        }
        LIST_PUSH(o->arena, o->tokens, token);
        depth += (first == '{') - (first == '}');
        initialised |= !depth && first == '=';
        if (!depth && (first == ';' || (first == '}' && !initialised)))
            break;
    }
    return o->tokens.count;
}

static bool is_number(struct span token)
{
    return token.size && is_digit((char)token.data[0]);
}

static bool starts_with(struct span token, const char *prefix)
{
    return token.size >= strlen(prefix) && memcmp(token.data, prefix, strlen(prefix)) == 0;
}

/* Some toolkits pass the line in a register. That counts only where the register serves nothing else. */
static void blank_line_number(span_list *tokens, size_t at)
{
    struct span *t = tokens->items;

    if (is_number(t[at])) {
        t[at].size = 0;
        return;
    }
    for (int pass = 0; pass < 2; pass++)
        for (size_t i = 1; i + 2 < tokens->count; i++) {
            if (i == at || !span_equal(t[i], t[at]))
                continue;
            if (!starts_with(t[i - 1], "mov.") || !is_number(t[i + 2]))
                return;
            if (pass)
                t[i + 2].size = 0;
        }
}

static void blank_assert_lines(span_list *tokens)
{
    const struct span *t = tokens->items;
    size_t line = 0;

    for (size_t i = 2; i < tokens->count; i++) {
        if (ptx_token_is(t[i], ASSERT_LINE_PARAMETER) && ptx_token_is(t[i - 1], "["))
            for (line = i; line + 1 < tokens->count && !ptx_token_is(t[line + 1], ";");)
                line++;
        if (line && starts_with(t[i - 1], "call") &&
            (ptx_token_is(t[i], "__assertfail") || ptx_token_is(t[i], "__assert_fail")))
            blank_line_number(tokens, line);
    }
}

/* Labels, parameters and local arrays are numbered through the whole file, or named after their function. */
static bool is_local_name(struct span token)
{
    return starts_with(token, "$") || starts_with(token, "_") || starts_with(token, "prototype_");
}

static uint64_t hash_tokens(struct outliner *o, struct ptx_item *item)
{
    struct table locals = {0}, used = {0};
    uint64_t hash = 0, local_count = 0;

    for (size_t i = 0; i < o->tokens.count; i++) {
        const struct span token = o->tokens.items[i];
        struct ptx_item *other = token.size && token.data[0] != '%' ? table_get(&o->by_name, token) : NULL;

        if (other && other != item) {
            hash = name_is_compiler_data(other->name)
                       ? hash_more(hash, span_of(&other->hash, sizeof other->hash))
                       : hash_more(hash, span_of_text(name_key(o->scratch, other->name)));
            if (item && table_add(o->scratch, &used, token))
                LIST_PUSH(o->arena, item->uses, other);
        } else if (other || is_local_name(token)) {
            void **number = table_slot(o->scratch, &locals, token);

            if (!*number)
                *number = (void *)(uintptr_t)++local_count;
            hash = hash_more(hash, span_of(number, sizeof *number));
        } else {
            hash = hash_more(hash, token);
        }
    }
    arena_release(o->scratch);
    return hash;
}

/* NULL if the tokens declare neither a function nor a variable. */
static struct ptx_item *declare_item(struct outliner *o)
{
    struct ptx_declaration d = {0};
    bool named = false;

    for (size_t i = 0; !named && i < o->tokens.count; i++)
        named = ptx_declaration_take(o->arena, &d, o->tokens.items[i]);
    if (!named || (!d.function && !d.variable))
        return NULL;
    o->outline.has_extern_variables |= d.external && !d.function && !d.shared;

    struct ptx_item *item = table_get(&o->by_name, d.name);
    if (item)
        return item;
    item = ARENA_NEW(o->arena, struct ptx_item, 1);
    *item = (struct ptx_item){.name = arena_text(o->arena, d.name),
                              .alignment = (uint32_t)d.alignment,
                              .function = d.function,
                              .kernel = d.kernel,
                              .visible = d.visible,
                              .index = o->outline.items.count};
    LIST_PUSH(o->arena, o->outline.items, item);
    *table_slot(o->arena, &o->by_name, d.name) = item;
    *table_slot(o->arena, &o->outline.by_key, span_of_text(name_key(o->arena, item->name))) = item;
    return item;
}

static void add_item(struct outliner *o)
{
    if (ptx_token_is(o->tokens.items[0], ".section"))
        return;

    struct ptx_item *item = declare_item(o);
    if (!item) {
        o->outline.hash_of_rest += hash_tokens(o, NULL);
        return;
    }
    /* A declaration may come before the definition, or after it. */
    if (item->hash && item->function && !ptx_token_is(o->tokens.items[o->tokens.count - 1], "}"))
        return;
    for (size_t i = 0; i < o->tokens.count; i++)
        item->calls_indirectly |=
            ptx_token_is(o->tokens.items[i], ".callprototype") || ptx_token_is(o->tokens.items[i], ".calltargets");
    blank_assert_lines(&o->tokens);
    item->hash = hash_tokens(o, item);
    for (size_t i = 0; !item->function && i < item->uses.count; i++)
        o->outline.has_functions_in_data |= item->uses.items[i]->function;
}

struct ptx_outline ptx_outline(struct arena *arena, struct span ptx)
{
    struct outliner o = {arena, .scratch = arena_child(arena)};

    while (read_item(&o, &ptx))
        add_item(&o);
    return o.outline;
}

const struct ptx_item *ptx_outline_find(struct arena *arena, const struct ptx_outline *outline, const char *name)
{
    return table_get(&outline->by_key, span_of_text(name_key(arena, name)));
}

/* Marks the users of what is marked, and theirs. A call through a pointer uses every device function. */
static void mark_users(const struct ptx_outline *outline, bool *marked)
{
    bool any_device_function = false;

    for (bool grew = true; grew;) {
        grew = false;
        for (size_t i = 0; i < outline->items.count; i++) {
            const struct ptx_item *item = outline->items.items[i];
            bool mark = marked[i] || (item->calls_indirectly && any_device_function);

            for (size_t k = 0; !mark && k < item->uses.count; k++)
                mark = marked[item->uses.items[k]->index];

            const bool is_first = mark && item->function && !item->kernel && !any_device_function;
            grew |= mark != marked[i] || is_first;
            any_device_function |= is_first;
            marked[i] = mark;
        }
    }
}

static text_list marked_functions(struct arena *arena, const struct ptx_outline *outline, const text_list *functions,
                                  bool *marked)
{
    text_list found = {0};

    mark_users(outline, marked);
    for (size_t i = 0; i < functions->count; i++) {
        const struct ptx_item *item = ptx_outline_find(arena, outline, functions->items[i]);

        if (!item || marked[item->index])
            LIST_PUSH(arena, found, functions->items[i]);
    }
    return found;
}

text_list ptx_changed_functions(struct arena *arena, const struct ptx_outline *before, const struct ptx_outline *after,
                                const text_list *functions)
{
    bool *changed = ARENA_NEW(arena, bool, after->items.count);

    for (size_t i = 0; i < after->items.count; i++) {
        const struct ptx_item *item = after->items.items[i], *old = ptx_outline_find(arena, before, item->name);

        /* A string's text is a part of its users' hashes. */
        changed[i] = before->hash_of_rest != after->hash_of_rest ||
                     (!name_is_compiler_data(item->name) && (!old || old->hash != item->hash));
    }
    return marked_functions(arena, after, functions, changed);
}

bool ptx_functions_reach(struct arena *arena, const struct ptx_outline *outline, const text_list *functions,
                         const struct ptx_item *item)
{
    bool *marked = ARENA_NEW(arena, bool, outline->items.count);

    marked[item->index] = true;
    return marked_functions(arena, outline, functions, marked).count;
}
