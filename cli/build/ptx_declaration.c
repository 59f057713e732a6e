#include "build/ptx_declaration.h"

#include "base/text.h"
#include "fatbin/ptx.h"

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
