/*
 * Finds the bytes of each Mercury capsule into which nvlink writes an offset, by letting it link the code twice with
 * different addends. The linked files serve only for that, so whatever other files define can be an empty stand-in.
 */
#include "build/build.h"
#include "build/ptx_edit.h"
#include "cubin/write.h"
#include "splice/linking.h"

/* The addend of a function's nth offset grows by n steps, which leaves every access aligned. */
#define MARK_STEP 16u
#define CAPSULE_SECTION_INDEX_BYTES 4u /* a capsule starts with the index of its code */

static relocation_list offsets_in_capsule(struct arena *arena, const struct cubin *cubin,
                                          const struct function *function)
{
    relocation_list found = {0};
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, function->own[MERCURY][ROLE_CODE])
        if (link_action(cubin, &relocation) == LINK_RESOLVE)
            LIST_PUSH(arena, found, relocation);
    return found;
}

static bool has_offsets_in_capsules(struct arena *arena, const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (offsets_in_capsule(arena, cubin, function_at(cubin, id)).count)
            return true;
    return false;
}

static struct cubin *with_marked_addends(struct arena *arena, const struct cubin *cubin)
{
    struct cubin *marked = cubin_clone(arena, cubin, 0);
    struct relocation relocation;

    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const uint32_t capsule = function_at(cubin, id)->own[MERCURY][ROLE_CODE];
        int64_t mark = 0;

        relocations_clear(marked, capsule);
        FOR_EACH_RELOCATION (relocation, cubin, capsule) {
            if (link_action(cubin, &relocation) == LINK_RESOLVE) {
                mark += MARK_STEP;
                relocation.addend += mark;
            }
            relocation_add(marked, capsule, &relocation);
        }
    }
    return marked;
}

/* NULL on failure. */
static const struct cubin *link_with(const struct job *j, const struct cubin *cubin, struct span others)
{
    struct build *b = j->b;
    struct span parts[2] = {[1] = others}, image;
    struct cubin *linked = NULL;

    if (cubin_write(b->arena, cubin, &parts[0], b->err) &&
        toolchain_link(&b->tools, &(span_list){parts, 2, 2}, j->module.how.arch, &image, b->err) &&
        (linked = cubin_read(b->arena, image, b->err)))
        cubin_index_names(linked);
    return linked;
}

/* Empty if linking dropped the function. */
static struct span capsule_of(struct arena *arena, const struct cubin *linked, const char *name)
{
    const uint32_t id = symbol_function(linked, cubin_sole_namesake(arena, linked, name));

    return section_bytes(linked, function_at(linked, id)->own[MERCURY][ROLE_CODE]);
}

static uint32_t load_field(const uint8_t *at, size_t width)
{
    return width == sizeof(uint32_t) ? load32(at) : load16(at);
}

/*
 * Adds nothing unless every byte that either link changed lies in a field that starts as zeros, and that grew by just
 * one relocation's mark.
 */
static void locate_fields(struct arena *arena, const struct cubin *cubin, const struct function *function,
                          struct span plain, struct span marked, capsule_field_list *fields)
{
    const struct span unlinked = section_bytes(cubin, function->own[MERCURY][ROLE_CODE]);
    const relocation_list offsets = offsets_in_capsule(arena, cubin, function);
    uint32_t *positions = ARENA_NEW(arena, uint32_t, offsets.count);

    if (plain.size != unlinked.size || marked.size != unlinked.size || unlinked.size % sizeof(uint16_t))
        return;
    for (size_t at = CAPSULE_SECTION_INDEX_BYTES, width; at < unlinked.size; at += width) {
        const uint16_t mark = (uint16_t)(load16(marked.data + at) - load16(plain.data + at));
        const size_t index = mark / MARK_STEP - 1;

        width = sizeof mark;
        if (!mark && load16(plain.data + at) == load16(unlinked.data + at))
            continue;
        if (mark % MARK_STEP || index >= offsets.count || positions[index])
            return;
        width = link_capsule_width(&offsets.items[index]);
        if (!span_holds(unlinked, at, width) || load_field(unlinked.data + at, width))
            return;
        positions[index] = (uint32_t)at;
    }
    for (size_t i = 0; i < offsets.count; i++)
        LIST_PUSH(arena, *fields,
                  (struct capsule_field){function->symbol, (uint32_t)offsets.items[i].offset, positions[i]});
}

/* nvlink keeps a static function for the sake of its own file's code. */
static text_list changed_global_functions(const struct job *j, const struct cubin *cubin)
{
    text_list names = {0};

    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);

        if (!symbol_is_local(symbol_at(cubin, function->symbol)) && text_is_among(function->name, &j->changed))
            LIST_PUSH(j->b->arena, names, function->name);
    }
    return names;
}

capsule_field_list build_find_capsule_fields(const struct job *j, const struct cubin *cubin, struct span ptx)
{
    struct build *b = j->b;
    const text_list roots = changed_global_functions(j, cubin);
    const struct cubin *plain, *marked;
    capsule_field_list fields = {0};
    struct span others;

    if (!has_offsets_in_capsules(b->arena, cubin))
        return fields;

    struct assembly assembly = {ptx_add_stand_ins(b->arena, ptx_caller_of(b->arena, ptx, &roots), ptx),
                                .how = j->module.how};
    assembly.how.relocatable = true;
    if (toolchain_assemble(&b->tools, &assembly, &others, b->err) && (plain = link_with(j, cubin, others)) &&
        (marked = link_with(j, with_marked_addends(b->arena, cubin), others)))
        for (uint32_t id = 1; id < cubin->functions.count; id++) {
            const struct function *function = function_at(cubin, id);

            locate_fields(b->arena, cubin, function, capsule_of(b->arena, plain, function->name),
                          capsule_of(b->arena, marked, function->name), &fields);
        }
    b->tools.output = NULL;
    return fields;
}
