#include "fatbin/ptx.h"

#include "base/text.h"

#define SKIP_WINDOW_BYTES 16384u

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
    return arch_parse(name.text, &arch) ? arch : (struct arch){0};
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

/* Nearly all of PTX is instructions. A star may belong to a comment that hides the lines after it. */
static void skip_lines_without_functions(struct span *rest)
{
    static const char *const marks[] = {"*", ".entry", ".func"};

    for (;;) {
        size_t clear = min64(rest->size, SKIP_WINDOW_BYTES);

        for (size_t i = 0; i < COUNT_OF(marks); i++) {
            const uint8_t *mark = memmem(rest->data, clear, marks[i], strlen(marks[i]));

            clear = mark ? (size_t)(mark - rest->data) : clear;
        }

        const uint8_t *last = memrchr(rest->data, '\n', clear);
        if (!last)
            return;
        *rest = span_of(last + 1, rest->size - (size_t)(last + 1 - rest->data));
    }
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
