/* Turns the bits at an address into an instruction that can be run, or stops the run by its name. */
#include "interpreter.h"

#include <ctype.h>
#include <fenv.h>
#include <search.h>

enum { RECENT = 4096 };

struct known {
    struct encoding key;
    struct instruction instruction;
};

/* An instruction's text, taken apart. */
struct words {
    char *name, *modifiers;
    struct operand operands[MAX_OPERANDS];
    size_t count;
};

static struct {
    u64 pc, epoch;
    const struct instruction *instruction;
} recent[RECENT];
static u64 epoch = 1;

#define MODIFIER_NAME(name) #name,
static const char *const modifier_names[] = {MODIFIERS(MODIFIER_NAME)};

static bool is_listed(const char *list, const char *word)
{
    const size_t length = strlen(word);

    for (const char *at = list; length && (at = strstr(at, word)); at++)
        if ((at == list || at[-1] == ' ') && (!at[length] || at[length] == ' '))
            return true;
    return false;
}

static bool takes(const struct opcode *opcode, const char *modifiers)
{
    char copy[TEXT_SIZE], *rest = modifiers ? copy : NULL;

    snprintf(copy, sizeof copy, "%s", modifiers ? modifiers : "");
    for (const char *name; (name = strsep(&rest, "."));)
        if (!is_listed(opcode->modifiers, name))
            return false;
    return true;
}

/* Of several with the name, the first that takes the modifiers; or else the first, to complain about. */
static const struct opcode *opcode_for(const struct words *words)
{
    static const struct opcode *const tables[] = {integer_opcodes, bit_opcodes,  packed_opcodes,
                                                  float_opcodes,   half_opcodes, conversion_opcodes,
                                                  access_opcodes,  flow_opcodes, exchange_opcodes};
    const struct opcode *first = NULL;

    for (size_t i = 0; i < COUNT(tables); i++) {
        for (const struct opcode *opcode = tables[i]; opcode->name; opcode++) {
            if (!is_listed(opcode->name, words->name) &&
                !(*words->name == 'U' && is_listed(opcode->name, words->name + 1)))
                continue;
            if (takes(opcode, words->modifiers))
                return opcode;
            first = first ? first : opcode;
        }
    }
    return first;
}

static void read_modifiers(struct instruction *in, char *modifiers)
{
    const bool *has = in->modifiers;

    for (const char *name; (name = strsep(&modifiers, "."));) {
        if (!is_listed(in->opcode->modifiers, name))
            stop("unknown modifier .%s in `%s`", name, in->text);
        for (int m = 0; m < MODIFIER_COUNT; m++) {
            if (strcmp(name, modifier_names[m]) != 0)
                continue;
            in->modifiers[m] = true;
            if (m <= LAST_TYPE && in->type_count < COUNT(in->types))
                in->types[in->type_count++] = (u8)m;
        }
    }
    in->rounding = has[MOD_RM] || has[MOD_FLOOR]   ? FE_DOWNWARD
                   : has[MOD_RP] || has[MOD_CEIL]  ? FE_UPWARD
                   : has[MOD_RZ] || has[MOD_TRUNC] ? FE_TOWARDZERO
                                                   : FE_TONEAREST;
}

/* Mostly a comma parts two operands, but in `RET R4 0x0` a space does. One inside `c[0x0] [0x10]` does not. */
static char *next_operand(char **rest)
{
    char *start = *rest + strspn(*rest, ", "), *end = start + strcspn(start, ", ");

    if (end > start && !strncmp(end - 1, "] [", 3))
        end += 1 + strcspn(end + 1, ", ");
    *rest = end + (*end != '\0');
    *end = '\0';
    return *start ? start : NULL;
}

static void read_operands(struct instruction *in, char *rest, struct encoding bits, struct words *words)
{
    for (char *text; rest && (text = next_operand(&rest));) {
        struct operand o;

        if (!strcmp(text, "OPT_STACK")) /* the driver saves it first thing in each function that it lends to kernels */
            stop("a kernel calls vprintf, __assertfail, malloc or free; the driver's device functions are not "
                 "simulated");
        if (words->count == MAX_OPERANDS || !operand_read(text, &o))
            stop("unknown operand %s in `%s`", text, in->text);
        if (o.is_real && words->count && words->operands[words->count - 1].is_real)
            continue; /* the second of two halves */
        if (o.is_real)
            o.value = bits.low >> 32;
        if ((o.kind == REGISTER || o.kind == ADDRESS) && o.index < FIRST_UNIFORM && o.index >= (int)in->registers)
            in->registers = (u32)o.index + 1;
        words->operands[words->count++] = o;
    }
}

static bool fits(char letter, const struct operand *o)
{
    const bool is_value = o->kind == IMMEDIATE || o->kind == REGISTER || o->kind == CONSTANT;

    switch (letter) {
    case 'v':
    case 'V':
        return is_value && !o->is_float && !o->shifts[0] && o->shifts[1];
    case 'h':
        return is_value;
    case 'R':
        return is_value && (o->kind != IMMEDIATE || o->inverted);
    case 'q':
        return o->kind == PREDICATE || o->kind == REGISTER;
    case 'p':
    case 'P':
    case 'N':
        return o->kind == PREDICATE;
    case 'T':
    case 'F':
        return o->kind == PREDICATE && o->index == TRUE_PREDICATE && o->inverted == (letter == 'F');
    case 't':
    case 'O':
        return o->kind == IMMEDIATE;
    case 'a':
    case 'A':
        return o->kind == ADDRESS;
    case 'r':
        return o->kind == PREDICATES;
    default:
        return is_value || o->kind == SPECIAL;
    }
}

static struct operand absent(char letter)
{
    if (strchr("PNTF", letter))
        return (struct operand){.kind = PREDICATE, .index = TRUE_PREDICATE, .inverted = letter == 'N' || letter == 'F'};
    return (struct operand){.kind = IMMEDIATE};
}

static void place_operands(struct instruction *in, const struct words *words, u32 position)
{
    const char *shape = in->opcode->shape;
    size_t used = 0;

    for (size_t n = 0; shape[n]; n++) {
        if (used < words->count && fits(shape[n], &words->operands[used])) {
            in->operands[n] = words->operands[used++];
            if ((shape[n] == 't' || shape[n] == 'O') && !in->modifiers[MOD_ABS])
                in->operands[n].value -= position;
        } else if (isupper(shape[n])) {
            in->operands[n] = absent(shape[n]);
        } else {
            stop("unknown form of %s: `%s`", words->name, in->text);
        }
    }
    if (used < words->count)
        stop("unknown form of %s: `%s`", words->name, in->text);
}

static void parse(struct instruction *in, struct listing listing, struct encoding bits)
{
    struct words words = {0};
    char *rest = listing.text;
    u64 relocated;

    memcpy(in->text, listing.text, sizeof in->text);
    in->guard = absent('P');
    if (*rest == '@' && (!operand_read(strsep(&rest, " ") + 1, &in->guard) || !rest))
        stop("unknown guard in `%s`", in->text);
    words.modifiers = strsep(&rest, " ");
    words.name = strsep(&words.modifiers, ".");
    if (!(in->opcode = opcode_for(&words)))
        stop("unknown instruction %s in `%s`", words.name, in->text);
    read_modifiers(in, words.modifiers);
    read_operands(in, rest, bits, &words);
    if (relocated_value(bits, &relocated) && words.count)
        words.operands[words.count - 1].value = relocated;
    place_operands(in, &words, listing.position);
}

static int by_key(const void *a, const void *b)
{
    return memcmp(a, b, sizeof(struct encoding));
}

static const struct instruction *decode(struct warp *w, u64 pc)
{
    static void *tree;
    const struct region region = region_at(pc);
    struct listing listing;

    if (!region.size || pc % INSTRUCTION_SIZE)
        fault(w, region.size ? MISALIGNED : UNMAPPED, "a thread jumps to %#lx, where there is no code", pc);

    const struct encoding key = without_schedule(*(const struct encoding *)(region.bytes + (pc - region.address)));
    struct known **found = tfind(&key, &tree, by_key);
    if (found)
        return &(*found)->instruction;
    if (!disassemble(region, pc, &listing))
        fault(w, ILLEGAL_INSTRUCTION, "nvdisasm knows no instruction %016lx%016lx, at %#lx", key.high, key.low, pc);

    struct known *made = allocate(sizeof *made);
    made->key = key;
    parse(&made->instruction, listing, key);
    if (!tsearch(made, &tree, by_key))
        stop("out of memory");
    return &made->instruction;
}

const struct instruction *instruction_at(struct warp *w, u64 pc)
{
    typeof(*recent) *entry = &recent[pc / INSTRUCTION_SIZE % RECENT];

    if (entry->pc != pc || entry->epoch != epoch)
        *entry = (typeof(*recent)){pc, epoch, decode(w, pc)};
    return entry->instruction;
}

/* The driver may have put other code there. */
void instructions_forget_addresses(void)
{
    epoch++;
}
