/* Tries ways to compile the changed functions until one splices, and pins the result. */
#include "base/output.h"
#include "build/build.h"
#include "build/ptx_edit.h"
#include "build/ptx_pad.h"
#include "code/trial.h"
#include "cubin/call_graph.h"
#include "cubin/notes.h"
#include "cubin/write.h"

/* One way to compile the edit. */
struct way {
    bool relocatable;    /* as under -rdc */
    bool linked;         /* by nvlink, with a kernel that calls the changed functions */
    bool padded;         /* by ptx_pad(), so that its offsets are the target's */
    bool stripped;       /* of the kernels that did not change */
    bool keeps_unedited; /* unedited callees stay the target's, though linking gave them other offsets */
    bool for_debugging;  /* `ptxas -g` sorts constants, so that only a link can place them */
};

struct attempt {
    struct span cubin;
    struct assembly assembly; /* no PTX unless the driver could compile the same from it */
    struct link_hints hints;
    struct plan plan;
    bool another_may_help;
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
    const uint64_t taken = section_size(target, target->module[SASS][ROLE_CONSTANTS]);
    uint64_t end = taken;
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
        const uint64_t free_place =
            max64(end, new_constant_offset(span_of_text(symbol->name), taken, section_size(before, bank)));
        const uint64_t offset = shared ? symbol_at(target, namesake)->entry[SASS].value
                                       : align_up(free_place, section_at(before, bank)->alignment);
        end = max64(end, offset + contents.size);
        buffer_put(arena, &bytes, offset, contents);
        FOR_EACH_SIDE (side)
            symbol_at(after, id)->entry[side].value = offset;
    }
    section_at(after, bank)->bytes = bytes;
    return cubin_write(arena, after, image, err);
}

static bool find_link_hints(const struct job *j, struct way way, struct attempt *attempt)
{
    struct cubin *cubin = cubin_read(j->b->arena, attempt->cubin, j->b->err);

    if (!cubin)
        return false;
    cubin_index_names(cubin);
    attempt->hints.fields = build_find_capsule_fields(j, cubin, attempt->assembly.ptx);
    attempt->hints.places = build_find_shared_places(j, cubin);
    if (way.keeps_unedited)
        attempt->hints.unedited = build_find_unedited(j, cubin);
    return true;
}

static bool compile(const struct job *j, struct way way, struct attempt *attempt)
{
    struct build *b = j->b;
    const struct cubin *target = j->module.unit.cubin;
    const struct span ptx = j->sides[EDITED]->ptx;
    struct compilation how = j->module.how;
    struct span parts[2];

    how.relocatable = way.relocatable;
    struct assembly assembly = build_assembly(b, ptx, how, way.stripped ? &j->changed_kernels : NULL);
    if (way.padded)
        assembly.ptx = ptx_pad(b->arena, assembly.ptx, target);
    if (way.padded && assembly.entries.count)
        LIST_PUSH(b->arena, assembly.entries, PADDING_KERNEL);
    if (!toolchain_assemble(&b->tools, &assembly, &attempt->cubin, b->err))
        return failed_in(b->err, "%s", b->source);
    if (!way.linked) {
        attempt->assembly = assembly;
        return build_match_mercury(b->arena, &j->module, &attempt->cubin, b->err) &&
               (!way.relocatable || cubin_is_relocatable(target) || find_link_hints(j, way, attempt));
    }
    parts[0] = attempt->cubin;
    how.debug = false;
    return move_constants(b->arena, target, &parts[0], b->err) &&
           toolchain_assemble(&b->tools,
                              &(struct assembly){.ptx = ptx_caller_of(b->arena, assembly.ptx, &j->changed), .how = how},
                              &parts[1], b->err) &&
           toolchain_link(&b->tools, &(span_list){parts, 2, 2}, how.arch, &attempt->cubin, b->err);
}

/* Gives a copy of the cubin with its template, pinned to that module's code. */
static struct cubin *pinned_to(const struct job *j, const struct cubin *module, const struct attempt *attempt)
{
    struct build *b = j->b;
    struct template template = template_of_call(b->call, &j->changed);
    struct cubin *cubin = cubin_read(b->arena, attempt->cubin, b->err);

    template.shape = j->shape;
    template.promised[PROMISE_SEPARATE] |= j->separate;
    template.promised[PROMISE_SAME_CAPTURES] |= b->same_captures;
    template.pin.module = j->pins_module ? cubin_kernels_hash(b->arena, module) : 0;
    for (size_t i = 0; i < j->changed.count; i++)
        for (const struct namesake *n = cubin_namesakes(b->arena, module, j->changed.items[i]); n; n = n->next)
            if (symbol_function(module, n->symbol))
                template_pin_function(b->arena, &template, module, symbol_function(module, n->symbol));
    return cubin && template_add_note(cubin, &template, b->err) && link_hints_write(cubin, &attempt->hints, b->err)
               ? cubin
               : NULL;
}

static bool check_result(const struct job *j, struct span image)
{
    struct cubin *result = cubin_read(j->b->arena, image, j->b->err);

    if (result)
        cubin_index_names(result);
    return result && build_check_variables(j, result);
}

/* The file is tried as the shim will see it: with its note, and nothing else. */
static bool try_splice(const struct job *j, struct attempt *attempt)
{
    struct build *b = j->b;
    struct cubin *cubin = pinned_to(j, j->module.unit.cubin, attempt);
    const struct plan *plan = &attempt->plan;
    struct span tried;

    if (!cubin || !cubin_write(b->arena, cubin, &tried, b->err))
        return false;

    const struct replacement replacement = replacement_from_bytes(b->arena, b->source, tried);
    if (!trial_splice(b->arena, j->module.unit.contents, &replacement, NULL,
                      &(struct plan_host){.can_pad = true, .only_judges = true}, &attempt->plan, b->err))
        return false;
    if (!plan->outcomes.count)
        return refuse(b->err, "the trial splice found no function");
    attempt->another_may_help =
        plan->refused ? plan->outcomes.items[0].recompiling_may_help : plan->outcomes.items[0].padding_would_help;
    return plan->refused ? refuse(b->err, "%s", outcome_text(b->arena, &plan->outcomes.items[0]))
                         : check_result(j, plan->image.data ? plan->image : j->module.unit.contents);
}

static bool accept_attempt(const struct job *j, const struct attempt *attempt, struct span *bytes)
{
    struct build *b = j->b;
    struct cubin *cubin = pinned_to(j, j->module.running.cubin, attempt);

    b->tools.output = NULL;
    for (size_t i = 0; attempt->plan.image.data && i < attempt->plan.outcomes.count; i++)
        print_line("%s%s", outcome_text(b->arena, &attempt->plan.outcomes.items[i]),
                   j->module.from_ptx && attempt->assembly.ptx.data ? "; the driver will compile it again from its PTX"
                                                                    : "");
    return cubin && (!attempt->assembly.ptx.data || build_store_ptx(b, &j->module, &attempt->assembly, cubin)) &&
           cubin_write(b->arena, cubin, bytes, b->err);
}

static bool try_finished(const struct job *j, struct span *bytes)
{
    struct build *b = j->b;
    struct cubin *cubin =
        cubin_clone(b->arena, replacement_donor_for(&b->files[EDITED], j->module.unit.arch)->cubin, 0);
    const uint32_t old_notes = cubin_find_section(cubin, OWN_NOTES_SECTION);
    struct attempt attempt = {0};

    /* They were for another target. */
    if (old_notes)
        cubin_remove_section(cubin, old_notes);
    if (cubin_write(b->arena, cubin, &attempt.cubin, b->err) &&
        build_match_mercury(b->arena, &j->module, &attempt.cubin, b->err) && try_splice(j, &attempt))
        return accept_attempt(j, &attempt, bytes);
    if (attempt.another_may_help && attempt.plan.refused)
        error_prefix(b->err, "a finished cubin cannot be laid out anew, as its source or PTX could");
    return false;
}

/* Compiled as a whole program, a device function is a part of each kernel, and the target's own stays as it is. */
static bool kernels_carry_whole_edit(const struct job *j)
{
    struct arena *arena = j->b->arena;
    const struct cubin *target = j->module.unit.cubin;
    struct call_graph calls = call_graph_build(arena, target);
    struct table replaced = {0};

    for (size_t i = 0; i < j->changed_kernels.count; i++)
        table_add(arena, &replaced, span_of_text(name_key(arena, j->changed_kernels.items[i])));
    for (size_t i = 0; i < j->changed.count; i++)
        for (const struct namesake *n = cubin_namesakes(arena, target, j->changed.items[i]); n; n = n->next) {
            const uint32_t id = symbol_function(target, n->symbol);
            const text_list kernels = id ? call_graph_calling_kernels(&calls, id) : (text_list){0};

            for (size_t k = 0; k < kernels.count; k++)
                if (!table_get(&replaced, span_of_text(name_key(arena, kernels.items[k]))))
                    return false;
        }
    return true;
}

static bool is_possible(const struct job *j, struct way way)
{
    if ((!way.relocatable || way.linked) && cubin_is_relocatable(j->module.unit.cubin))
        return false;
    if (way.keeps_unedited && (!j->original || cubin_is_relocatable(j->module.unit.cubin)))
        return false;
    if (way.relocatable)
        return (way.for_debugging ? j->module.how.debug && !j->module.how.relocatable : j->module.how.relocatable) &&
               !(way.linked && j->module.from_ptx);
    /* ptxas would make an `extern` a variable of its own. */
    return j->changed_kernels.count &&
           (!j->module.how.relocatable || (!j->outlines[EDITED].has_extern_variables && kernels_carry_whole_edit(j)));
}

bool build_fitting_cubin(const struct job *j, struct span *replacement)
{
    /* The first that a target allows is the way in which its own code was compiled. */
    static const struct way ways[] = {{.relocatable = true},
                                      {.relocatable = true, .keeps_unedited = true},
                                      {.relocatable = true, .linked = true},
                                      {.stripped = true},
                                      {.padded = true, .stripped = true},
                                      {.padded = true},
                                      {.relocatable = true, .for_debugging = true},
                                      {.relocatable = true, .linked = true, .for_debugging = true}};
    struct build *b = j->b;
    const char *output = NULL;
    struct error reason = {0};
    struct attempt passable = {0}; /* it fits, but might not beside another file */
    bool only_needs_another_way = false;

    if (b->finished)
        return try_finished(j, replacement);
    for (size_t i = 0; i < COUNT_OF(ways); i++) {
        struct attempt attempt = {0};

        if (!is_possible(j, ways[i]))
            continue;
        if (compile(j, ways[i], &attempt) && try_splice(j, &attempt)) {
            if (!attempt.another_may_help || ways[i].padded || ways[i].relocatable)
                return accept_attempt(j, &attempt, replacement);
            passable = attempt;
        } else if (!reason.code || (b->err->code == ERROR_REFUSED && only_needs_another_way &&
                                    (ways[i].relocatable || !j->module.how.relocatable))) {
            /* The first refusal is the one to tell, unless it only asked for another way, which has now been tried. */
            reason = *b->err;
            output = b->tools.output;
            only_needs_another_way = attempt.another_may_help;
        }
    }
    if (passable.cubin.data)
        return accept_attempt(j, &passable, replacement);
    if (!reason.code)
        return refuse(b->err,
                      "%s: " NAME_FORMAT
                      " is compiled into its callers, and none of them is to be replaced; pick those with -f",
                      b->source, demangle(b->arena, j->changed.items[0]));
    *b->err = reason;
    b->tools.output = output;
    return false;
}
