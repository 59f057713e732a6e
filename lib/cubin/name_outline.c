#include "cubin/name_outline.h"

#include "base/buffer.h"
#include "base/text.h"
#include "cubin/names.h"

#include <stdlib.h>

#define DEEPEST_NESTING 48u
#define SEQUENCE_DIGITS "0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ"

/* A type, or a name as far as it has been read. */
struct part {
    const char *text;
    const char *head; /* its last identifier, or NULL */
    bool encloses;    /* it tells what lies within it from others, as a template's instance does and a namespace not */
};

struct reader {
    struct arena *arena;
    const char *at;
    unsigned depth;
    unsigned muted; /* above 0 where words say nothing of the kernel, as in a function's parameters */
    bool keeps_namespaces;
    bool failed;
    LIST(struct part) earlier; /* what back-references count */
    struct name_outline outline;
};

static const struct {
    const char *code, *name;
} builtins[] = {
    {"v", "void"},     {"w", "wchar_t"},    {"b", "bool"},      {"c", "char"},        {"a", "int8"},
    {"h", "uint8"},    {"s", "short"},      {"t", "ushort"},    {"i", "int"},         {"j", "uint"},
    {"l", "long"},     {"m", "ulong"},      {"x", "long long"}, {"y", "ulong long"},  {"n", "int128"},
    {"o", "uint128"},  {"f", "float"},      {"d", "double"},    {"e", "long double"}, {"g", "float128"},
    {"z", "..."},      {"Dn", "nullptr_t"}, {"Da", "auto"},     {"Dh", "half"},       {"DF16_", "_Float16"},
    {"DF16b", "bf16"}, {"Ds", "char16_t"},  {"Di", "char32_t"}, {"Du", "char8_t"},
};

static const char *read_type(struct reader *r);
static const char *read_argument(struct reader *r);
static const char *read_name(struct reader *r, bool is_type);

/* Every loop ends at the end of the name, so failing goes there. */
static const char *fail(struct reader *r)
{
    r->failed = true;
    r->at = "";
    return "";
}

static bool take(struct reader *r, const char *code)
{
    if (!text_starts_with(r->at, code))
        return false;
    r->at += strlen(code);
    return true;
}

static bool next_is_among(const struct reader *r, const char *letters)
{
    return *r->at && strchr(letters, *r->at);
}

/* For a list that `E` closes. */
static bool has_more(struct reader *r)
{
    if (!*r->at)
        fail(r);
    return !r->failed && !take(r, "E");
}

static const char *joined(const struct reader *r, const char *first, const char *second, const char *third)
{
    const char *const pieces[] = {first, second, third};
    char *text = arena_alloc(r->arena, min64(strlen(first) + strlen(second) + strlen(third), LONGEST_OUTLINE) + 1);
    size_t size = 0;

    for (size_t i = 0; i < COUNT_OF(pieces); i++) {
        const size_t length = strnlen(pieces[i], LONGEST_OUTLINE - size);

        memcpy(text + size, pieces[i], length);
        size += length;
    }
    text[size] = '\0';
    return text;
}

static const char *note_word(struct reader *r, const char *text, enum word_kind kind)
{
    if (text && text[0] && !r->muted && !r->failed)
        LIST_PUSH(r->arena, r->outline.words, (struct word){text, kind});
    return text;
}

static const char *remember(struct reader *r, struct part part)
{
    LIST_PUSH(r->arena, r->earlier, part);
    return part.text;
}

/* "_" is 0, "0_" is 1, and so on. */
static size_t read_ordinal(struct reader *r, int base)
{
    const size_t digits = strspn(r->at, base == 10 ? "0123456789" : SEQUENCE_DIGITS);
    const size_t ordinal = digits ? strtoul(r->at, NULL, base) + 1 : 0;

    r->at += digits;
    if (!take(r, "_"))
        fail(r);
    return ordinal;
}

static const char *read_identifier(struct reader *r)
{
    char *text;
    const size_t length = strtoul(r->at, &text, 10);

    if (!is_digit(*r->at) || !length || strnlen(text, length) < length)
        return fail(r);
    r->at = text + length;
    return arena_text(r->arena, span_of(text, length));
}

/* After its `S`. */
static struct part read_back_reference(struct reader *r)
{
    if (next_is_among(r, "tabsiod")) {
        r->at++;
        return (struct part){.text = "std"};
    }

    const size_t index = read_ordinal(r, 36);
    return index < r->earlier.count ? r->earlier.items[index] : (struct part){.text = fail(r)};
}

static const char *read_list(struct reader *r, const char *(*read_item)(struct reader *r))
{
    const char *list = "";

    while (has_more(r)) {
        const char *item = read_item(r);

        list = joined(r, list, list[0] && item[0] ? ", " : "", item);
    }
    return list;
}

/* After its `I`. */
static const char *read_arguments(struct reader *r)
{
    return joined(r, "<", read_list(r, read_argument), ">");
}

/* A function that is named within a type. Its parameters are read only for the back-references. */
static const char *read_function(struct reader *r)
{
    const char *name = read_name(r, false);

    r->muted++;
    read_list(r, read_type);
    r->muted--;
    return name;
}

/* After its `L`. */
static const char *read_literal(struct reader *r)
{
    if (take(r, "_Z") || take(r, "Z"))
        return read_function(r);

    const bool is_bool = *r->at == 'b';
    r->muted++;
    read_type(r);
    r->muted--;

    const char *sign = take(r, "n") ? "-" : "";
    const char *digits = arena_text(r->arena, span_of(r->at, strcspn(r->at, "E")));
    r->at += strlen(digits);
    if (!take(r, "E"))
        return fail(r);
    return note_word(r, is_bool ? digits[0] == '0' ? "false" : "true" : joined(r, sign, digits, ""), WORD_VALUE);
}

static bool take_one_of(struct reader *r, const char *codes)
{
    for (; *codes; codes += strlen("xx "))
        if (strncmp(r->at, codes, 2) == 0) {
            r->at += 2;
            return true;
        }
    return false;
}

static void read_member(struct reader *r)
{
    read_identifier(r);
    if (take(r, "I"))
        read_arguments(r);
}

/* Mostly the condition of an enable_if, or the address of a function. Only the second is worth showing. */
static const char *read_expression(struct reader *r)
{
    const char *text = "";

    r->depth++;
    if (r->depth > DEEPEST_NESTING) {
        fail(r);
    } else if (take(r, "L")) {
        text = read_literal(r);
    } else if (take(r, "T") || take(r, "fp")) {
        read_ordinal(r, 10);
    } else if (take(r, "sr")) {
        read_type(r);
        read_member(r);
    } else if (take_one_of(r, "st at ")) {
        read_type(r);
    } else if (take(r, "cl")) {
        read_list(r, read_expression);
    } else if (take_one_of(r, "ad de nt ng co sz sZ sp ")) {
        text = read_expression(r);
    } else if (take_one_of(r, "aa oo eq ne lt gt le ge pl mi ml dv rm an or eo ls rs ")) {
        read_expression(r);
        read_expression(r);
    } else {
        read_member(r);
    }
    r->depth--;
    return text;
}

static const char *read_closed_expression(struct reader *r)
{
    const char *text = read_expression(r);

    return !take(r, "E") ? fail(r) : text[0] ? text : "?";
}

static const char *read_argument(struct reader *r)
{
    const char *text = ++r->depth > DEEPEST_NESTING   ? fail(r)
                       : take(r, "L")                 ? read_literal(r)
                       : take(r, "J") || take(r, "I") ? read_list(r, read_argument)
                       : take(r, "X")                 ? read_closed_expression(r)
                                                      : read_type(r);

    r->depth--;
    return text;
}

/* After its `Ul`. */
static const char *read_lambda(struct reader *r)
{
    const char *parameters = take(r, "vE") ? "" : read_list(r, read_type);

    note_word(r, arena_printf(r->arena, "#%zu", read_ordinal(r, 10) + 1), WORD_ORDINAL);
    return joined(r, "lambda(", parameters, ")");
}

/* One step of a name. A call operator has no text, since the lambda or class around it says all. */
static struct part read_component(struct reader *r)
{
    struct part part = {.text = ""};

    take(r, "L");
    if (take(r, "Ul")) {
        part.text = read_lambda(r);
    } else if (take(r, "Ut")) {
        part.text = arena_printf(r->arena, "unnamed#%zu", read_ordinal(r, 10) + 1);
    } else if (!take_one_of(r, "cl C1 C2 D1 D2 ")) {
        part.text = part.head = read_identifier(r);
    }
    while (take(r, "B"))
        read_identifier(r);
    take(r, "M");
    return part;
}

static struct part with_arguments(struct reader *r, struct part name)
{
    note_word(r, name.head, WORD_NAME);
    return (struct part){joined(r, name.text, read_arguments(r), ""), name.head, .encloses = true};
}

static bool is_anonymous(const char *identifier)
{
    return text_starts_with(identifier, "_GLOBAL__N_") || text_starts_with(identifier, "_INTERNAL_");
}

static struct part within(struct reader *r, struct part outer, struct part inner)
{
    if (!inner.text[0] || (r->keeps_namespaces && is_anonymous(inner.text)))
        return outer;
    if (outer.encloses || !inner.head || r->keeps_namespaces)
        inner.text = joined(r, outer.text, outer.text[0] ? "::" : "", inner.text);
    return inner;
}

/* After its `N`. Each prefix can be referred back to, but the whole only if it is a type. */
static const char *read_nested_name(struct reader *r, bool is_type)
{
    struct part name = {.text = ""};

    r->at += strspn(r->at, "rVKRO");
    while (has_more(r)) {
        if (take(r, "S")) {
            name = read_back_reference(r);
            continue;
        }
        if (take(r, "I"))
            name = with_arguments(r, name);
        else if (take(r, "T"))
            name = (struct part){.text = arena_printf(r->arena, "T%zu", read_ordinal(r, 10))};
        else
            name = within(r, name, read_component(r));
        if (*r->at != 'E' || is_type)
            remember(r, name);
    }
    if (!name.encloses)
        note_word(r, name.head, WORD_NAME);
    return name.text;
}

static bool ends_with_lambda(const char *text)
{
    return text[0] && text[strlen(text) - 1] == ')';
}

/* After its `Z`: something within a function. Lambdas that only lead to an inner one are left out. */
static const char *read_local_name(struct reader *r, bool is_type)
{
    const char *function = read_function(r), *entity = read_name(r, false);

    if (r->at[0] == '_' && is_digit(r->at[1]))
        r->at += 2;

    const char *text = is_type || !ends_with_lambda(entity) ? joined(r, function, "::", entity) : function;
    return is_type ? remember(r, (struct part){text, .encloses = true}) : text;
}

static const char *read_plain_name(struct reader *r, bool is_type)
{
    const bool is_new = take(r, "St") || !take(r, "S");
    struct part name = is_new ? read_component(r) : read_back_reference(r);

    if (is_new && (is_type || *r->at == 'I'))
        remember(r, name);
    if (!take(r, "I")) {
        note_word(r, name.head, WORD_NAME);
        return name.text;
    }
    name = with_arguments(r, name);
    return is_type ? remember(r, name) : name.text;
}

static const char *read_name(struct reader *r, bool is_type)
{
    const char *text = ++r->depth > DEEPEST_NESTING ? fail(r)
                       : take(r, "N")               ? read_nested_name(r, is_type)
                       : take(r, "Z")               ? read_local_name(r, is_type)
                                                    : read_plain_name(r, is_type);

    r->depth--;
    return text;
}

/* One that is made of others. */
static const char *read_compound_type(struct reader *r)
{
    if (next_is_among(r, "rVK")) {
        r->at += strspn(r->at, "rVK");
        return joined(r, "const ", read_type(r), "");
    }
    if (next_is_among(r, "PRO")) {
        const char *sign = *r->at++ == 'P' ? "*" : "&";

        return joined(r, read_type(r), sign, "");
    }
    if (take(r, "A") || take(r, "Dv")) {
        const char *length =
            is_digit(*r->at) || *r->at == '_' ? arena_text(r->arena, span_of(r->at, strcspn(r->at, "_"))) : NULL;

        if (length)
            r->at += strlen(length);
        else
            length = read_expression(r);
        return take(r, "_") ? joined(r, read_type(r), "[", joined(r, length, "]", "")) : fail(r);
    }
    if (take(r, "F"))
        return joined(r, "function(", read_list(r, read_type), ")");
    if (take(r, "T")) {
        const char *text = arena_printf(r->arena, "T%zu", read_ordinal(r, 10));

        return take(r, "I") ? joined(r, remember(r, (struct part){.text = text}), read_arguments(r), "") : text;
    }
    if (take(r, "M"))
        read_type(r);
    else if (!take(r, "Dp"))
        return take_one_of(r, "Dt DT ") ? read_closed_expression(r) : fail(r);
    return read_type(r);
}

static const char *read_type(struct reader *r)
{
    for (size_t i = 0; i < COUNT_OF(builtins); i++)
        if (take(r, builtins[i].code))
            return note_word(r, builtins[i].name, WORD_TYPE);
    if (next_is_among(r, "NZSU123456789"))
        return read_name(r, true);

    const char *text = ++r->depth > DEEPEST_NESTING ? fail(r) : read_compound_type(r);
    r->depth--;
    return remember(r, (struct part){.text = text});
}

static void read_kernel(struct reader *r)
{
    struct name_outline *outline = &r->outline;
    const bool nested = take(r, "N");

    r->at += nested ? strspn(r->at, "rVKRO") : 0;
    outline->scope = take(r, "St") ? "std::" : "";
    do {
        if (take(r, "I")) {
            outline->arguments = read_arguments(r);
            remember(r, (struct part){joined(r, outline->base, outline->arguments, ""), outline->base, true});
            continue;
        }
        if (outline->base[0] && !is_anonymous(outline->base))
            outline->scope = joined(r, joined(r, outline->scope, outline->base, outline->arguments), "::", "");

        const struct part part = read_component(r);
        outline->base = part.head ? part.head : fail(r);
        outline->arguments = "";
        remember(r, part);
    } while (nested ? has_more(r) : *r->at == 'I' && !outline->arguments[0]);
}

struct name_outline name_outline(struct arena *arena, const char *name)
{
    struct reader r = {arena, name_without_static_prefix(name), .outline = {"", "", "", .words = {0}}};

    if (!take(&r, "_Z"))
        return (struct name_outline){"", r.at, "", {0}};
    read_kernel(&r);
    if (!r.outline.base[0])
        return (struct name_outline){"", name, "", {0}};
    if (r.failed)
        r.outline.arguments = NULL;
    return r.outline;
}

static const char *read_parameters(struct reader *r)
{
    const char *list = "";

    /* Nothing refers back to the function itself, and only a template's name has the type of its result. */
    r->earlier.count--;
    if (r->outline.arguments[0])
        read_type(r);
    while (*r->at)
        list = joined(r, list, list[0] ? ", " : "", read_type(r));
    return r->failed ? "" : joined(r, "(", text_equal(list, "void") ? "" : list, ")");
}

const char *name_spelled_out(struct arena *arena, const char *name, bool with_parameters)
{
    struct reader r = {arena, name_without_static_prefix(name), .keeps_namespaces = true,
                       .outline = {"", "", "", .words = {0}}};

    if (!take(&r, "_Z"))
        return r.at;
    read_kernel(&r);
    if (r.failed || !r.outline.base[0])
        return name;

    const char *parameters = with_parameters ? read_parameters(&r) : "";
    return arena_printf(arena, "%s%s%s%s", r.outline.scope, r.outline.base, r.outline.arguments, parameters);
}
