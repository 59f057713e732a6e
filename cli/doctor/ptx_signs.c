#include "doctor/ptx_signs.h"

#include "code/ptx_declaration.h"
#include "cubin/define_symbols.h"
#include "doctor/chips.h"
#include "fatbin/ptx.h"

#define MOST_CONSTANT_BYTES 65536u

struct demands {
    uint64_t constant, module_shared;
    uint64_t function_shared, most_function_shared;
    bool lacks_function;
};

/* `depth` is in braces. */
static void add_declaration(struct arena *arena, struct demands *all, struct span first, struct span *rest, int depth)
{
    const struct ptx_declaration d = ptx_declaration_read(arena, rest);

    if (ptx_token_is(first, ".extern")) {
        all->lacks_function |= d.function && !name_is_supplied_by_driver(arena_text(arena, d.name));
        return;
    }

    uint64_t *sum = ptx_token_is(first, ".const") ? &all->constant
                    : depth                       ? &all->function_shared
                                                  : &all->module_shared;
    *sum += d.alignment + ptx_variable_bytes(arena, &d, *rest);
    all->most_function_shared = max64(all->most_function_shared, all->function_shared);
}

bool ptx_may_fail_after_parsing(struct arena *arena, struct span ptx, unsigned sm, bool is_relocatable)
{
    struct demands all = {0};
    int depth = 0;

    for (struct span token, previous = {0}; ptx_next_token(&ptx, &token); previous = token) {
        depth += (token.data[0] == '{') - (token.data[0] == '}');
        if (token.data[0] != '.' || ptx_token_is(previous, ".ptr"))
            continue;
        if (ptx_token_is(token, ".entry"))
            all.function_shared = 0;
        else if (ptx_token_is(token, ".extern") || ptx_token_is(token, ".shared") || ptx_token_is(token, ".const"))
            add_declaration(arena, &all, token, &ptx, depth);
    }
    return (all.lacks_function && !is_relocatable) || all.constant > MOST_CONSTANT_BYTES ||
           all.module_shared + all.most_function_shared > most_shared_bytes(sm);
}
