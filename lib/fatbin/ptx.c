#include "fatbin/ptx.h"

#include "base/text.h"

typedef uint8_t byte_vector __attribute__((vector_size(16), aligned(1), may_alias));
typedef uint64_t word_vector __attribute__((vector_size(16)));

static bool is_word_character(uint8_t c)
{
    return ((c | 0x20) >= 'a' && (c | 0x20) <= 'z') || is_digit((char)c) || c == '_' || c == '$' || c == '%' ||
           c == '.';
}

static const uint8_t *past(const uint8_t *at, const uint8_t *end, const char *terminator)
{
    const uint8_t *found = memmem(at, (size_t)(end - at), terminator, strlen(terminator));

    return found ? found + strlen(terminator) : end;
}

static const uint8_t *skip_blanks(const uint8_t *at, const uint8_t *end)
{
    while (at < end) {
        if (*at == ' ' || (*at >= '\t' && *at <= '\r'))
            at++;
        else if (*at == '/' && end - at >= 2 && (at[1] == '/' || at[1] == '*'))
            at = past(at + 2, end, at[1] == '/' ? "\n" : "*/");
        else
            break;
    }
    return at;
}

bool ptx_next_token(struct span *rest, struct span *token)
{
    if (!rest->size)
        return false;

    const uint8_t *end = rest->data + rest->size, *start = skip_blanks(rest->data, end), *at = start;
    while (at < end && is_word_character(*at))
        at++;
    if (at == start && at < end)
        at = *at == '"' ? past(at + 1, end, "\"") : at + 1;
    *token = span_of(start, (size_t)(at - start));
    *rest = span_of(at, (size_t)(end - at));
    return token->size > 0;
}

/* PTX opens with .version and then .target. */
static bool read_header(struct span text, struct span *version, struct span *target)
{
    struct span directive;

    text = text_without_byte_order_mark(text);
    return ptx_next_token(&text, &directive) && ptx_token_is(directive, ".version") && ptx_next_token(&text, version) &&
           ptx_next_token(&text, &directive) && ptx_token_is(directive, ".target") && ptx_next_token(&text, target);
}

struct arch ptx_target(struct span text)
{
    struct span version, target;
    struct arch_name name = {0};
    struct arch arch;

    if (!read_header(text, &version, &target) || target.size >= sizeof name.text)
        return (struct arch){0};
    memcpy(name.text, target.data, target.size);
    return arch_parse_target(name.text, &arch) ? arch : (struct arch){0};
}

unsigned ptx_version(struct span text)
{
    struct span version, target;
    unsigned number = 0;

    if (!read_header(text, &version, &target))
        return 0;
    for (size_t i = 0; i < version.size; i++)
        if (is_digit((char)version.data[i]))
            number = number * 10 + (unsigned)(version.data[i] - '0');
    return number;
}

bool ptx_is_for_debugging(struct span text)
{
    for (struct span token; ptx_next_token(&text, &token) && !ptx_token_is(token, ".address_size");)
        if (ptx_token_is(token, "debug"))
            return true;
    return false;
}

/* Nearly all of PTX is instructions. Stops before .entry, .func, or a star, which may open a comment of many lines. */
static void skip_lines_without_functions(struct span *rest)
{
    size_t clear = 0;

    for (; clear + sizeof(byte_vector) + 2 <= rest->size; clear += sizeof(byte_vector)) {
        const uint8_t *at = rest->data + clear;
        const byte_vector a = *(const byte_vector *)at, b = *(const byte_vector *)(at + 1),
                          c = *(const byte_vector *)(at + 2);
        const word_vector marks =
            (word_vector)((a == '*') | ((a == '.') & (((b == 'e') & (c == 'n')) | ((b == 'f') & (c == 'u')))));

        if (marks[0] | marks[1])
            break;
    }

    const uint8_t *last = memrchr(rest->data, '\n', clear);
    if (last)
        *rest = span_of(last + 1, rest->size - (size_t)(last + 1 - rest->data));
}

bool ptx_next_function(struct span *rest, struct span *name, bool *kernel)
{
    while (ptx_next_token(rest, name)) {
        if (name->data[0] == ';' && rest->size && rest->data[0] == '\n')
            skip_lines_without_functions(rest);
        *kernel = ptx_token_is(*name, ".entry");
        if (!*kernel && !ptx_token_is(*name, ".func"))
            continue;
        /* Attributes and the result, in parentheses, come before the name. */
        for (int depth = 0; ptx_next_token(rest, name);) {
            depth += (name->data[0] == '(') - (name->data[0] == ')');
            if (depth == 0 && name->data[0] != ')' && name->data[0] != '.')
                return true;
        }
    }
    return false;
}

bool ptx_function_has_body(struct span rest)
{
    struct span token = {0};

    while (ptx_next_token(&rest, &token) && !ptx_token_is(token, ";") && !ptx_token_is(token, "{"))
        continue;
    return ptx_token_is(token, "{");
}
