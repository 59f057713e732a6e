#include "cubin/short_name.h"

#include "base/buffer.h"
#include "base/table.h"
#include "base/text.h"
#include "cubin/name_outline.h"

#include <fnmatch.h>

#define CUT ".."
#define NARROWEST 20u
#define SHORTEST_BASE 12u
#define CONTEXT 4u /* bytes from where two names differ */
#define MOST_WORDS 512u
#define MOST_ROUNDS 6 /* of telling equal names apart */

/* The order in which words get room. The first two get it even at the cost of the function's own name. */
enum rank { DISTINCTIVE, OPERATION, ELEMENT_TYPE, OTHER_NAME, VALUE, OTHER_TYPE, PLUMBING, RANKS };

/* What wraps an operation or feeds it, in PyTorch, CUB, Thrust, cuBLAS, CUTLASS and the standard library. */
static const char *const plumbing[] = {
    "array",
    "tuple",
    "pair",
    "integral_constant",
    "C",
    "Layout",
    "identity",
    "NullType",
    "void",
    "gpu_kernel*",
    "gpu_index_kernel",
    "?UnaryFunctor",
    "BinaryFunctor",
    "ReduceOp",
    "func_wrapper_t",
    "*OffsetCalculator",
    "LoadWith*",
    "StoreWith*",
    "TensorListMetadata",
    "TensorIterator*",
    "*[Pp]olicy*",
    "*[Ii]terator*",
    "*TileState",
    "*_ptr",
    "actor",
    "composite",
    "argument",
    "operator_adaptor",
    "cublasGemv*",
    "*_traits",
    "identity_decomposer_t",
    "enable_*",
    "*Op*Functor",
    "OpaqueType",
};

static const char *const real_types[] = {
    "float",   "double",  "half",   "bf16",   "Half",       "BFloat16",  "Float[48]_*",
    "complex", "__half*", "__nv_*", "half_t", "bfloat16_t", "float[24]", "double2",
};

/* A base that says nothing without its namespace. */
static const char *const vague_bases[] = {"kernel", "Kernel", "Kernel2", "run", "apply"};

struct draft {
    struct name_outline outline;
    enum rank *ranks; /* by word */
    bool needs_scope;
    struct difference {
        const char *text; /* the base or a word; may be NULL */
        size_t offset;
    } kept; /* what a cut must leave */
    const char *text;
};

static bool is_among(const char *text, const char *const *globs, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (fnmatch(globs[i], text, 0) == 0)
            return true;
    return false;
}

static enum rank rank_of(const struct word *word)
{
    if (word->kind == WORD_ORDINAL || is_among(word->text, plumbing, COUNT_OF(plumbing)))
        return PLUMBING;
    if (word->kind == WORD_TYPE || is_among(word->text, real_types, COUNT_OF(real_types)))
        return OTHER_TYPE;
    return word->kind == WORD_VALUE ? VALUE : OTHER_NAME;
}

/* PyTorch passes its tensors as an array<char *, N>. */
static bool is_in_pointer_array(const struct name_outline *outline, size_t word)
{
    const struct word *words = outline->words.items;

    for (size_t back = 1; back <= 2 && back <= word; back++)
        if (text_equal(words[word - back].text, "array") && text_equal(words[word - back + 1].text, "char"))
            return true;
    return false;
}

static void promote_first(struct draft *draft, enum rank from, enum rank to)
{
    for (size_t i = 0; i < draft->outline.words.count; i++)
        if (draft->ranks[i] == from) {
            draft->ranks[i] = to;
            return;
        }
}

/* Before anything is measured, since an escape is longer than its byte. */
static void make_printable(struct arena *arena, struct name_outline *outline)
{
    outline->scope = text_printable(arena, outline->scope);
    outline->base = text_printable(arena, outline->base);
    if (outline->arguments)
        outline->arguments = text_printable(arena, outline->arguments);
    for (size_t i = 0; i < outline->words.count; i++)
        outline->words.items[i].text = text_printable(arena, outline->words.items[i].text);
}

static struct draft draft_of(struct arena *arena, const char *name)
{
    struct draft draft = {.outline = name_outline(arena, name)};
    const size_t count = draft.outline.words.count = min64(draft.outline.words.count, MOST_WORDS);
    bool has_real_type = false;

    make_printable(arena, &draft.outline);
    draft.needs_scope = is_among(draft.outline.base, vague_bases, COUNT_OF(vague_bases));
    draft.ranks = ARENA_NEW(arena, enum rank, count);
    for (size_t i = 0; i < count; i++) {
        const struct word *word = &draft.outline.words.items[i];

        draft.ranks[i] = is_in_pointer_array(&draft.outline, i) ? PLUMBING : rank_of(word);
        /* An integer type before a real one is mostly that of an index. */
        if (!has_real_type && (has_real_type = is_among(word->text, real_types, COUNT_OF(real_types))))
            draft.ranks[i] = ELEMENT_TYPE;
    }
    if (!has_real_type)
        promote_first(&draft, OTHER_TYPE, ELEMENT_TYPE);
    promote_first(&draft, OTHER_NAME, OPERATION);
    return draft;
}

/* The whole characters between two offsets. */
static const char *slice(struct arena *arena, const char *text, size_t start, size_t end)
{
    while (start < end && !text_can_be_cut_at(text, start))
        start++;
    while (end > start && !text_can_be_cut_at(text, end))
        end--;
    return arena_text(arena, span_of(text + start, end - start));
}

/* Keeps the start, and the place where it differs from another name, if that would be lost. */
static const char *cut_to(struct arena *arena, const struct draft *draft, const char *text, size_t width)
{
    const size_t length = strlen(text), room = max64(width, SHORTEST_BASE) - strlen(CUT);
    size_t from = text == draft->kept.text ? draft->kept.offset : 0;

    if (length <= room + strlen(CUT))
        return text;
    if (from + CONTEXT <= room)
        return arena_printf(arena, "%s" CUT, slice(arena, text, 0, room));

    const size_t head = room / 3, tail = room - head;
    from -= min64(from, tail / 3);
    if (from + tail >= length)
        return arena_printf(arena, "%s" CUT "%s", slice(arena, text, 0, head),
                            slice(arena, text, length - tail, length));
    return arena_printf(arena, "%s" CUT "%s" CUT, slice(arena, text, 0, head),
                        slice(arena, text, from, from + tail - strlen(CUT)));
}

/* "gemvx::kernel" */
static const char *base_with_last_scope(struct arena *arena, const struct name_outline *outline)
{
    const char *last = outline->scope;

    for (const char *next; (next = strstr(last, "::")) && next[2];)
        last = next + 2;
    return arena_printf(arena, "%s%s", last, outline->base);
}

static bool is_shown(const struct draft *draft, const char *const *shown, const char *text)
{
    for (size_t i = 0; i < draft->outline.words.count; i++)
        if (shown[i] && text_equal(draft->outline.words.items[i].text, text))
            return true;
    return false;
}

/* By word: its text, or NULL. `room` is what the base leaves, and `borrowable` what it could give up. */
static const char **choose_words(struct arena *arena, const struct draft *draft, ptrdiff_t room, ptrdiff_t borrowable)
{
    const char **shown = ARENA_NEW(arena, const char *, draft->outline.words.count);

    for (enum rank rank = DISTINCTIVE; rank < PLUMBING; rank++)
        for (size_t i = 0; i < draft->outline.words.count; i++) {
            const char *text = draft->outline.words.items[i].text;
            const ptrdiff_t most = room + (rank <= ELEMENT_TYPE ? borrowable : 0) - (ptrdiff_t)strlen(", ");

            if (draft->ranks[i] != rank || (rank != VALUE && rank != DISTINCTIVE && is_shown(draft, shown, text)))
                continue;
            if (rank <= OPERATION && most >= (ptrdiff_t)SHORTEST_BASE)
                text = cut_to(arena, draft, text, (size_t)most);
            if ((ptrdiff_t)strlen(text) > most && rank == VALUE)
                break; /* A value means something only by its place among the others. */
            if ((ptrdiff_t)strlen(text) > most)
                continue;
            shown[i] = text;
            room -= (ptrdiff_t)(strlen(text) + strlen(", "));
        }
    return shown;
}

static const char *summarise(struct arena *arena, const struct draft *draft, const char *base, size_t width)
{
    const ptrdiff_t length = (ptrdiff_t)strlen(base);
    const char **shown = choose_words(arena, draft, (ptrdiff_t)(width - strlen("<" CUT ">")) - length,
                                      length - (ptrdiff_t)min64((size_t)length, SHORTEST_BASE));
    struct buffer arguments = {0};

    for (size_t i = 0; i < draft->outline.words.count; i++)
        if (shown[i])
            buffer_printf(arena, &arguments, "%s, ", shown[i]);
    return arena_printf(arena, "%s<%s" CUT ">",
                        cut_to(arena, draft, base, width - arguments.size - strlen("<" CUT ">")),
                        buffer_text(arena, &arguments));
}

static bool has_distinctive_ordinal(const struct draft *draft)
{
    for (size_t i = 0; i < draft->outline.words.count; i++)
        if (draft->ranks[i] == DISTINCTIVE && draft->outline.words.items[i].kind == WORD_ORDINAL)
            return true;
    return false;
}

static const char *fit(struct arena *arena, const struct draft *draft, size_t width)
{
    const struct name_outline *outline = &draft->outline;
    const char *base = draft->needs_scope ? base_with_last_scope(arena, outline) : outline->base;

    if (outline->arguments && !has_distinctive_ordinal(draft)) {
        if (strlen(outline->scope) + strlen(outline->base) + strlen(outline->arguments) <= width)
            return arena_printf(arena, "%s%s%s", outline->scope, outline->base, outline->arguments);
        if (strlen(base) + strlen(outline->arguments) <= width)
            return arena_printf(arena, "%s%s", base, outline->arguments);
        if (!outline->arguments[0])
            return cut_to(arena, draft, base, width);
        /* As in cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_64x64_16x6_tn_align4>, the argument is the name. */
        if (draft->needs_scope && outline->words.count == 1 && outline->words.items[0].kind == WORD_NAME)
            return cut_to(arena, draft, outline->words.items[0].text, width);
    }
    return summarise(arena, draft, base, width);
}

/* The first word in which they differ. A lambda's number says least, so it serves only if nothing else does. */
static size_t first_difference(const struct draft *a, const struct draft *b)
{
    const size_t count = min64(a->outline.words.count, b->outline.words.count);
    size_t ordinal = count;

    for (size_t i = 0; i < count; i++) {
        const struct word *ours = &a->outline.words.items[i], *theirs = &b->outline.words.items[i];

        if (text_equal(ours->text, theirs->text))
            continue;
        if (ours->kind != WORD_ORDINAL || theirs->kind != WORD_ORDINAL)
            return i;
        ordinal = min64(ordinal, i);
    }
    return ordinal;
}

static void keep_difference(struct draft *draft, const char *ours, const char *theirs)
{
    size_t offset = 0;

    while (ours[offset] && ours[offset] == theirs[offset])
        offset++;
    draft->kept = (struct difference){ours, offset};
}

static void tell_from(struct draft *draft, const struct draft *other)
{
    const struct name_outline *ours = &draft->outline, *theirs = &other->outline;
    const size_t word = first_difference(draft, other);

    draft->needs_scope |= !text_equal(ours->scope, theirs->scope);
    if (!text_equal(ours->base, theirs->base)) {
        keep_difference(draft, ours->base, theirs->base);
    } else if (word < ours->words.count) {
        draft->ranks[word] = DISTINCTIVE;
        if (word < theirs->words.count && ours->words.items[word].kind == WORD_NAME)
            keep_difference(draft, ours->words.items[word].text, theirs->words.items[word].text);
    }
}

/* Names that read the same. */
struct clash {
    size_t first;
    const char *spellings[2]; /* the first name's, and one that differs from it; NULL until another name is met */
};

static const char *spelling_of(struct arena *arena, const char *name, bool with_parameters)
{
    return text_printable(arena, name_spelled_out(arena, name, with_parameters));
}

/* For names that differ only in what an outline leaves out. */
static void spell_out_clashes(struct arena *arena, const text_list *names, struct draft *drafts, size_t width,
                              bool with_parameters)
{
    struct table by_text = {0};

    for (size_t i = 0; i < names->count; i++) {
        void **slot = table_slot(arena, &by_text, span_of_text(drafts[i].text));
        struct clash *clash = *slot;

        if (!clash) {
            clash = *slot = ARENA_NEW(arena, struct clash, 1);
            clash->first = i;
        }
        if (clash->spellings[1] || text_equal(names->items[clash->first], names->items[i]))
            continue;
        if (!clash->spellings[0])
            clash->spellings[0] = spelling_of(arena, names->items[clash->first], with_parameters);

        const char *ours = spelling_of(arena, names->items[i], with_parameters);
        if (!text_equal(ours, clash->spellings[0]))
            clash->spellings[1] = ours;
    }
    for (size_t i = 0; i < names->count; i++) {
        const struct clash *clash = table_get(&by_text, span_of_text(drafts[i].text));

        if (!clash->spellings[1])
            continue;

        const char *ours = spelling_of(arena, names->items[i], with_parameters);
        keep_difference(&drafts[i], ours, clash->spellings[text_equal(ours, clash->spellings[0])]);
        drafts[i].text = cut_to(arena, &drafts[i], ours, width);
    }
}

text_list short_names(struct arena *arena, const text_list *names, size_t width)
{
    struct arena *scratch = arena_child(arena);
    struct draft *drafts = ARENA_NEW(scratch, struct draft, names->count);
    text_list texts = {0};
    bool clashed = true;

    width = min64(max64(width, NARROWEST), LONGEST_OUTLINE - 1);
    for (size_t i = 0; i < names->count; i++)
        drafts[i] = draft_of(scratch, names->items[i]);
    for (int round = 0; round < MOST_ROUNDS && clashed; round++) {
        struct table first_with = {0};

        clashed = false;
        for (size_t i = 0; i < names->count; i++)
            drafts[i].text = fit(scratch, &drafts[i], width);
        for (size_t i = 0; i < names->count; i++) {
            void **slot = table_slot(scratch, &first_with, span_of_text(drafts[i].text));

            if (!*slot) {
                *slot = &drafts[i];
                continue;
            }
            clashed |= !text_equal(names->items[(struct draft *)*slot - drafts], names->items[i]);
            tell_from(*slot, &drafts[i]);
            tell_from(&drafts[i], *slot);
        }
    }
    for (int round = 0; round < MOST_ROUNDS && clashed; round++)
        spell_out_clashes(scratch, names, drafts, width, round > 0);
    for (size_t i = 0; i < names->count; i++)
        LIST_PUSH(arena, texts, arena_strdup(arena, drafts[i].text));
    arena_release(scratch);
    return texts;
}

const char *short_name(struct arena *arena, const char *name)
{
    return short_names(arena, &(text_list){&name, 1, 1}, SHORT_NAME_WIDTH).items[0];
}
