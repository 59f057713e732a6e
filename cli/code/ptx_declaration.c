#include "code/ptx_declaration.h"

#include "base/text.h"
#include "fatbin/ptx.h"

#include <limits.h>
#include <stdlib.h>

bool ptx_declaration_take(struct arena *arena, struct ptx_declaration *d, struct span token)
{
    const char first = (char)token.data[0];

    d->depth += (first == '(') - (first == ')');
    d->kernel |= ptx_token_is(token, ".entry");
    d->function |= d->kernel || ptx_token_is(token, ".func");
    d->shared |= ptx_token_is(token, ".shared");
    d->variable |= d->shared || ptx_token_is(token, ".global") || ptx_token_is(token, ".const");
    d->visible |= ptx_token_is(token, ".visible");
    d->external |= ptx_token_is(token, ".extern");
    if (!d->depth && ptx_token_is(d->previous, ".align"))
        d->alignment = strtoull(arena_text(arena, token), NULL, 0);
    if (!d->depth && token.size == strlen(".v4") && first == '.' && token.data[1] == 'v')
        d->lanes = strtoull(arena_text(arena, token) + strlen(".v"), NULL, 10);
    if (d->depth || strchr(".)", first) || is_digit(first)) {
        d->previous = token;
        return false;
    }
    d->name = token;
    return true;
}

struct ptx_declaration ptx_declaration_read(struct arena *arena, struct span *rest)
{
    struct ptx_declaration d = {.name = span_of_text("")};

    for (struct span token; ptx_next_token(rest, &token) && !ptx_declaration_take(arena, &d, token);)
        continue;
    return d;
}

static uint64_t number_in(struct arena *arena, struct span token)
{
    const char *text = arena_text(arena, token);

    return strtoull(text + strcspn(text, "0123456789"), NULL, 0);
}

uint64_t ptx_variable_bytes(struct arena *arena, const struct ptx_declaration *d, struct span rest)
{
    uint64_t bytes = number_in(arena, d->previous) / CHAR_BIT * max64(d->lanes, 1);

    for (struct span token, previous = {0};
         ptx_next_token(&rest, &token) && !ptx_token_is(token, ";") && !ptx_token_is(token, "="); previous = token)
        if (ptx_token_is(previous, "["))
            bytes *= number_in(arena, token);
    return bytes;
}
