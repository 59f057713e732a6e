#include "base/command.h"
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "code/dumped_ptx.h"
#include "code/input.h"
#include "code/triton.h"
#include "cubin/names.h"
#include "jit/compiler.h"
#include "rules/namesakes.h"

enum { FLAG_ARCH, FLAG_ALLOW_MISSES };

struct checking {
    struct arena *arena;
    const struct snapshot *snapshot;
    struct plan_host host;
    struct table first_bodies; /* "arch label" -> hash, or 0 once there have been two */
    struct table settled;      /* files that were spliced or refused */
    struct table refusals;     /* files */
    struct table near_misses;  /* file -> text */
    struct table seen;
    text_list functions; /* of the inputs, each once */
    bool refused;
};

static void saw_function(void *context, const char *name, const char *key)
{
    struct checking *c = context;

    (void)key;
    if (table_get(&c->seen, span_of_text(name)))
        return;
    name = arena_strdup(c->arena, name);
    *table_slot(c->arena, &c->seen, span_of_text(name)) = (void *)name;
    LIST_PUSH(c->arena, c->functions, name);
}

static const char *nearest_name(const struct checking *c, const struct replacement *replacement)
{
    const char *wanted = replacement->keys.count ? replacement->keys.items[0] : "";
    struct suggestion suggestion = {.word = arena_text(c->arena, name_base(wanted))};

    for (size_t i = 0; i < c->functions.count; i++)
        suggestion_offer(&suggestion, name_base(c->functions.items[i]), c->functions.items[i]);
    return suggestion_text(c->arena, &suggestion);
}

static bool other_body_seen(void *context, const char *label, struct arch arch, uint64_t body_hash)
{
    struct checking *c = context;
    void **first =
        table_slot(c->arena, &c->first_bodies, span_of_text(arena_printf(c->arena, "%u %s", arch_rank(arch), label)));

    if (!*first)
        *first = arena_copy(c->arena, span_of(&body_hash, sizeof body_hash));
    if (*(uint64_t *)*first != body_hash)
        *(uint64_t *)*first = 0;
    return *(uint64_t *)*first != body_hash;
}

static bool compile(void *context, struct arena *arena, const struct device_code *code, unsigned sm, struct span *cubin,
                    struct error *err)
{
    struct span ptx;

    (void)context;
    return entry_unpack(arena, code->entry, &ptx, err) &&
           jit_compile(arena, ptx, jit_arch(sm), entry_ptx_options(arena, code->entry), cubin, err);
}

/* By image: the cubins of a dump that none of the given devices would run. */
static const bool *find_idle(struct checking *c, const struct input *input)
{
    bool *idle = ARENA_NEW(c->arena, bool, input->images.count);

    for (size_t device = 0; !input->bytes.data && device < c->host.device_count; device++) {
        const unsigned sm = c->host.devices[device];
        const bool *outranked = input_find_outranked(c->arena, input, (struct arch){sm, '\0'});

        for (size_t i = 0; i < input->images.count; i++) {
            const struct image *image = &input->images.items[i].image;

            idle[i] = (!device || idle[i]) && image->kind == IMAGE_CUBIN &&
                      (outranked[i] || !image_entry_for_device(image, sm));
        }
    }
    return idle;
}

/* The shim sees none of Triton's files, so it would apply what this refuses. */
static void check_launch_shape(struct checking *c, const struct located_image *located, const struct outcome *outcome)
{
    const struct triton_pair pair = {located->path, located->image.bytes,
                                     .replacement = path_join(c->arena, c->snapshot->directory.path, outcome->file)};
    struct error err;

    if (outcome->kind != OUTCOME_SPLICED || triton_check(c->arena, &pair, &err))
        return;
    print_coloured(RED, "%s: %s", located_name(c->arena, located), err.text);
    c->refused = true;
}

static bool check_input(struct checking *c, const struct input *input, struct error *err)
{
    struct arena *scratch = arena_child(c->arena);
    const bool *idle = find_idle(c, input);

    for (size_t i = 0; i < input->images.count; i++) {
        const struct located_image *located = &input->images.items[i];
        struct ptx_origin dumped;
        struct plan plan;

        /* A dump keeps PTX beside the cubin that was compiled from it. */
        if (idle[i] || (!input->bytes.data && located->image.kind == IMAGE_PTX))
            continue;
        c->host.dumped = dumped_ptx_find(scratch, located->path, &dumped) ? &dumped : NULL;
        if (!plan_image(scratch, &located->image, &c->snapshot->rules, &c->host, &plan, err))
            return failed_in(err, "%s", located_name(scratch, located));
        for (size_t j = 0; j < plan.outcomes.count; j++) {
            const struct outcome *outcome = &plan.outcomes.items[j];
            const struct span file = span_of_text(arena_strdup(c->arena, outcome->file));

            if (outcome->kind == OUTCOME_MISSED) {
                *table_slot(c->arena, &c->near_misses, file) = (void *)outcome_text(c->arena, outcome);
                continue;
            }
            table_add(c->arena, &c->settled, file);
            if (outcome->kind == OUTCOME_REFUSED)
                table_add(c->arena, &c->refusals, file);
            print_coloured(outcome->kind == OUTCOME_SPLICED ? GREEN : RED, "%s: %s", located_name(scratch, located),
                           outcome_text(scratch, outcome));
            check_launch_shape(c, located, outcome);
        }
        if (plan.refused && c->host.dumped && !c->host.compile)
            print_message(
                "%s runs from PTX, and no driver is installed here to compile a replacement's; so the toolkit's code "
                "was tried, and the load may take what this refuses",
                located->path);
        c->host.dumped = NULL;
        c->refused |= plan.refused;
        arena_release(scratch);
        show_progress("checking", i + 1, input->images.count);
    }
    return true;
}

/* In whichever module: one that shares no name with the file is never compared with it. */
static bool report_changed_signature(struct checking *c, const struct rule *rule)
{
    struct arena *scratch = arena_child(c->arena);
    struct outcome miss = {.kind = OUTCOME_MISSED, .file = rule->replacement->name};
    const bool found = !table_get(&c->refusals, span_of_text(miss.file)) &&
                       (miss.reason = rule_changed_signature(scratch, rule, &c->functions, &miss.function));

    if (found)
        print_coloured(YELLOW, "%s", outcome_text(scratch, &miss));
    arena_release(scratch);
    return found;
}

static size_t report_misses(struct checking *c)
{
    const struct snapshot *snapshot = c->snapshot;
    size_t misses = 0;

    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const char *file = snapshot->rules.list.items[i].replacement->name;
        const char *near = table_get(&c->near_misses, span_of_text(file));
        const bool unsettled = table_add(c->arena, &c->settled, span_of_text(file));

        if (report_changed_signature(c, &snapshot->rules.list.items[i])) {
            misses++;
            continue;
        }
        if (!unsettled)
            continue;
        print_coloured(YELLOW, "%s",
                       near ? near
                            : arena_printf(c->arena, "%s: not applied: it matches no function in these files%s", file,
                                           nearest_name(c, snapshot->rules.list.items[i].replacement)));
        misses++;
    }
    for (size_t i = 0; i < snapshot->config->templates.count; i++) {
        const char *file = snapshot->config->templates.items[i].replacement;

        if (!table_add(c->arena, &c->settled, span_of_text(file)))
            continue;
        print_coloured(YELLOW, "%s: not applied: a template names it, but the directory has no such file", file);
        misses++;
    }
    return misses;
}

static bool read_devices(const struct invocation *call, struct plan_host *host)
{
    const text_list *given = &call->values[FLAG_ARCH];
    unsigned *devices = ARENA_NEW(call->arena, unsigned, given->count);
    struct arch arch;

    for (size_t i = 0; i < given->count; i++) {
        if (!arch_parse(given->items[i], &arch))
            return invalid(call->err, "--arch " NAME_FORMAT " is not like sm_120", given->items[i]);
        devices[i] = arch.sm;
    }
    host->devices = devices;
    host->device_count = given->count;
    return true;
}

static bool check(const struct invocation *call, int *status)
{
    struct checking c = {.arena = call->arena,
                         .host = {.context = &c, .other_body_seen = other_body_seen, .saw_function = saw_function}};
    struct error no_driver;
    struct input input;

    c.host.compile = jit_open(&no_driver) ? compile : NULL;
    if (!read_devices(call, &c.host) || !(c.snapshot = command_snapshot(call)))
        return false;
    if (c.snapshot->config->problem)
        return invalid(call->err, "%s", c.snapshot->config->problem);
    if (!c.snapshot->directory.path)
        return invalid(call->err, "no directory of replacements is configured; give --dir or --config");
    if (!c.snapshot->directory.exists)
        return invalid(call->err, "%s: no such directory", c.snapshot->directory.path);
    for (size_t i = 0; i < c.snapshot->warnings.count; i++)
        print_coloured(RED, "%s", c.snapshot->warnings.items[i]);
    for (size_t i = 0; i < call->operands.count; i++)
        if (!input_open_running_code(call->arena, call->operands.items[i], &input, call->err) ||
            !check_input(&c, &input, call->err))
            return false;
    if ((report_misses(&c) && !flag_value(call, FLAG_ALLOW_MISSES)) || c.refused || c.snapshot->warnings.count)
        *status = EXIT_REFUSED;
    return true;
}

const struct command check_command = {
    .name = "check",
    .usage = "FILE... [--dir DIR] [--config FILE] [--arch SM]...",
    .summary = "Say what the configuration would do to these files, without a GPU",
    .details = "It uses the same code as the load hook. The exit status is 0 only if every replacement applies.\n\n"
               "Examples:\n"
               "  cubinshim check ./app --dir patches\n"
               "  cubinshim check dump libcublas.so --config cubinshim.yaml --arch sm_121\n",
    .flags = {{"arch", 0, "SM", "as on a machine with this device"},
              {"allow-misses", 0, NULL, "do not fail for a file that matches nothing"}},
    .settings = 1u << OPTION_CONFIG | 1u << OPTION_DIR,
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = check,
};
