#include "code/parameter_types.h"

#include "code/filter.h"

#include <fnmatch.h>

/* As the demangler spells them. */
static const struct {
    const char *pattern, *header;
} known_types[] = {
    {"@(void|bool|float|double|wchar_t|char16_t|char32_t|signed char|dim3)", NULL},
    {"?(unsigned )@(char|short|int|long|long long|__int128)", NULL},
    {"@(?(u)@(char|short|int|long|longlong)|float|double)[1-4]", NULL},
    {"@(?(u)@(long|longlong)|double)4_@(16|32)a", NULL},
    {"__half?(2)?(_raw)", "cuda_fp16.h"},
    {"__nv_bfloat16?(2)?(_raw)", "cuda_bf16.h"},
    {"__nv_fp8?(x[24])_e[0-9]m[0-9]", "cuda_fp8.h"},
    {"__nv_fp6?(x[24])_e[0-9]m[0-9]", "cuda_fp6.h"},
    {"__nv_fp4?(x[24])_e[0-9]m[0-9]", "cuda_fp4.h"},
};

/* The length of "float" in "float const* const*". */
static size_t without_pointers(const char *type)
{
    static const char *const endings[] = {"*", " const", " volatile", " restrict"};
    size_t length = strlen(type);

    for (size_t i = 0; i < COUNT_OF(endings);) {
        const size_t ending = strlen(endings[i]);
        const bool ends_so = length > ending && memcmp(type + length - ending, endings[i], ending) == 0;

        length -= ends_so ? ending : 0;
        i = ends_so ? 0 : i + 1;
    }
    return length;
}

static const char *respell_restrict(struct arena *arena, const char *pointers)
{
    for (const char *at; (at = strstr(pointers, " restrict"));)
        pointers = arena_printf(arena, "%.*s __restrict__%s", (int)(at - pointers), pointers, at + strlen(" restrict"));
    return pointers;
}

static struct parameter_type type_from_text(struct arena *arena, const char *declared)
{
    const size_t length = without_pointers(declared);
    const char *base = arena_text(arena, span_of(declared, length));
    const char *pointers = respell_restrict(arena, declared + length);

    for (size_t i = 0; i < COUNT_OF(known_types); i++)
        if (fnmatch(known_types[i].pattern, base, FNM_EXTMATCH) == 0)
            return (struct parameter_type){declared, arena_printf(arena, "%s%s", base, pointers),
                                           known_types[i].header};
    return (struct parameter_type){declared, strchr(pointers, '*') ? arena_printf(arena, "void%s", pointers) : NULL,
                                   NULL};
}

/* What stands between the last pair of parentheses, or nothing. */
static struct span parameter_text(const char *signature)
{
    const size_t length = strlen(signature);
    size_t depth = 0;

    for (size_t at = length; length && signature[length - 1] == ')' && at-- > 0;) {
        depth += signature[at] == ')';
        if (signature[at] == '(' && --depth == 0)
            return span_of(signature + at + 1, length - at - 2);
    }
    return span_of(NULL, 0);
}

parameter_type_list parameter_types(struct arena *arena, const char *name)
{
    const struct span text = parameter_text(demangle(arena, name));
    parameter_type_list types = {0};
    int brackets = 0, angles = 0;

    for (size_t at = 0, start = 0; text.size && at <= text.size; at++) {
        const int c = at < text.size ? text.data[at] : ',';

        brackets += (c == '(' || c == '[' || c == '{') - (c == ')' || c == ']' || c == '}');
        /* Inside parentheses they may be comparisons. */
        angles += brackets ? 0 : (c == '<') - (c == '>');
        if (c != ',' || brackets || angles)
            continue;

        const char *declared = arena_text(arena, span_of(text.data + start, at - start));
        declared += strspn(declared, " ");
        /* An empty pack leaves only its comma. */
        if (*declared)
            LIST_PUSH(arena, types, type_from_text(arena, declared));
        start = at + 1;
    }
    return types;
}
