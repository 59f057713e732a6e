/* Reads one operand as nvdisasm prints it. */
#include "interpreter.h"

#include <ctype.h>

enum { LAST_REGISTER = 254, LAST_UNIFORM = 123, NONE = -1 };

static bool take(char **at, const char *word)
{
    const bool found = !strncmp(*at, word, strlen(word));

    *at += found ? strlen(word) : 0;
    return found;
}

/* A prefix and a number, such as R12. */
static bool take_numbered(char **at, const char *prefix, int first, int last, short *index)
{
    char *rest = *at;

    if (!take(&rest, prefix) || !isdigit(*rest))
        return false;

    const long number = strtol(rest, &rest, 10);
    if (number > last)
        return false;
    *index = (short)(first + number);
    *at = rest;
    return true;
}

static bool take_register(char **at, short *index)
{
    *index = NONE;
    return take(at, "RZ") || take(at, "URZ") || take_numbered(at, "R", 0, LAST_REGISTER, index) ||
           take_numbered(at, "UR", FIRST_UNIFORM, LAST_UNIFORM, index);
}

static bool take_integer(char **at, u64 *value)
{
    if (strncmp(*at + (**at == '-'), "0x", 2) != 0)
        return false;
    *value = strtoull(*at, at, 16);
    return true;
}

/* Such as R2.64+UR4+-0x10], after the opening bracket. */
static bool take_sum(char **at, struct operand *o)
{
    short index;

    o->index = o->uniform = NONE;
    o->scale = 1;
    do {
        const bool is_uniform = **at == 'U';

        if (take_register(at, &index))
            *(is_uniform ? &o->uniform : &o->index) = index;
        else if (!take_integer(at, &o->value))
            return false;
        if (!is_uniform) {
            o->base_width = take(at, ".64") ? 64 : take(at, ".U32") ? 32 : o->base_width;
            o->scale = take(at, ".X4") ? 4 : take(at, ".X8") ? 8 : take(at, ".X16") ? 16 : o->scale;
        } else {
            take(at, ".64");
        }
    } while (take(at, "+"));
    return take(at, "]");
}

static bool take_memory(char **at, struct operand *o)
{
    u64 bank;

    if (take(at, "c[")) {
        o->kind = CONSTANT;
        if (!take_integer(at, &bank) || bank >= BANKS || !take(at, "]"))
            return false;
        o->bank = (u8)bank;
        take(at, " ");
    } else {
        o->kind = ADDRESS;
        if (take(at, "desc[") && !(take_register(at, &o->uniform) && take(at, "]"))) /* it holds hints for caches */
            return false;
    }
    return take(at, "[") && take_sum(at, o);
}

static bool take_predicate(char **at, struct operand *o)
{
    const bool is_uniform = **at == 'U';

    o->kind = PREDICATE;
    o->index = TRUE_PREDICATE;
    if (take(at, "PR") || take(at, "UPR")) {
        o->kind = PREDICATES;
        o->index = is_uniform ? FIRST_UNIFORM_PREDICATE : 0;
        return true;
    }
    return take(at, "PT") || take(at, "UPT") || take_numbered(at, "P", 0, TRUE_PREDICATE - 1, &o->index) ||
           take_numbered(at, "UP", FIRST_UNIFORM_PREDICATE, TRUE_PREDICATE - 1, &o->index);
}

static bool take_body(char **at, struct operand *o)
{
    const int special = special_named(*at);

    if (special >= 0) {
        o->kind = SPECIAL;
        o->index = (short)special;
        return take(at, *at);
    }
    if (take_register(at, &o->index)) {
        o->kind = o->index == NONE ? IMMEDIATE : REGISTER;
        return true;
    }
    if (take(at, "Rpc.")) {
        o->kind = REGISTER;
        o->index = (short)(RETURN_ADDRESS + (**at == 'H'));
        return take(at, "LO") || take(at, "HI");
    }
    if (take_numbered(at, "B", FIRST_BARRIER, WARP_BARRIERS - 1, &o->index)) {
        o->kind = REGISTER;
        return true;
    }
    if (take_numbered(at, "SB", 0, UINT8_MAX, &o->index)) /* a scoreboard; everything completes at once here */
        return true;
    return take_predicate(at, o) || take_memory(at, o);
}

static bool take_selector(char **at, struct operand *o)
{
    static const struct {
        const char *name;
        u8 low, high;
    } selectors[] = {
        {".H0_H0", 0, 0}, {".H1_H1", 16, 16}, {".H0_H1", 16, 0}, {".H1_H0", 0, 16}, {".H0", 0, 0},
        {".H1", 16, 16},  {".B0", 0, 0},      {".B1", 8, 8},     {".B2", 16, 16},   {".B3", 24, 24},
    };

    for (size_t i = 0; i < COUNT(selectors); i++) {
        if (take(at, selectors[i].name)) {
            o->shifts[0] = selectors[i].low;
            o->shifts[1] = selectors[i].high;
            return true;
        }
    }
    if (take(at, ".F32"))
        return o->is_float = true;
    return take(at, ".reuse") || take(at, ".SIGN") || take(at, ".ROW") || take(at, ".COL") || take(at, "|");
}

/* A float's text does not give all its bits, a NaN's least of all, so the caller takes them from the instruction. */
static bool is_real(const char *text)
{
    text += *text == '-' || *text == '+';
    return isdigit(*text) || !strcmp(text, "INF") || !strcmp(text, "QNAN") || !strcmp(text, "SNAN");
}

bool operand_read(char *text, struct operand *o)
{
    *o = (struct operand){.kind = IMMEDIATE, .shifts = {0, 16}};
    if (take_integer(&text, &o->value))
        return !*text;
    if (is_real(text))
        return o->is_real = true;
    o->negated = take(&text, "-");
    o->inverted = take(&text, "~") || take(&text, "!");
    o->absolute = take(&text, "|");
    if (!take_body(&text, o))
        return false;
    while (take_selector(&text, o))
        continue;
    return !*text;
}
