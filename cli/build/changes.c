/* Finds the module that the source stands for, and the functions that the edit changes in it. */
#include "base/output.h"
#include "build/build.h"
#include "build/ptx_edit.h"
#include "cubin/function.h"
#include "cubin/kinship.h"
#include "fatbin/ptx.h"
#include "splice/splice.h"

struct assembly build_assembly(const struct build *b, struct span ptx, struct compilation how, const text_list *kernels)
{
    struct assembly assembly = {b->stand_in ? ptx_rename(b->arena, ptx, b->stand_in, b->functions.items[0]) : ptx,
                                .how = how};
    struct table keys = {0};
    struct span name;
    bool kernel, any_left_out = false;

    /* By key, since an anonymous namespace's name can differ from one compile to the next. */
    for (size_t i = 0; kernels && !how.relocatable && i < kernels->count; i++)
        table_add(b->arena, &keys, span_of_text(name_key(b->arena, kernels->items[i])));
    for (struct span rest = assembly.ptx; keys.entries && ptx_next_function(&rest, &name, &kernel);) {
        if (!kernel || !ptx_function_has_body(rest))
            continue;
        if (table_get(&keys, span_of_text(name_key(b->arena, arena_text(b->arena, name)))))
            LIST_PUSH(b->arena, assembly.entries, arena_text(b->arena, name));
        else
            any_left_out = true;
    }
    if (!any_left_out)
        assembly.entries.count = 0;
    return assembly;
}

static bool prepare(struct build *b, enum source_role role, const struct target_module *module,
                    const text_list *kernels, struct assembly *assembly)
{
    const struct translation *translation = translator_get(&b->translator, role, &module->how, b->err);

    if (!translation)
        return false;
    *assembly = build_assembly(b, translation->ptx, module->how, kernels);
    assembly->lasting = role == ORIGINAL;
    toolchain_start_assembly(&b->tools, assembly);
    return true;
}

/* The source as the module's own was compiled, with those kernels of it. NULL on failure. */
static const struct cubin *compile(struct build *b, enum source_role role, const struct target_module *module,
                                   const text_list *kernels)
{
    const char *source = role == EDITED ? b->source : b->original;
    const struct donor *donor = replacement_donor_for(&b->files[role], module->unit.arch);
    struct cubin *cubin = donor ? cubin_clone(b->arena, donor->cubin, 0) : NULL;
    struct assembly assembly;
    struct span bytes;

    if (b->finished && !donor)
        error_set(b->err, ERROR_REFUSED, "%s has no code for %s", source, arch_name(module->unit.arch).text);
    if (!b->finished && prepare(b, role, module, kernels, &assembly) &&
        (toolchain_assemble(&b->tools, &assembly, &bytes, b->err) || failed_in(b->err, "%s", source)) &&
        build_match_mercury(b->arena, module, &bytes, b->err))
        cubin = cubin_read(b->arena, bytes, b->err);
    if (cubin)
        cubin_index_names(cubin);
    return cubin;
}

static struct reproduction count_reproduced(const struct build *b, const struct cubin *module,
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
    const struct reproduction count = count_reproduced(b, one, other);

    return count.same == count.total;
}

/* Several modules can have the same names. They are told apart by the original if there is one, or else by the edit. */
static bool choose_module(struct job *j, const struct build_site *site)
{
    struct build *b = j->b;
    text_list rivals = {0};
    size_t best = 0;

    j->module = build_open_module(b, site->modules.items[0]);
    for (size_t i = 0; site->modules.count > 1 && i < site->modules.count; i++) {
        const struct target_module module = i ? build_open_module(b, site->modules.items[i]) : j->module;
        const struct cubin *reference = compile(b, b->original ? ORIGINAL : EDITED, &module, &b->functions);

        if (!reference)
            return false;

        const struct pairing pairing = pairing_begin(b->arena, module.unit.cubin, reference);
        const size_t reproduced =
            pairing_check_variables(&pairing, b->err) + count_reproduced(b, module.unit.cubin, reference).same;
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

/* sm_90a code is usually made from compute_90a, but may be from compute_90. The one that reproduces most is taken, and
 * its count is left in `reproduced`. */
static void settle_virtual_suffix(struct job *j)
{
    struct build *b = j->b;
    struct target_module other = j->module;

    j->reproduced = count_reproduced(b, j->module.unit.cubin, j->original);
    for (const char *suffix = other.how.virtual_arch.sm >= 100 ? "f" : ""; j->reproduced.same < j->reproduced.total;
         suffix++) {
        other.how.virtual_arch.suffix = *suffix;

        const struct cubin *original = compile(b, ORIGINAL, &other, &b->functions);
        const struct reproduction count =
            original ? count_reproduced(b, other.unit.cubin, original) : (struct reproduction){0};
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

/* Why code that nobody edited differs from the target's. */
static const char *likely_cause(const struct job *j)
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
static size_t count_reproduced_but_for_offsets(const struct job *j)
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

static bool report_reproduction(const struct job *j)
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
                           likely_cause(j), j->module.how.relocatable ? ", or linking changed them" : "",
                           asserts ? ". A kernel that asserts may differ only in its file's path or lines" : ""));
    return true;
}

static bool outline_sides(struct job *j)
{
    struct build *b = j->b;

    for (enum source_role role = EDITED; role <= (b->original ? ORIGINAL : EDITED); role++) {
        if (!(j->sides[role] = translator_get(&b->translator, role, &j->module.how, b->err)))
            return false;
        j->outlines[role] = ptx_outline(b->arena, build_assembly(b, j->sides[role]->ptx, j->module.how, NULL).ptx);
    }
    build_add_functions(b, j->sides[EDITED]->ptx);
    return true;
}

/* ptxas takes half of a compile, and is spared the kernels whose PTX is as it was. */
static text_list find_suspects(const struct job *j)
{
    const struct build *b = j->b;

    return b->original && !b->finished
               ? ptx_changed_functions(b->arena, &j->outlines[ORIGINAL], &j->outlines[EDITED], &b->functions)
               : b->functions;
}

static const struct cubin *compile_sides(struct job *j, text_list *suspects)
{
    struct build *b = j->b;
    struct assembly started;

    if (!b->finished)
        translator_start(&b->translator, &j->module.how);
    if (!b->finished && !outline_sides(j))
        return NULL;
    *suspects = find_suspects(j);

    /* ptxas gives function pointers another form where it compiles one kernel alone. */
    const text_list *wanted = j->outlines[EDITED].has_functions_in_data ? NULL : &b->functions;
    if (b->original && !b->finished && !prepare(b, ORIGINAL, &j->module, wanted, &started))
        return NULL;

    const struct cubin *edited = compile(b, EDITED, &j->module, wanted && suspects->count ? suspects : wanted);
    return edited && (!b->original || (j->original = compile(b, ORIGINAL, &j->module, wanted))) ? edited : NULL;
}

/* A module from -dlto looks like one whole file. But in a whole file, an `extern` variable would start as zeros. */
static bool externs_were_linked(const struct job *j, const struct cubin *edited)
{
    const struct pairing pairing = pairing_begin(j->b->arena, j->module.unit.cubin, edited);
    struct error differs;

    if (j->b->finished || j->module.how.relocatable || !j->sides[EDITED]->defines_externs)
        return false;
    for (uint32_t id = 1; id < edited->symbols.count; id++)
        if (symbol_is_variable(edited, symbol_at(edited, id)) && !name_is_compiler_data(symbol_at(edited, id)->name) &&
            !pairing_namesake_symbol(&pairing, id))
            return true;
    return !pairing_check_variables(&pairing, &differs);
}

/* With no `before`, whether they differ or not. */
static void list_changes(struct job *j, const struct cubin *before, const struct cubin *edited,
                         const text_list *suspects)
{
    struct arena *arena = j->b->arena;
    struct pairing against_before = pairing_begin(arena, before ? before : edited, edited),
                   against_module = pairing_begin(arena, j->module.unit.cubin, edited);
    struct table keys = {0};

    for (size_t i = 0; i < suspects->count; i++)
        table_add(arena, &keys, span_of_text(name_key(arena, suspects->items[i])));
    for (uint32_t id = 1; id < edited->functions.count; id++) {
        const struct function *function = function_at(edited, id);
        const bool in_module = pairing_namesake(&against_module, id);

        if (!table_get(&keys, span_of_text(name_key(arena, function->name))) ||
            (before && pairing_compare(&against_before, id)->likeness != LIKENESS_CHANGED))
            continue;
        if (in_module)
            LIST_PUSH(arena, j->changed, function->name);
        if (in_module && function->kernel)
            LIST_PUSH(arena, j->changed_kernels, function->name);
        if (!in_module && function->kernel)
            LIST_PUSH(arena, j->new_kernels, function->name);
        if (!in_module && !function->kernel && j->original && pairing_namesake(&against_before, id))
            LIST_PUSH(arena, j->homeless, function->name);
    }
}

static void explain_changes_without_original(struct job *j, const struct cubin *edited)
{
    const struct build *b = j->b;
    const struct arch_name arch = arch_name(j->module.unit.arch);

    if (!j->changed.count) {
        print_message("%s: nothing differs from the target, so the file serves only as an A/A control under --ab",
                      arch.text);
        j->new_kernels.count = 0;
        list_changes(j, NULL, edited, &b->functions);
    } else if (!b->picked && count_definitions(b->arena, &j->changed_kernels) > 1) {
        print_message("%s: %zu kernels differ, which often means that the program was built with %s; --original or -f "
                      "takes only your edit",
                      arch.text, j->changed_kernels.count, likely_cause(j));
    }
}

/* A shape changes the kernels that were picked, or else the only ones there are, even where their code stays. */
static void list_reshaped(struct job *j)
{
    j->only_reshapes = !j->changed.count;
    for (size_t i = 0; (j->only_reshapes || j->b->picked) && i < j->b->functions.count; i++) {
        const char *name = j->b->functions.items[i];
        const struct namesake *found = cubin_namesakes(j->b->arena, j->module.unit.cubin, name);
        bool listed = false;

        for (size_t k = 0; k < j->changed.count; k++)
            listed |= text_equal(name_key(j->b->arena, j->changed.items[k]), name_key(j->b->arena, name));
        if (listed || !found ||
            !function_at(j->module.unit.cubin, symbol_function(j->module.unit.cubin, found->symbol))->kernel)
            continue;
        LIST_PUSH(j->b->arena, j->changed, name);
        LIST_PUSH(j->b->arena, j->changed_kernels, name);
    }
}

bool build_find_changes(struct job *j, const struct build_site *site)
{
    struct build *b = j->b;
    const struct cubin *edited;
    text_list suspects;

    if (!choose_module(j, site) || !(edited = compile_sides(j, &suspects)))
        return false;

    const struct compilation first = j->module.how;
    const bool suffix_in_doubt =
        b->original && !b->finished && !source_is_ptx(b->source) && !j->module.virtual_suffix_known;
    j->module.how.relocatable |= externs_were_linked(j, edited);
    if (suffix_in_doubt)
        settle_virtual_suffix(j);

    const bool compiles_again = j->module.how.relocatable != first.relocatable ||
                                j->module.how.virtual_arch.suffix != first.virtual_arch.suffix;
    if (compiles_again && !(edited = compile_sides(j, &suspects)))
        return false;

    const struct pairing pairing = pairing_begin(b->arena, j->module.unit.cubin, edited);
    if (!splice_check_modules(j->module.unit.cubin, edited, b->err) || !pairing_check_variables(&pairing, b->err)) {
        if (b->err->recompile_advice)
            error_add_way_out(b->err, b->err->recompile_advice);
        return failed_in(b->err, "%s", b->source);
    }
    j->edited = edited;
    j->reference = j->original ? j->original : edited;
    if (!suffix_in_doubt || compiles_again)
        j->reproduced = count_reproduced(b, j->module.unit.cubin, j->reference);
    if (j->original && !b->finished && cubin_is_relocatable(j->original) && !cubin_is_relocatable(j->module.unit.cubin))
        j->reproduced.same += count_reproduced_but_for_offsets(j);
    if (j->original && !report_reproduction(j))
        return false;
    list_changes(j, j->original ? j->original : j->module.unit.cubin, edited, &suspects);
    if (own_shape_is_given(&j->shape))
        list_reshaped(j);
    if (!j->original && !j->only_reshapes)
        explain_changes_without_original(j, edited);
    j->separate = build_callers_are_separate(j, edited);
    return true;
}
