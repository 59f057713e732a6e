/*
 * Counts how much of a module's code a compile of the source reproduces. That picks the module among namesakes, and
 * shows whether the flags are the program's.
 */
#include "base/output.h"
#include "build/build.h"
#include "cubin/function.h"
#include "splice/splice.h"

struct reproduction build_count_reproduced(const struct build *b, const struct cubin *module,
                                           const struct cubin *compiled)
{
    struct pairing pairing = pairing_begin(b->arena, module, compiled);
    struct reproduction count = {0};

    for (uint32_t id = 1; id < compiled->functions.count; id++)
        if (build_wants(b, function_at(compiled, id)->name) && pairing_namesake(&pairing, id)) {
            count.total++;
            count.same += pairing_compare(&pairing, id)->likeness != LIKENESS_CHANGED;
        }
    return count;
}

bool build_same_code(const struct build *b, const struct cubin *one, const struct cubin *other)
{
    const struct reproduction count = build_count_reproduced(b, one, other);

    return count.same == count.total;
}

/* Several modules can have the same names. They are told apart by the original if there is one, or else by the edit. */
bool build_choose_module(struct job *j, const struct build_site *site)
{
    struct build *b = j->b;
    text_list rivals = {0};
    size_t best = 0;

    j->module = build_open_module(b, site->modules.items[0]);
    for (size_t i = 0; site->modules.count > 1 && i < site->modules.count; i++) {
        const struct target_module module = i ? build_open_module(b, site->modules.items[i]) : j->module;
        const struct cubin *reference = build_compile(b, b->original ? ORIGINAL : EDITED, &module, &b->functions);

        if (!reference)
            return false;

        const struct pairing pairing = pairing_begin(b->arena, module.unit.cubin, reference);
        const size_t reproduced =
            pairing_check_variables(&pairing, b->err) + build_count_reproduced(b, module.unit.cubin, reference).same;
        if (reproduced > best) {
            j->module = module;
            best = reproduced;
            rivals.count = 0;
        }
        if (reproduced == best && (!rivals.count || !build_same_code(b, j->module.unit.cubin, module.unit.cubin)))
            LIST_PUSH(b->arena, rivals, located_name(b->arena, module.unit.located));
    }
    return rivals.count <= 1 ||
           refuse(b->err,
                  "%zu %s modules have different code under these names (%s); pick one with -f and its code hash, from "
                  "`run --profile` or `inspect`%s",
                  rivals.count, arch_name(site->arch).text, text_join(b->arena, &rivals, 4),
                  b->original ? "" : ", or give --original");
}

/*
 * sm_90a code is usually made from compute_90a, but may be from compute_90. The one that reproduces most is taken, and
 * its count is left in `reproduced`.
 */
void build_settle_virtual_suffix(struct job *j)
{
    struct build *b = j->b;
    struct target_module other = j->module;

    j->reproduced = build_count_reproduced(b, j->module.unit.cubin, j->original);
    for (const char *suffix = other.how.virtual_arch.sm >= 100 ? "f" : ""; j->reproduced.same < j->reproduced.total;
         suffix++) {
        other.how.virtual_arch.suffix = *suffix;

        const struct cubin *original = build_compile(b, ORIGINAL, &other, &b->functions);
        const struct reproduction count =
            original ? build_count_reproduced(b, other.unit.cubin, original) : (struct reproduction){0};
        if (count.same > j->reproduced.same) {
            j->reproduced = count;
            j->module = other;
            j->original = original;
        }
        if (!*suffix)
            break;
    }
    b->tools.output = NULL;
}

const char *build_likely_cause(const struct job *j)
{
    const char *theirs = j->module.from_ptx ? NULL : j->module.listed->recipe.toolkit;
    const char *ours = theirs && !j->b->finished ? toolchain_version(&j->b->tools) : NULL;

    if (!ours)
        return "other flags, another toolkit or other source";
    return text_starts_with(ours, theirs)
               ? arena_printf(j->b->arena, "other flags or other source (its toolkit, CUDA %s, is this nvcc's)", theirs)
               : arena_printf(j->b->arena,
                              "other flags or another toolkit (its toolkit is CUDA %s, and this nvcc is %s)", theirs,
                              ours);
}

/* Linking leaves nothing to compare shared memory and literals with, but the code still speaks for the flags. */
size_t build_count_reproduced_but_for_offsets(const struct job *j)
{
    const struct cubin *module = j->module.unit.cubin;
    struct pairing pairing = pairing_begin(j->b->arena, module, j->original);
    size_t count = 0;

    for (uint32_t id = 1; id < j->original->functions.count; id++) {
        const struct function *function = function_at(j->original, id);
        const uint32_t namesake = build_wants(j->b, function->name) ? pairing_namesake(&pairing, id) : 0;

        count += namesake && namesake != AMBIGUOUS && pairing_compare(&pairing, id)->likeness == LIKENESS_CHANGED &&
                 build_matches_linked_code(j->b->arena, j->original, function,
                                           function_code(module, function_at(module, namesake)));
    }
    return count;
}

bool build_report_reproduction(const struct job *j)
{
    const struct build *b = j->b;
    const struct reproduction count = j->reproduced;
    const bool asserts = ptx_outline_find(b->arena, &j->outlines[ORIGINAL], "__assertfail");

    if (b->finished)
        return count.same == count.total ||
               refuse(b->err, "--original %s is not the code that %s has", b->original, b->target.path);
    print_message(
        "%s: your flags reproduce %zu of %zu kernels%s", arch_name(j->module.unit.arch).text, count.same, count.total,
        count.same == count.total
            ? ""
            : arena_printf(b->arena, "; the program was built with %s%s, and A/B would measure that too%s",
                           build_likely_cause(j), j->module.how.relocatable ? ", or linking changed them" : "",
                           asserts ? ". A kernel that asserts may differ only in its file's path or lines" : ""));
    return true;
}
