#include "report/wrap.h"

#include "base/text.h"

static size_t length_that_fits(const char *text, size_t room)
{
    if (strnlen(text, room) < room || !text[room])
        return strlen(text);

    const char *blank = memrchr(text, ' ', room + 1);
    return blank ? (size_t)(blank - text) : strcspn(text, " ");
}

void print_wrapped(struct arena *arena, enum colour colour, const char *lead, const char *text, size_t indent,
                   size_t width)
{
    const char *margin = arena_printf(arena, "%*s", (int)indent, "");

    text = text_printable(arena, text);
    do {
        const size_t length = length_that_fits(text, width - min64(width, strlen(lead)));

        print_coloured(colour, "%s%.*s", lead, (int)length, text);
        text += length + strspn(text + length, " ");
        lead = margin;
    } while (*text);
}
