#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"
#include "code/absence.h"
#include "code/input.h"
#include "code/trial.h"
#include "code/triton.h"
#include "cubin/names.h"

enum { FLAG_FUNCTION, FLAG_OUTPUT, FLAG_ARCH };

#define KERNELS_LISTED 6

/* The replacement's functions that -f picks. A code hash among the patterns is that of the target's function. */
static bool pick_functions(const struct invocation *call, const struct input *target, struct arch device,
                           const struct replacement *replacement, text_list *names)
{
    struct table seen = {0};
    text_list patterns;

    if (!input_names_for_hashes(call->arena, target, device, &call->values[FLAG_FUNCTION], &patterns, call->err))
        return false;

    struct filter filter = filter_new(call->arena, &patterns);
    for (size_t i = 0; filter.patterns.count && i < replacement->donors.count; i++) {
        const struct cubin *cubin = replacement->donors.items[i].cubin;

        for (uint32_t id = 1; cubin && id < cubin->functions.count; id++) {
            const char *name = function_at(cubin, id)->name;

            if (filter_selects(&filter, name) && table_add(call->arena, &seen, span_of_text(name)))
                LIST_PUSH(call->arena, *names, name);
        }
    }
    return filter_check_all_matched(&filter, replacement->name, call->err);
}

static bool count_unit(struct arena *scratch, const struct unit *unit, void *count, struct error *err)
{
    (void)scratch, (void)unit, (void)err;
    ++*(size_t *)count;
    return true;
}

/* Only a driver makes cubins of PTX, and this command has none. */
static bool check_compiled(const struct invocation *call, const struct input *target, struct arch device,
                           const struct replacement *replacement)
{
    size_t cubins = 0;
    const struct walk walk = {device, .visit = count_unit, .context = &cubins};

    if (!replacement->donors.items[0].cubin)
        return refuse(call->err,
                      "%s holds only PTX, which serves where the program runs PTX too, and is compiled at that load; "
                      "use it with `cubinshim run`, or compile it with `nvcc -cubin -arch=sm_NN`",
                      replacement->name);
    return input_walk(call->arena, target, &walk, call->err) &&
           (cubins || absence_explain_nothing(call->arena, target, &walk, call->err));
}

static bool collect_kernel_names(struct arena *scratch, const struct unit *unit, void *kernels, struct error *err)
{
    (void)err;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++)
        if (function_at(unit->cubin, id)->kernel)
            LIST_PUSH(scratch->parent, *(text_list *)kernels,
                      arena_strdup(scratch->parent, function_at(unit->cubin, id)->name));
    return true;
}

/* Sets the error that says why nothing was spliced, and so is always false. */
static bool explain_no_namesake(const struct invocation *call, const struct input *target,
                                const struct replacement *replacement, const text_list *names)
{
    const char *wanted = names->count ? names->items[0] : replacement->keys.items[0];
    struct filter filter = filter_new(call->arena, &(text_list){&wanted, 1, 1});
    text_list kernels = {0};

    if (!input_walk(call->arena, target, &(struct walk){.visit = collect_kernel_names, .context = &kernels}, call->err))
        return false;
    for (size_t i = 0; i < kernels.count; i++)
        filter_selects(&filter, kernels.items[i]);
    if (replacement_lacks_kernels(replacement))
        return refuse(call->err,
                      "%s has no function " NAME_FORMAT "; a device function that was inlined has no name left, so "
                      "replace the kernels that use it, among: %s",
                      target->path, wanted, text_join(call->arena, &kernels, KERNELS_LISTED));
    return filter_check_all_matched(&filter, target->path, call->err) &&
           refuse(call->err, "%s: its template leaves out every function of %s", replacement->name, target->path);
}

static void warn_of_unreplaced(const struct invocation *call, const struct plan *plan, const text_list *names)
{
    struct table spliced = {0};

    for (size_t i = 0; i < plan->outcomes.count; i++)
        table_add(call->arena, &spliced, span_of_text(name_key(call->arena, plan->outcomes.items[i].function)));
    for (size_t i = 0; i < names->count; i++)
        if (!table_get(&spliced, span_of_text(name_key(call->arena, names->items[i]))))
            print_message(NAME_FORMAT " not replaced: the target has no such function, or the same one",
                          names->items[i]);
}

static bool open_target(const struct invocation *call, struct input *target)
{
    if (!input_open(call->arena, call->operands.items[0], false, target, call->err))
        return false;
    return (target->bytes.data && !target->images.items[0].number) ||
           invalid(call->err, "%s: not a cubin or a fatbin; use `cubinshim extract` first, or `cubinshim run`",
                   target->path);
}

static bool read_replacement(const struct invocation *call, const char *path, struct replacement *replacement)
{
    struct span bytes;

    if (!file_read(call->arena, path, LIMIT_IMAGE_BYTES, &bytes, NULL, call->err))
        return false;
    *replacement = replacement_from_bytes(call->arena, path, bytes);
    return !replacement->problem || invalid(call->err, "%s: %s", path, replacement->problem);
}

static bool splice(const struct invocation *call, int *status)
{
    struct arena *arena = call->arena;
    const char *output = flag_required(call, FLAG_OUTPUT), *path = call->operands.items[1];
    text_list names = {0};
    struct replacement replacement;
    struct input target;
    struct arch device;
    struct plan plan;

    /* The output may be the target, which is then patched in place. */
    if (!output || !check_inputs_spared("-o", output, &path, 1, call->err) || !flag_arch(call, FLAG_ARCH, &device) ||
        !open_target(call, &target) || !read_replacement(call, path, &replacement) ||
        !check_compiled(call, &target, device, &replacement) ||
        !pick_functions(call, &target, device, &replacement, &names) ||
        !triton_check(arena, &(struct triton_pair){target.path, target.bytes, .replacement = path}, call->err))
        return false;

    const struct template template = template_of_call(call, &names);
    const struct plan_host host = {&device.sm, device.sm != 0, .pinned = true};
    if (!trial_splice(arena, target.bytes, &replacement, &template, &host, &plan, call->err))
        return failed_in(call->err, "%s", target.path);
    if (!plan.outcomes.count)
        return explain_no_namesake(call, &target, &replacement, &names);
    if (plan.image.data && !write_output(arena, output, plan.image, call->err))
        return false;
    for (size_t i = 0; i < plan.outcomes.count; i++)
        print_message("%s", outcome_text(arena, &plan.outcomes.items[i]));
    if (plan.image.data)
        warn_of_unreplaced(call, &plan, &names);
    *status = plan.image.data ? EXIT_DONE : EXIT_REFUSED;
    return true;
}

const struct command splice_command = {
    .name = "splice",
    .usage = "TARGET REPLACEMENT [-f NAME]... [--arch SM] -o OUT",
    .summary = "Replace functions in a cubin or a fatbin, as the shim would",
    .details = "Without -f, every function that differs from its namesake is replaced.\n\n"
               "Examples:\n"
               "  cubinshim splice app.cubin fast.cubin -o out.cubin\n"
               "  cubinshim splice linked.cubin helper.cubin -f 'helper(float)' --separate -o out.cubin\n",
    .flags = {{"function", 'f', "NAME", "only this function: mangled, demangled, a glob, a handle or a code hash"},
              {"output", 'o', "OUT", "the file to write, which may be TARGET"},
              {"arch", 0, "SM", "as on a machine with this device"}},
    .takes_promises = true,
    .fewest_operands = 2,
    .most_operands = 2,
    .run = splice,
};
