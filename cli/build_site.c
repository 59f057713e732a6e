/* Builds for one architecture: finds what the edit changed, and tries ways to compile that until one splices. */
#include "build.h"
#include "cubin/names.h"
#include "cubin/write.h"
#include "fatbin/ptx.h"
#include "host_code.h"
#include "output.h"
#include "ptx_edit.h"
#include "trial.h"

#define OLDEST_SM_OF_CUDA_13 75u

/* The first that a target allows is the way in which its own code was compiled. */
struct way {
    bool relocatable, linked, padded, stripped;
};

struct job {
    struct build *b;
    struct arch arch;
    const struct target_module *module;
    struct assembly assembly; /* the latest */
    bool relocatable;         /* how the target was compiled */
    struct table wanted;      /* keys */
    text_list changed, changed_kernels;
    bool recompiling_may_help; /* of the latest trial's refusal */
};

/* Before linking, a constant's place is only its symbol's value, and nvlink keeps the layout that it is given. */
static bool move_constants(struct arena *arena, const struct cubin *target, struct span *image, struct error *err)
{
    const struct cubin *before = cubin_read(arena, *image, err);

    if (!before)
        return false;

    struct cubin *after = cubin_clone(arena, before, 0);
    const struct pairing pairing = pairing_begin(arena, target, before);
    const uint32_t bank = before->module[SASS][ROLE_CONSTANTS];
    uint64_t end = section_size(target, target->module[SASS][ROLE_CONSTANTS]);
    struct buffer bytes = {0};
    struct span contents;

    /* Pointers inside it would have to move too; the trial shows whether it fits as it is. */
    if (!bank || relocation_count(before, bank))
        return true;
    for (uint32_t id = 1; id < before->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(before, id);

        if (symbol->entry[SASS].section != bank || !symbol_is_variable(before, symbol) ||
            !variable_bytes(before, symbol, &contents))
            continue;

        const uint32_t namesake = pairing_namesake_symbol(&pairing, id);
        const bool shared = namesake && namesake != AMBIGUOUS &&
                            symbol_section(target, symbol_at(target, namesake))->role == ROLE_CONSTANTS;
        const uint64_t offset = shared ? symbol_at(target, namesake)->entry[SASS].value
                                       : align_up(end, section_at(before, bank)->alignment);
        end = max64(end, offset + contents.size);
        buffer_put(arena, &bytes, offset, contents);
        FOR_EACH_SIDE (side)
            symbol_at(after, id)->entry[side].value = offset;
    }
    section_at(after, bank)->bytes = bytes;
    return cubin_write(arena, after, image, err);
}

static void explain_old_arch(const struct build *b, struct arch arch)
{
    const unsigned sm = toolchain_virtual_arch(&b->tools, arch).sm;

    if (sm < OLDEST_SM_OF_CUDA_13)
        error_set(b->err, ERROR_INVALID,
                  "%s; the program's PTX is for compute_%u, which CUDA 13 lacks, so give the program's own "
                  "compiler with --nvcc, or `-- -arch=compute_75`",
                  arena_strdup(b->arena, b->err->text), sm);
}

static bool compile(struct job *j, const char *source, struct way way, const text_list *kernels, struct span *cubin)
{
    struct build *b = j->b;
    text_list entries = {0};
    struct span ptx, parts[2];

    b->tools.module_arch = j->module->virtual_arch;
    if (!toolchain_to_ptx(&b->tools, source, j->arch, way.relocatable, &ptx, b->err)) {
        explain_old_arch(b, j->arch);
        return false;
    }
    if (b->stand_in)
        ptx = ptx_rename(b->arena, ptx, b->stand_in, b->functions.items[0]);

    /* By key, since a static name depends on -rdc. */
    struct table keys = {0};
    struct span name;
    bool kernel;
    for (size_t i = 0; way.stripped && i < kernels->count; i++)
        table_add(b->arena, &keys, span_of_text(name_key(b->arena, kernels->items[i])));
    for (struct span rest = ptx; keys.entries && ptx_next_function(&rest, &name, &kernel);)
        if (kernel && table_get(&keys, span_of_text(name_key(b->arena, arena_text(b->arena, name)))))
            LIST_PUSH(b->arena, entries, arena_text(b->arena, name));
    if (way.padded && entries.count)
        LIST_PUSH(b->arena, entries, PADDING_KERNEL);
    j->assembly =
        (struct assembly){way.padded ? ptx_pad(b->arena, ptx, j->module->unit.cubin) : ptx, way.relocatable, entries};
    b->tools.module_options = j->module->options;
    if (!toolchain_assemble(&b->tools, j->assembly.ptx, j->arch, way.relocatable, &entries, cubin, b->err))
        return failed_in(b->err, "%s", source);
    if (!way.linked)
        return build_match_mercury(b->arena, j->module, cubin, b->err);
    parts[0] = *cubin;
    return move_constants(b->arena, j->module->unit.cubin, &parts[0], b->err) &&
           toolchain_assemble(&b->tools, ptx_caller_of(b->arena, ptx, &j->changed), j->arch, true, &(text_list){0},
                              &parts[1], b->err) &&
           toolchain_link(&b->tools, &(span_list){parts, 2, 2}, j->arch, cubin, b->err);
}

static struct cubin *compile_plainly(struct job *j, const char *source)
{
    struct build *b = j->b;
    struct span bytes;
    struct cubin *cubin = compile(j, source, (struct way){j->relocatable, .stripped = b->picked && !j->relocatable},
                                  &b->functions, &bytes)
                              ? cubin_read(b->arena, bytes, b->err)
                              : NULL;

    if (cubin)
        cubin_index_names(cubin);
    return cubin;
}

static bool is_wanted(const struct job *j, const struct function *function)
{
    return table_get(&j->wanted, span_of_text(name_key(j->b->arena, function->name)));
}

/* How many of the wanted functions are as in the module, out of `*total` that it has. */
static size_t count_reproduced(const struct job *j, const struct cubin *module, const struct cubin *compiled,
                               size_t *total)
{
    struct pairing pairing = pairing_begin(j->b->arena, module, compiled);
    size_t same = 0;

    *total = 0;
    for (uint32_t id = 1; id < compiled->functions.count; id++)
        if (is_wanted(j, function_at(compiled, id)) && pairing_namesake(&pairing, id)) {
            ++*total;
            same += pairing_compare(&pairing, id)->likeness != LIKENESS_CHANGED;
        }
    return same;
}

static bool same_wanted_code(const struct job *j, const struct cubin *a, const struct cubin *other)
{
    size_t total;

    return count_reproduced(j, a, other, &total) == total;
}

/* Several modules can have the same names. `reference` is the original if there is one, or else the edit. */
static bool choose_module(struct job *j, const struct target_module *modules, size_t count,
                          const struct cubin *reference)
{
    struct build *b = j->b;
    text_list rivals = {0};
    size_t best = 0, total;

    for (size_t i = 0; i < count; i++) {
        const struct target_module *module = &modules[i];
        const size_t reproduced = count_reproduced(j, module->unit.cubin, reference, &total);

        if (i == 0 || reproduced > best) {
            j->module = module;
            best = reproduced;
            rivals.count = 0;
        }
        if (reproduced == best &&
            (j->module == module || !same_wanted_code(j, j->module->unit.cubin, module->unit.cubin)))
            LIST_PUSH(b->arena, rivals, located_name(b->arena, module->unit.located));
    }
    return rivals.count == 1 ||
           refuse(b->err,
                  "%zu %s modules have different code under these names (%s); build against one of them, "
                  "as `run --profile --dump` or `extract` gives it, or give --original",
                  rivals.count, arch_name(j->arch).text, text_join(b->arena, &rivals, 4));
}

static bool check_host_code(struct job *j)
{
    struct build *b = j->b;
    struct span before, after;
    const char *changed;

    if (b->same_captures || source_is_ptx(b->source))
        return true;
    if (!toolchain_host_object(&b->tools, b->original, j->arch, j->relocatable, &before, b->err) ||
        !toolchain_host_object(&b->tools, b->source, j->arch, j->relocatable, &after, b->err) ||
        !host_code_compare(b->arena, before, after, &changed, b->err))
        return false;
    b->same_captures = !changed;
    return !changed ||
           refuse(b->err,
                  "%s: the edit changes the host's code, in " NAME_FORMAT ", and only a rebuild can apply that; keep "
                  "launches, parameter structs, and the captures and order of lambdas as they were",
                  b->source, demangle(b->arena, changed));
}

/* With `all`, whether they differ or not. */
static void list_changes(struct job *j, const struct cubin *before, const struct cubin *edited, bool all)
{
    struct arena *arena = j->b->arena;
    struct pairing against_before = pairing_begin(arena, before, edited),
                   against_module = pairing_begin(arena, j->module->unit.cubin, edited);

    for (uint32_t id = 1; id < edited->functions.count; id++) {
        const struct function *function = function_at(edited, id);

        if (!is_wanted(j, function) || !pairing_namesake(&against_module, id) ||
            (!all && pairing_compare(&against_before, id)->likeness != LIKENESS_CHANGED))
            continue;
        LIST_PUSH(arena, j->changed, function->name);
        if (function->kernel)
            LIST_PUSH(arena, j->changed_kernels, function->name);
    }
}

static bool compile_both(struct job *j, const struct cubin **edited, const struct cubin **original)
{
    const struct build *b = j->b;

    j->relocatable =
        !b->has_kernels || (j->module->options ? j->module->linked_by_driver
                                               : !text_equal(cubin_kind_name(j->module->unit.cubin), "whole-program"));
    *original = NULL;
    return (*edited = compile_plainly(j, b->source)) && (!b->original || (*original = compile_plainly(j, b->original)));
}

static bool find_changes(struct job *j, const struct target_module *modules, size_t count)
{
    struct build *b = j->b;
    const struct cubin *edited, *original;
    size_t total;

    if (!compile_both(j, &edited, &original) || !choose_module(j, modules, count, original ? original : edited))
        return false;
    /* So far they were compiled as the first module was. */
    if (j->module != modules && (j->module->options || modules->options) && !compile_both(j, &edited, &original))
        return false;

    const struct pairing pairing = pairing_begin(b->arena, j->module->unit.cubin, edited);
    if (!splice_check_modules(j->module->unit.cubin, edited, b->err) || !pairing_check_variables(&pairing, b->err))
        return failed_in(b->err, "%s", b->source);
    if (original) {
        const size_t reproduced = count_reproduced(j, j->module->unit.cubin, original, &total);

        print_message("%s: your flags reproduce %zu of %zu kernels%s", arch_name(j->arch).text, reproduced, total,
                      reproduced < total ? "; the program was built with other flags or another toolkit, or linking "
                                           "changed them; A/B would measure that too"
                                         : "");
        if (!check_host_code(j))
            return false;
    }
    list_changes(j, original ? original : j->module->unit.cubin, edited, false);
    if (!original && !j->changed.count) {
        print_message("%s: nothing differs from the target, so the file serves only as an A/A control under --ab",
                      arch_name(j->arch).text);
        list_changes(j, edited, edited, true);
    } else if (!original && !b->picked && j->changed_kernels.count > 1) {
        print_message("%s: %zu kernels differ, which often means other flags than the program's; --original or -f "
                      "takes only your edit",
                      arch_name(j->arch).text, j->changed_kernels.count);
    }
    return true;
}

/* Gives a copy of the cubin with its template, pinned to that module's code. */
static struct cubin *pinned_to(const struct job *j, const struct cubin *module, struct span bytes)
{
    struct build *b = j->b;
    struct template template = template_of_call(b->call, &j->changed);
    struct cubin *cubin = cubin_read(b->arena, bytes, b->err);

    template.promised[PROMISE_SAME_CAPTURES] |= b->same_captures;
    for (size_t i = 0; i < j->changed.count; i++)
        for (const struct namesake *n = cubin_namesakes(b->arena, module, j->changed.items[i]); n; n = n->next)
            if (symbol_function(module, n->symbol))
                template_pin_function(b->arena, &template, module, symbol_function(module, n->symbol));
    return cubin && template_add_note(cubin, &template, b->err) ? cubin : NULL;
}

/* The file is tried as the shim will see it: with its note, and nothing else. */
static bool try_way(struct job *j, struct way way, struct span *bytes)
{
    struct build *b = j->b;
    struct cubin *cubin;
    struct span tried;
    struct plan plan;

    if (!compile(j, b->source, way, &j->changed_kernels, bytes) ||
        !(cubin = pinned_to(j, j->module->unit.cubin, *bytes)) || !cubin_write(b->arena, cubin, &tried, b->err))
        return false;

    const struct replacement replacement = replacement_from_bytes(b->arena, b->source, tried);
    if (!trial_splice(b->arena, j->module->unit.contents, &replacement, NULL, false, &plan, b->err))
        return false;
    j->recompiling_may_help = plan.refused && plan.outcomes.items[0].recompiling_may_help;
    if (!plan.outcomes.count || plan.refused)
        return refuse(b->err, "%s",
                      plan.refused ? outcome_text(b->arena, &plan.outcomes.items[0])
                                   : "the trial splice found no function");
    for (size_t i = 0; plan.image.data && i < plan.outcomes.count; i++)
        print_line("%s%s", outcome_text(b->arena, &plan.outcomes.items[i]),
                   j->module->options ? "; the driver will compile it again from its PTX" : "");
    return (cubin = pinned_to(j, j->module->running, *bytes)) &&
           (way.linked || build_store_ptx(b, j->module, &j->assembly, cubin)) &&
           cubin_write(b->arena, cubin, bytes, b->err);
}

static bool try_ways(struct job *j, struct span *bytes)
{
    static const struct way ways[] = {{.relocatable = true},
                                      {.relocatable = true, .linked = true},
                                      {.stripped = true},
                                      {.padded = true, .stripped = true},
                                      {.padded = true}};
    struct build *b = j->b;
    struct error reason = {0};
    bool only_needs_another_way = false;

    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        const bool finished = !ways[i].relocatable || ways[i].linked;

        if ((ways[i].relocatable && !j->relocatable) || (finished && cubin_is_relocatable(j->module->unit.cubin)) ||
            (!ways[i].relocatable && !j->changed_kernels.count) || (ways[i].linked && j->module->options))
            continue;
        j->recompiling_may_help = false;
        if (try_way(j, ways[i], bytes))
            return true;
        if (!reason.code || (b->err->code == ERROR_REFUSED && only_needs_another_way)) {
            reason = *b->err;
            only_needs_another_way = j->recompiling_may_help;
        }
    }
    *b->err = reason;
    if (reason.code == ERROR_REFUSED)
        b->tools.output = NULL;
    return false;
}

bool build_for_site(struct build *b, const struct site *site, struct span *replacement)
{
    struct target_module *modules = ARENA_NEW(b->arena, struct target_module, site->modules.count);
    struct job j = {b, site->arch, .module = modules};

    for (size_t i = 0; i < site->modules.count; i++)
        modules[i] = build_open_module(b, &site->modules.items[i]);
    for (size_t i = 0; i < b->functions.count; i++)
        table_add(b->arena, &j.wanted, span_of_text(name_key(b->arena, b->functions.items[i])));
    *replacement = span_of(NULL, 0);
    return find_changes(&j, modules, site->modules.count) &&
           check_triton_metadata(b->arena, j.module->unit.located->path, b->source, b->err) &&
           (!j.changed.count || try_ways(&j, replacement));
}
