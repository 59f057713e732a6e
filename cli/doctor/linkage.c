#include "doctor/linkage.h"

#include "code/ptx_declaration.h"
#include "fatbin/ptx.h"

struct linkage {
    struct arena *arena;
    text_list needed;
    struct table defined, left_out; /* the second has the part that defines each symbol */
};

/* `left_out` is the symbol's part if the driver passes that over, and else NULL. */
static void add_symbol(struct linkage *l, const struct located_image *left_out, struct span name, bool is_defined)
{
    const char *kept = arena_text(l->arena, name);

    if (left_out && is_defined)
        *table_slot(l->arena, &l->left_out, span_of_text(kept)) = (void *)left_out;
    else if (is_defined)
        table_add(l->arena, &l->defined, span_of_text(kept));
    else if (!left_out)
        LIST_PUSH(l->arena, l->needed, kept);
}

static void add_cubin(struct linkage *l, const struct located_image *left_out, const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if (!symbol_is_local(symbol))
            add_symbol(l, left_out, span_of_text(symbol->name), !symbol_is_undefined(symbol));
    }
}

static void add_ptx(struct linkage *l, const struct located_image *left_out, struct span ptx)
{
    for (struct span token; ptx_next_token(&ptx, &token);) {
        const bool is_defined =
            ptx_token_is(token, ".visible") || ptx_token_is(token, ".weak") || ptx_token_is(token, ".common");

        if (is_defined || ptx_token_is(token, ".extern"))
            add_symbol(l, left_out, ptx_declaration_read(l->arena, &ptx).name, is_defined);
    }
}

static const struct entry *any_code(const struct image *image)
{
    FOR_EACH_ENTRY (entry, image)
        if (entry->header.kind == ENTRY_CUBIN || entry->header.kind == ENTRY_PTX)
            return entry;
    return NULL;
}

/* Code that cannot be read is told of when the part is judged. */
static void add_part(struct linkage *l, struct arena *scratch, const struct located_image *part, unsigned sm)
{
    const struct entry *fitting = image_entry_for_device(&part->image, sm);
    const struct entry *entry = fitting ? fitting : any_code(&part->image);
    const struct cubin *cubin;
    struct error unreadable;
    struct span contents;

    if (!entry || !entry_unpack(scratch, entry, &contents, &unreadable))
        return;
    if (entry->header.kind == ENTRY_PTX)
        add_ptx(l, fitting ? NULL : part, contents);
    else if ((cubin = cubin_read(scratch, contents, &unreadable)))
        add_cubin(l, fitting ? NULL : part, cubin);
}

struct broken_link find_broken_link(struct arena *arena, const struct input *input, struct span parts, unsigned sm)
{
    struct arena *scratch = arena_child(arena);
    struct linkage l = {.arena = arena};

    for (size_t i = 0; i < input->images.count; i++) {
        if (image_lies_in(&input->images.items[i].image, parts))
            add_part(&l, scratch, &input->images.items[i], sm);
        arena_release(scratch);
    }
    for (size_t i = 0; i < l.needed.count; i++) {
        const struct span name = span_of_text(l.needed.items[i]);

        if (table_get(&l.left_out, name) && !table_get(&l.defined, name))
            return (struct broken_link){table_get(&l.left_out, name), l.needed.items[i]};
    }
    return (struct broken_link){0};
}
