#include "cubin/handle.h"

#include "base/buffer.h"
#include "base/hash.h"
#include "cubin/function.h"
#include "cubin/names.h"

#include <stdlib.h>
#include <strings.h>

#define NAME_DIGITS 4u
#define DIGIT_BITS 4u

static uint64_t leading_digits(uint64_t hash, unsigned digits)
{
    return digits ? hash >> DIGIT_BITS * (HASH_DIGITS - digits) : 0;
}

static bool starts_with(uint64_t hash, struct hash_prefix prefix)
{
    return leading_digits(hash ^ prefix.hash, prefix.digits) == 0;
}

unsigned handle_digits_between(uint64_t a, uint64_t b)
{
    return a == b ? HANDLE_DIGITS : max32((unsigned)__builtin_clzll(a ^ b) / DIGIT_BITS + 1, HANDLE_DIGITS);
}

struct hash_prefix handle_name_part(struct arena *arena, const char *name)
{
    return (struct hash_prefix){hash_bytes(span_of_text(name_key(arena, name))), NAME_DIGITS};
}

static void add_prefix(struct arena *arena, struct buffer *text, const char *before, struct hash_prefix prefix)
{
    if (prefix.digits)
        buffer_printf(arena, text, "%s%0*" PRIx64, before, (int)prefix.digits,
                      leading_digits(prefix.hash, prefix.digits));
}

const char *handle_text(struct arena *arena, const struct handle *handle)
{
    struct buffer text = {0};

    add_prefix(arena, &text, "", handle->code);
    add_prefix(arena, &text, "-", handle->reach);
    add_prefix(arena, &text, ".", handle->name);
    return buffer_text(arena, &text);
}

static bool take_prefix(const char **text, size_t fewest, size_t most, struct hash_prefix *prefix)
{
    const size_t digits = strspn(*text, "0123456789abcdefABCDEF");

    if (digits < fewest || digits > most)
        return false;
    *prefix = (struct hash_prefix){strtoull(*text, NULL, 16) << DIGIT_BITS * (HASH_DIGITS - digits), (unsigned)digits};
    *text += digits;
    return true;
}

static bool take_optional(const char **text, char sign, size_t fewest, size_t most, struct hash_prefix *prefix)
{
    if (**text != sign)
        return true;
    ++*text;
    return take_prefix(text, fewest, most, prefix);
}

bool handle_parse(const char *text, struct handle *handle)
{
    *handle = (struct handle){0};
    text += strncasecmp(text, "0x", 2) == 0 ? 2 : 0;
    return take_prefix(&text, FEWEST_HANDLE_DIGITS, HASH_DIGITS, &handle->code) &&
           take_optional(&text, '-', FEWEST_HANDLE_DIGITS, HASH_DIGITS, &handle->reach) &&
           take_optional(&text, '.', NAME_DIGITS, NAME_DIGITS, &handle->name) && !*text;
}

bool handle_selects(const struct handle *handle, struct identifier *identifier, uint32_t function,
                    struct identity *found)
{
    const struct function *candidate = function_at(identifier->cubin, function);

    *found = (struct identity){.code = function_code_hash(identifier->cubin, candidate)};
    if (!starts_with(found->code, handle->code) ||
        !starts_with(handle_name_part(identifier->arena, candidate->name).hash, handle->name))
        return false;
    if (handle->reach.digits)
        *found = function_identity(identifier, function);
    return starts_with(found->reach, handle->reach);
}
