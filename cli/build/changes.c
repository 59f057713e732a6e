/* Finds the functions that the edit changes in the module that its source stands for. */
#include "base/output.h"
#include "build/build.h"
#include "cubin/kinship.h"
#include "splice/splice.h"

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
    if (b->original && !b->finished && !build_start_compile(b, ORIGINAL, &j->module, wanted, &started))
        return NULL;

    const struct cubin *edited = build_compile(b, EDITED, &j->module, wanted && suspects->count ? suspects : wanted);
    return edited && (!b->original || (j->original = build_compile(b, ORIGINAL, &j->module, wanted))) ? edited : NULL;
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
                      arch.text, j->changed_kernels.count, build_likely_cause(j));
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

    if (!build_choose_module(j, site) || !(edited = compile_sides(j, &suspects)))
        return false;

    const struct compilation first = j->module.how;
    const bool suffix_in_doubt =
        b->original && !b->finished && !source_is_ptx(b->source) && !j->module.virtual_suffix_known;
    j->module.how.relocatable |= externs_were_linked(j, edited);
    if (suffix_in_doubt)
        build_settle_virtual_suffix(j);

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
        j->reproduced = build_count_reproduced(b, j->module.unit.cubin, j->reference);
    if (j->original && !b->finished && cubin_is_relocatable(j->original) && !cubin_is_relocatable(j->module.unit.cubin))
        j->reproduced.same += build_count_reproduced_but_for_offsets(j);
    if (j->original && !build_report_reproduction(j))
        return false;
    list_changes(j, j->original ? j->original : j->module.unit.cubin, edited, &suspects);
    if (own_shape_is_given(&j->shape))
        list_reshaped(j);
    if (!j->original && !j->only_reshapes)
        explain_changes_without_original(j, edited);
    j->separate = build_callers_are_separate(j, edited);
    return true;
}
