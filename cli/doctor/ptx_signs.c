#include "doctor/ptx_signs.h"

#include "base/table.h"
#include "code/ptx_declaration.h"
#include "cubin/define_symbols.h"
#include "doctor/chips.h"
#include "fatbin/ptx.h"

#define MOST_CONSTANT_BYTES 65536u

struct demands {
    uint64_t constant;
    uint64_t common_shared; /* outside kernels, where any of them may use it */
    uint64_t kernel_shared, most_kernel_shared;
    bool is_unusual; /* in a way that nvcc never writes */
};

static bool lacks_a_function(struct arena *arena, struct span ptx)
{
    struct table defined = {0};
    text_list declared = {0};
    struct span name;
    bool kernel;

    while (ptx_next_function(&ptx, &name, &kernel))
        if (ptx_function_has_body(ptx))
            table_add(arena, &defined, name);
        else
            LIST_PUSH(arena, declared, arena_text(arena, name));
    for (size_t i = 0; i < declared.count; i++)
        if (!table_get(&defined, span_of_text(declared.items[i])) && !name_is_supplied_by_driver(declared.items[i]))
            return true;
    return false;
}

/* `rest` starts after the memory space. */
static void add_variable(struct arena *arena, struct demands *all, uint64_t *sum, struct span rest)
{
    const struct ptx_declaration d = ptx_declaration_read(arena, &rest);
    const uint64_t bytes = ptx_variable_bytes(arena, &d, rest);

    *sum += d.alignment + bytes;
    all->is_unusual |= !bytes;
    all->most_kernel_shared = max64(all->most_kernel_shared, all->kernel_shared);
}

static struct demands find_demands(struct arena *arena, struct span ptx)
{
    struct demands all = {0};
    bool is_kernel = false;
    int depth = 0;

    for (struct span token, previous = {0}; ptx_next_token(&ptx, &token); previous = token) {
        depth += (token.data[0] == '{') - (token.data[0] == '}');
        all.is_unusual |= ptx_token_is(previous, ".address_size") && !ptx_token_is(token, "64");
        if (token.data[0] != '.')
            continue;
        if (ptx_token_is(token, ".entry") || ptx_token_is(token, ".func")) {
            is_kernel = ptx_token_is(token, ".entry");
            all.kernel_shared = 0;
        } else if (ptx_token_is(previous, ".ptr") || ptx_token_is(previous, ".extern")) {
            continue;
        } else if (ptx_token_is(token, ".const")) {
            add_variable(arena, &all, &all.constant, ptx);
        } else if (ptx_token_is(token, ".shared")) {
            add_variable(arena, &all, depth && is_kernel ? &all.kernel_shared : &all.common_shared, ptx);
        }
    }
    return all;
}

bool ptx_may_fail_after_parsing(struct arena *arena, struct span ptx, unsigned sm, bool is_relocatable)
{
    const struct demands all = find_demands(arena, ptx);

    return all.is_unusual || all.constant > MOST_CONSTANT_BYTES ||
           all.common_shared + all.most_kernel_shared > most_shared_bytes(sm) ||
           (!is_relocatable && lacks_a_function(arena, ptx));
}
