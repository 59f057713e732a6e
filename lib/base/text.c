#include "base/text.h"

#include "base/buffer.h"

#include <ctype.h>
#include <strings.h>

bool text_ends_with_any_case(const char *text, const char *suffix)
{
    const size_t length = strlen(text), suffix_length = strlen(suffix);

    return length >= suffix_length && strcasecmp(text + length - suffix_length, suffix) == 0;
}

struct span text_without_byte_order_mark(struct span text)
{
    static const uint8_t mark[] = {0xef, 0xbb, 0xbf};

    return text.size >= sizeof mark && memcmp(text.data, mark, sizeof mark) == 0
               ? span_of(text.data + sizeof mark, text.size - sizeof mark)
               : text;
}

/* Unicode's bidirectional controls, and its separators of lines and paragraphs. */
static bool moves_other_text(uint32_t code)
{
    return code == 0x61c || code == 0x200e || code == 0x200f || (code >= 0x2028 && code <= 0x202e) ||
           (code >= 0x2066 && code <= 0x2069);
}

/* YAML would read the escaped bytes of a character as several characters, so it keeps those that a reader may not. */
enum audience { FOR_READER, FOR_YAML, FOR_JSON };

/* 0 if no multi-byte character starts here. libc's decoders follow the host's locale, which is not ours to set. */
static size_t multibyte_length(const uint8_t *at, enum audience audience)
{
    static const uint32_t smallest[] = {0, 0, 0xa0 /* past the C1 controls */, 0x800, 0x10000};
    size_t length = 0;

    /* The first byte starts with as many ones as the character has bytes. */
    while (at[0] & (0x80u >> length))
        length++;
    if (length < 2 || length >= COUNT_OF(smallest))
        return 0;

    uint32_t code = at[0] & (0x7fu >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3fu);
    }
    if (audience == FOR_READER && moves_other_text(code))
        return 0;
    return code < smallest[length] || code > 0x10ffff || (code >= 0xd800 && code <= 0xdfff) ? 0 : length;
}

static const char *escape(struct arena *arena, const char *text, enum audience audience)
{
    struct buffer out = {0};

    for (const uint8_t *at = (const uint8_t *)text; *at;) {
        const bool plain = *at < 0x7f && (*at >= ' ' || audience == FOR_JSON);
        const size_t length = plain ? 1 : multibyte_length(at, audience);

        if (audience == FOR_YAML && strchr("\"\\", *at))
            buffer_append(arena, &out, span_of_text("\\"));
        if (length)
            buffer_append(arena, &out, span_of(at, length));
        else
            buffer_printf(arena, &out, "\\x%02x", *at);
        at += length ? length : 1;
    }
    return buffer_text(arena, &out);
}

const char *text_printable(struct arena *arena, const char *text)
{
    return escape(arena, text, FOR_READER);
}

bool text_can_be_cut_at(const char *printable, size_t offset)
{
    for (size_t back = 1; back < strlen("\\xNN") && back <= offset; back++)
        if (text_starts_with(printable + offset - back, "\\x"))
            return false;
    return !offset || (printable[offset] & 0xc0) != 0x80;
}

const char *text_as_utf8(struct arena *arena, const char *text)
{
    return escape(arena, text, FOR_JSON);
}

const char *text_quoted(struct arena *arena, const char *text)
{
    return arena_printf(arena, "\"%s\"", escape(arena, text, FOR_YAML));
}

text_list text_split(struct arena *arena, const char *text, const char *separators)
{
    char *rest = arena_strdup(arena, text);
    text_list parts = {0};

    for (const char *part; (part = strsep(&rest, separators));)
        if (part[0])
            LIST_PUSH(arena, parts, part);
    return parts;
}

const char *text_join(struct arena *arena, const text_list *items, size_t most)
{
    struct buffer out = {0};

    for (size_t i = 0; i < items->count && i < most; i++)
        buffer_printf(arena, &out, "%s" NAME_FORMAT, i ? ", " : "", items->items[i]);
    if (items->count > most)
        buffer_printf(arena, &out, " and %zu more", items->count - most);
    return buffer_text(arena, &out);
}

#define COMPARED_CHARACTERS 96

/* Edits from one to the other, whatever their case; swapping two neighbours is one edit. */
static size_t edit_distance(struct span a, struct span b)
{
    uint8_t rows[3][COMPARED_CHARACTERS + 1] = {0};
    const size_t height = min64(a.size, COMPARED_CHARACTERS), width = min64(b.size, COMPARED_CHARACTERS);

    for (size_t i = 0; i <= height; i++) {
        uint8_t *row = rows[i % 3];
        const uint8_t *above = rows[(i + 2) % 3], *two_above = rows[(i + 1) % 3];

        for (size_t j = 0; j <= width; j++) {
            uint64_t best = i + j;

            if (i && j)
                best = min64(min64(above[j], row[j - 1]) + 1,
                             above[j - 1] + (unsigned)(tolower(a.data[i - 1]) != tolower(b.data[j - 1])));
            if (i > 1 && j > 1 && a.data[i - 1] == b.data[j - 2] && a.data[i - 2] == b.data[j - 1])
                best = min64(best, two_above[j - 2] + 1u);
            row[j] = (uint8_t)best;
        }
    }
    return rows[height % 3][width];
}

void suggestion_offer(struct suggestion *suggestion, struct span candidate, const char *answer)
{
    const struct span word = span_of_text(suggestion->word);
    const size_t tolerance = 1 + max64(word.size, candidate.size) / 4;

    if (max64(word.size, candidate.size) - min64(word.size, candidate.size) > tolerance)
        return;

    const size_t distance = edit_distance(word, candidate);
    if (distance <= tolerance && (!suggestion->best || distance < suggestion->distance)) {
        suggestion->best = answer;
        suggestion->distance = distance;
    }
}

const char *suggestion_text(struct arena *arena, const struct suggestion *suggestion)
{
    return suggestion->best ? arena_printf(arena, "; did you mean " NAME_FORMAT "?", suggestion->best) : "";
}

const char *text_for_shell(struct arena *arena, const char *text)
{
    struct buffer quoted = {0};

    if (text[0] && !text[strspn(text, "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-+=.,/:@%")])
        return text;
    for (; *text; text++)
        buffer_append(arena, &quoted, *text == '\'' ? span_of_text("'\\''") : span_of(text, 1));
    return arena_printf(arena, "'%s'", buffer_text(arena, &quoted));
}

bool text_is_among(const char *text, const text_list *items)
{
    for (size_t i = 0; i < items->count; i++)
        if (text_equal(items->items[i], text))
            return true;
    return false;
}
