#include "rules/own_shape.h"

#include "base/text.h"

#include <stdlib.h>

#define MOST_BLOCK_DEPTH 64u
#define MOST_GRID_HEIGHT 65535u

const char *const shape_keys[SHAPE_KEYS] = {"grid", "block", "shared"};

/* UINT64_MAX if it is too long. */
static bool take_number(const char **text, uint64_t *number)
{
    char *end;

    if (!is_digit(**text))
        return false;
    *number = strtoull(*text, &end, 10);
    *text = end;
    return true;
}

static bool take_character(const char **text, char wanted)
{
    const bool found = **text == wanted;

    *text += found;
    return found;
}

static bool misspelt(struct error *err)
{
    return invalid(err, "give one to three numbers or factors with commas between, such as 256 or 16,16 or x1/2,1");
}

static bool take_extent(const char **text, uint32_t most, struct extent *extent, struct error *err)
{
    uint64_t number, over = 1;

    *text += strspn(*text, " ");

    const bool factor = take_character(text, 'x');
    if (!take_number(text, &number) || (factor && take_character(text, '/') && !take_number(text, &over)))
        return misspelt(err);
    *text += strspn(*text, " ");
    if (!number || !over)
        return invalid(err, "0 is no size and no part of a factor; x1 keeps the program's value");
    if (max64(number, over) > (factor ? INT32_MAX : most))
        return invalid(err, "a number is over its limit of %u", factor ? INT32_MAX : most);
    *extent = factor ? (struct extent){.times = (uint32_t)number, .over = (uint32_t)over}
                     : (struct extent){.number = (uint32_t)number};
    return true;
}

static bool parse_extents(const char *text, const uint32_t most[3], struct extent extents[3], struct error *err)
{
    bool any_factor = false;
    size_t count = 0;

    do {
        if (!take_extent(&text, most[count], &extents[count], err))
            return false;
        any_factor |= extents[count++].over != 0;
    } while (count < 3 && take_character(&text, ','));
    while (count < 3)
        extents[count++] = (struct extent){.number = !any_factor};
    return !*text || misspelt(err);
}

static bool parse_block(const char *text, struct extent block[3], struct error *err)
{
    static const uint32_t most[] = {MOST_THREADS_PER_BLOCK, MOST_THREADS_PER_BLOCK, MOST_BLOCK_DEPTH};

    if (!parse_extents(text, most, block, err))
        return false;

    const uint32_t threads = max32(block[0].number, 1) * max32(block[1].number, 1) * max32(block[2].number, 1);
    return threads <= MOST_THREADS_PER_BLOCK ||
           invalid(err, "that is %u threads, and a block has at most %u", threads, MOST_THREADS_PER_BLOCK);
}

static bool parse_shared(const char *text, struct own_shape *shape, struct error *err)
{
    uint64_t bytes;

    if (!take_number(&text, &bytes) || *text || bytes > INT32_MAX)
        return invalid(err, "give a number of bytes, from 0 to %u", INT32_MAX);
    shape->has_shared = true;
    shape->shared = (uint32_t)bytes;
    return true;
}

bool own_shape_parse(struct own_shape *shape, enum shape_key key, const char *text, struct error *err)
{
    static const uint32_t most_blocks[] = {INT32_MAX, MOST_GRID_HEIGHT, MOST_GRID_HEIGHT};
    bool ok;

    if (key == SHAPE_GRID)
        ok = parse_extents(text, most_blocks, shape->grid, err);
    else if (key == SHAPE_BLOCK)
        ok = parse_block(text, shape->block, err);
    else
        ok = parse_shared(text, shape, err);
    return ok || failed_in(err, "%s %.100s", shape_keys[key], text);
}

struct own_shape own_shape_merge(struct own_shape under, const struct own_shape *over)
{
    if (extent_is_given(over->grid[0]))
        memcpy(under.grid, over->grid, sizeof under.grid);
    if (extent_is_given(over->block[0]))
        memcpy(under.block, over->block, sizeof under.block);
    if (over->has_shared) {
        under.has_shared = true;
        under.shared = over->shared;
    }
    return under;
}

static const char *extents_text(struct arena *arena, const struct extent extents[3])
{
    const bool any_factor = extents[0].over || extents[1].over || extents[2].over;
    struct buffer text = {0};
    size_t count = 3;

    while (count > 1 && (any_factor ? !extent_is_given(extents[count - 1]) : extents[count - 1].number == 1))
        count--;
    for (size_t i = 0; i < count; i++) {
        buffer_printf(arena, &text, "%s%s%u", i ? "," : "", extents[i].over ? "x" : "",
                      extents[i].over ? extents[i].times : extents[i].number);
        if (extents[i].over > 1)
            buffer_printf(arena, &text, "/%u", extents[i].over);
    }
    return buffer_text(arena, &text);
}

const char *own_shape_value(struct arena *arena, const struct own_shape *shape, enum shape_key key)
{
    const struct extent *extents = key == SHAPE_GRID ? shape->grid : shape->block;

    if (key == SHAPE_SHARED)
        return shape->has_shared ? arena_printf(arena, "%u", shape->shared) : NULL;
    return extent_is_given(extents[0]) ? extents_text(arena, extents) : NULL;
}

const char *own_shape_text(struct arena *arena, const struct own_shape *shape)
{
    struct buffer text = {0};

    for (enum shape_key key = 0; key < SHAPE_KEYS; key++) {
        const char *value = own_shape_value(arena, shape, key);

        if (value)
            buffer_printf(arena, &text, "%s%s %s", text.size ? ", " : "", shape_keys[key], value);
    }
    return buffer_text(arena, &text);
}

/* 0 if only a launch tells. */
static uint32_t known_extent(struct extent extent, uint32_t programs)
{
    return extent.number || programs ? extent_apply(extent, programs) : 0;
}

bool own_shape_check_block(const struct own_shape *shape, struct dimensions programs, const struct cubin *cubin,
                           const struct function *kernel, struct error *err)
{
    const struct dimensions required = function_dimensions(cubin, kernel, ATTR_REQNTID),
                            block = {known_extent(shape->block[0], programs.x),
                                     known_extent(shape->block[1], programs.y),
                                     known_extent(shape->block[2], programs.z)};
    const uint64_t fewest = min64((uint64_t)max32(block.x, 1) * max32(block.y, 1), UINT32_MAX) * max32(block.z, 1);

    if (!extent_is_given(shape->block[0]))
        return true;
    if (required.x && ((block.x && block.x != required.x) || (block.y && block.y != required.y) ||
                       (block.z && block.z != required.z)))
        return refuse(err, "its code requires a block of %u,%u,%u, and its `block` gives another; make the two agree",
                      required.x, required.y, required.z);
    if (fewest > function_thread_limit(cubin, kernel))
        return refuse(err,
                      "its `block` has %zu threads, but its thread limit is %u; give a smaller block, or raise its "
                      "__launch_bounds__",
                      (size_t)fewest, function_thread_limit(cubin, kernel));
    return fewest <= threads_that_registers_allow(kernel->registers) ||
           refuse(err,
                  "its `block` has %zu threads, but with %u registers each only %u fit; give a smaller block, or "
                  "compile it with __launch_bounds__(%zu)",
                  (size_t)fewest, kernel->registers, threads_that_registers_allow(kernel->registers), (size_t)fewest);
}
