#include "cubin/names.h"

#include "base/text.h"

#include <stdlib.h>

#define STATIC_PREFIX "__nv_static_"

/* Identifiers that start like this end in something that varies. */
static const struct {
    const char *prefix;
    const char *varies_from; /* NULL: right after the prefix */
} varying[] = {{"_GLOBAL__N_", NULL}, {"_INTERNAL_", NULL}, {"CUB_", "_SM"}, {"THRUST_", "_SM"}};

/* How much of the identifier is the same in every build. */
static size_t stable_length(struct span identifier)
{
    for (size_t i = 0; i < COUNT_OF(varying); i++) {
        const size_t length = strlen(varying[i].prefix);

        if (identifier.size <= length || memcmp(identifier.data, varying[i].prefix, length) != 0)
            continue;
        if (!varying[i].varies_from)
            return length;

        const uint8_t *end =
            memmem(identifier.data, identifier.size, varying[i].varies_from, strlen(varying[i].varies_from));
        return end ? (size_t)(end - identifier.data) : identifier.size;
    }
    return identifier.size;
}

struct token {
    const char *start; /* of an identifier: its length's first digit */
    const char *end;
    struct span identifier; /* empty for anything else */
};

/*
 * Splits a mangled name without demangling it, which takes more stack than a host's thread may have. A number is an
 * identifier's length, except in literals (Li4E), back-references (S1_, T0_), sizes (A8_) and ordinals (E0_).
 */
static bool next_token(const char *name_end, struct token *token)
{
    const char *at = token->end;

    *token = (struct token){.start = at, .end = at + 1};
    if (*at == 'S') {
        const size_t digits = strspn(at + 1, "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ");
        if (digits <= 2 && at[1 + digits] == '_')
            token->end = at + 2 + digits;
    } else if (is_digit(*at)) {
        char *text;
        const unsigned long length = strtoul(at, &text, 10);
        const struct span identifier = span_of(text, length);
        const bool fits = length <= (size_t)(name_end - text);
        const bool other_number = (*text == 'E' && !(text[1] >= 'a' && text[1] <= 'z' && at[-1] == 'Z')) ||
                                  (*text == '_' && strchr("TAEvpt", at[-1])) || at[-1] == 'C' || at[-1] == 'D';

        token->end = text;
        if (fits && (!other_number || stable_length(identifier) < length)) {
            token->identifier = identifier;
            token->end += length;
        }
    }
    return at < name_end;
}

const char *name_without_static_prefix(const char *name)
{
    if (!text_starts_with(name, STATIC_PREFIX))
        return name;

    char *unit;
    const unsigned long length = strtoul(name + strlen(STATIC_PREFIX), &unit, 10);
    return length < UINT16_MAX && strnlen(unit, length + 3) == length + 3 && unit[length + 1] == '_' ? unit + length + 2
                                                                                                     : name;
}

static struct file_mark split_mark(struct span whole)
{
    enum { HASH_DIGITS = 8 };
    size_t at = HASH_DIGITS + 1, length = 0;

    for (; at < whole.size && is_digit((char)whole.data[at]) && length < whole.size; at++)
        length = length * 10 + (size_t)(whole.data[at] - '0');
    if (!length || at + 1 + length > whole.size)
        return (struct file_mark){whole, whole, whole, whole};

    const size_t end = at + 1 + length;
    return (struct file_mark){whole, span_of(whole.data, end), span_of(whole.data + at + 1, length),
                              span_of(whole.data + end, whole.size - end)};
}

struct file_mark name_file_mark(const char *name)
{
    static const char *const scopes[] = {"_INTERNAL_", "_GLOBAL__N__"};
    const char *unprefixed = name_without_static_prefix(name), *mangled = strstr(name, "_Z");

    if (unprefixed != name) {
        const char *start = strchr(name + strlen(STATIC_PREFIX), '_') + strlen("__");

        return split_mark(span_of(start, start < unprefixed ? (size_t)(unprefixed - 1 - start) : 0));
    }
    if (!mangled || !(strstr(mangled, scopes[0]) || strstr(mangled, scopes[1])))
        return (struct file_mark){0};

    const char *end = name + strlen(name);
    for (struct token token = {.end = mangled}; next_token(end, &token);)
        for (size_t i = 0; i < COUNT_OF(scopes); i++) {
            const size_t length = strlen(scopes[i]);

            if (token.identifier.size > length && memcmp(token.identifier.data, scopes[i], length) == 0)
                return split_mark(span_of(token.identifier.data + length, token.identifier.size - length));
        }
    return (struct file_mark){0};
}

static bool may_vary(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(varying); i++)
        if (strstr(name, varying[i].prefix))
            return true;
    return false;
}

/* Before linking, a function's shared variable is $__<name>__<serial number>. */
static const char *without_serial_number(struct arena *arena, const char *name)
{
    const char *end = name + strlen(name);

    while (is_digit(end[-1]))
        end--;
    return arena_text(arena, span_of(name, (size_t)(end - name)));
}

const char *name_key(struct arena *arena, const char *name)
{
    name = text_starts_with(name, "$___Z") ? without_serial_number(arena, name) : name_without_static_prefix(name);

    const char *mangled = strstr(name, "_Z");
    if (!mangled || !may_vary(mangled))
        return name;

    const char *end = name + strlen(name), *copied = name;
    struct buffer key = {0};
    for (struct token token = {.end = mangled}; next_token(end, &token);) {
        const size_t stable = stable_length(token.identifier);

        if (stable == token.identifier.size)
            continue;
        /* It stays a component, since back-references count components. */
        buffer_printf(arena, &key, "%.*s%zu%.*s", (int)(token.start - copied), copied, stable, (int)stable,
                      (const char *)token.identifier.data);
        copied = token.end;
    }
    buffer_append(arena, &key, span_of_text(copied));
    return buffer_text(arena, &key);
}

struct span name_base(const char *name)
{
    name = name_without_static_prefix(name);

    const char *end = name + strlen(name);
    struct span base = span_of_text(name);
    if (!name_is_mangled(name))
        return base;

    /* Before any template argument, a number is always a length. `L` marks a static. */
    const bool nested = name[2] == 'N';
    for (const char *at = name + 2 + nested; is_digit(at[*at == 'L']);) {
        char *text;
        const unsigned long length = strtoul(at + (*at == 'L'), &text, 10);

        if (!length || length > (size_t)(end - text))
            break;
        base = span_of(text, length);
        if (!nested)
            break;
        at = text + length;
    }
    return base;
}

const char *name_without_twin_prefix(const char *section_name)
{
    if (text_starts_with(section_name, ".nv.merc."))
        return section_name + strlen(".nv.merc");
    return section_name + (text_starts_with(section_name, ".nv.capmerc.") ? strlen(".nv.capmerc") : 0);
}

bool name_is_mangled(const char *name)
{
    return text_starts_with(name_without_static_prefix(name), "_Z");
}

bool name_holds_closure(const char *name)
{
    name = name_without_static_prefix(name);

    const char *end = name + strlen(name);
    if (name_is_mangled(name))
        for (struct token token = {.end = name}; next_token(end, &token);)
            if (text_starts_with(token.start, "Ul") && strchr(token.start, '_'))
                return true;
    return false;
}

bool name_is_static(const char *name)
{
    return text_starts_with(name, STATIC_PREFIX) || strstr(name, "_GLOBAL__N_");
}

const char *name_copied_from(struct arena *arena, const char *name)
{
    const char *dollar = strrchr(name, '$');

    if (!dollar || dollar == name)
        return NULL;
    if (is_digit(dollar[1]))
        return arena_text(arena, span_of(name, (size_t)(dollar - name)));
    return name[0] == '$' ? dollar + 1 : NULL;
}

bool name_is_compiler_data(const char *name)
{
    name = name_without_static_prefix(name);
    return text_starts_with(name, "$str") || text_starts_with(name, "__unnamed_") ||
           text_starts_with(name, "__cudart_") || text_starts_with(name, "__const_$_") ||
           text_starts_with(name, "switch_$_table");
}

bool name_is_compiler_helper(const char *name)
{
    return text_starts_with(name, "__cuda_");
}

bool name_is_padding(const char *name)
{
    return text_starts_with(name, PADDING_PREFIX);
}

static void add_namesake(struct arena *arena, struct table *table, const char *name, uint32_t symbol)
{
    void **first = table_slot(arena, table, span_of_text(name));
    struct namesake *namesake = arena_alloc(arena, sizeof *namesake);

    *namesake = (struct namesake){symbol, *first};
    *first = namesake;
}

void cubin_index_names(struct cubin *cubin)
{
    cubin->names = cubin->keys = (struct table){0};
    for (uint32_t id = (uint32_t)cubin->symbols.count - 1; id > 0; id--) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if (!symbol->name[0] || symbol_type(symbol) == STT_SECTION)
            continue;
        add_namesake(cubin->arena, &cubin->names, symbol->name, id);
        if (!symbol->owner || symbol_function(cubin, id))
            add_namesake(cubin->arena, &cubin->keys, name_key(cubin->arena, symbol->name), id);
    }
}

const struct namesake *cubin_namesakes(struct arena *arena, const struct cubin *cubin, const char *name)
{
    const struct namesake *exact = table_get(&cubin->names, span_of_text(name));

    return exact ? exact : table_get(&cubin->keys, span_of_text(name_key(arena, name)));
}

uint32_t cubin_sole_namesake(struct arena *arena, const struct cubin *cubin, const char *name)
{
    const struct namesake *found = cubin_namesakes(arena, cubin, name);

    return found && !found->next ? found->symbol : 0;
}
