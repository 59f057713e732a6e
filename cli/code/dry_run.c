#include "code/dry_run.h"

#include "base/file.h"
#include "base/output.h"
#include "code/dumped_ptx.h"
#include "code/triton.h"
#include "cubin/names.h"
#include "jit/compiler.h"
#include "rules/namesakes.h"

static void saw_function(void *context, const char *name, const char *key)
{
    struct dry_run *run = context;

    (void)key;
    if (table_get(&run->seen, span_of_text(name)))
        return;
    name = arena_strdup(run->arena, name);
    *table_slot(run->arena, &run->seen, span_of_text(name)) = (void *)name;
    LIST_PUSH(run->arena, run->functions, name);
}

static const char *nearest_name(const struct dry_run *run, const struct replacement *replacement)
{
    const char *wanted = replacement->keys.count ? replacement->keys.items[0] : "";
    struct suggestion suggestion = {.word = arena_text(run->arena, name_base(wanted))};

    for (size_t i = 0; i < run->functions.count; i++)
        suggestion_offer(&suggestion, name_base(run->functions.items[i]), run->functions.items[i]);
    return suggestion_text(run->arena, &suggestion);
}

static bool other_body_seen(void *context, const char *label, struct arch arch, uint64_t body_hash)
{
    struct dry_run *run = context;
    void **first = table_slot(run->arena, &run->first_bodies,
                              span_of_text(arena_printf(run->arena, "%u %s", arch_rank(arch), label)));

    if (!*first)
        *first = arena_copy(run->arena, span_of(&body_hash, sizeof body_hash));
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

plan_compiler *dry_run_compiler(void)
{
    struct error no_driver;

    return jit_open(&no_driver) ? compile : NULL;
}

void dry_run_begin(struct dry_run *run, struct arena *arena, const struct snapshot *snapshot, const id_list *devices)
{
    *run = (struct dry_run){arena, snapshot,
                            .host = {devices->items, devices->count,
                                     .apart = snapshot->config->settings.of[OPTION_AB].number, .only_judges = true,
                                     .context = run, .compile = dry_run_compiler(), .other_body_seen = other_body_seen,
                                     .saw_function = saw_function}};
}

/* By image: the cubins of a dump that none of the given devices would run. */
static const bool *find_idle(struct dry_run *run, const struct input *input)
{
    bool *idle = ARENA_NEW(run->arena, bool, input->images.count);

    for (size_t device = 0; !input->bytes.data && device < run->host.device_count; device++) {
        const unsigned sm = run->host.devices[device];
        const bool *outranked = input_find_outranked(run->arena, input, (struct arch){sm, '\0'});

        for (size_t i = 0; i < input->images.count; i++) {
            const struct image *image = &input->images.items[i].image;

            idle[i] = (!device || idle[i]) && image->kind == IMAGE_CUBIN &&
                      (outranked[i] || !image_entry_for_device(image, sm));
        }
    }
    return idle;
}

/* The shim sees none of Triton's files, so it would apply what this refuses. */
static void check_launch_shape(struct dry_run *run, const struct located_image *located, const struct outcome *outcome)
{
    const struct triton_pair pair = {located->path, located->image.bytes,
                                     .replacement = path_join(run->arena, run->snapshot->directory.path, outcome->file),
                                     .shape = &outcome->shape};
    struct error err;

    if (outcome->kind != OUTCOME_SPLICED || triton_check(run->arena, &pair, &err))
        return;
    print_coloured(RED, "%s: %s", located_name(run->arena, located), err.text);
    run->refused = true;
}

bool dry_run_input(struct dry_run *run, const struct input *input, struct error *err)
{
    struct arena *scratch = arena_child(run->arena);
    const bool *idle = find_idle(run, input);

    for (size_t i = 0; i < input->images.count; i++) {
        const struct located_image *located = &input->images.items[i];
        struct ptx_origin dumped;
        struct plan plan;

        /* A dump keeps PTX beside the cubin that was compiled from it. */
        if (idle[i] || (!input->bytes.data && located->image.kind == IMAGE_PTX))
            continue;
        run->host.dumped = dumped_ptx_find(scratch, located->path, &dumped) ? &dumped : NULL;
        if (!plan_image(scratch, &located->image, &run->snapshot->rules, &run->host, &plan, err))
            return failed_in(err, "%s", located_name(scratch, located));
        for (size_t j = 0; j < plan.outcomes.count; j++) {
            const struct outcome *outcome = &plan.outcomes.items[j];
            const struct span file = span_of_text(arena_strdup(run->arena, outcome->file));

            if (outcome->kind == OUTCOME_MISSED) {
                *table_slot(run->arena, &run->near_misses, file) = (void *)outcome_text(run->arena, outcome);
                continue;
            }
            table_add(run->arena, &run->settled, file);
            if (outcome->kind == OUTCOME_REFUSED)
                table_add(run->arena, &run->refusals, file);
            print_coloured(outcome->kind == OUTCOME_SPLICED ? GREEN : RED, "%s: %s", located_name(scratch, located),
                           outcome_text(scratch, outcome));
            check_launch_shape(run, located, outcome);
        }
        if (plan.refused && run->host.dumped && !run->host.compile)
            print_message(
                "%s runs from PTX, and no driver is installed here to compile a replacement's; so the toolkit's code "
                "was tried, and the load may take what this refuses",
                located->path);
        run->host.dumped = NULL;
        run->refused |= plan.refused;
        arena_release(scratch);
        show_progress("checking", i + 1, input->images.count);
    }
    return true;
}

/* In whichever module: one that shares no name with the file is never compared with it. */
static bool report_changed_signature(struct dry_run *run, const struct rule *rule)
{
    struct arena *scratch = arena_child(run->arena);
    struct outcome miss = {.kind = OUTCOME_MISSED, .file = rule->replacement->name};
    const bool found = !table_get(&run->refusals, span_of_text(miss.file)) &&
                       (miss.reason = rule_changed_signature(scratch, rule, &run->functions, &miss.function));

    if (found)
        print_coloured(YELLOW, "%s", outcome_text(scratch, &miss));
    arena_release(scratch);
    return found;
}

size_t dry_run_report_misses(struct dry_run *run)
{
    const struct snapshot *snapshot = run->snapshot;
    size_t misses = 0;

    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const char *file = snapshot->rules.list.items[i].replacement->name;
        const char *near = table_get(&run->near_misses, span_of_text(file));
        const bool unsettled = table_add(run->arena, &run->settled, span_of_text(file));

        if (report_changed_signature(run, &snapshot->rules.list.items[i])) {
            misses++;
            continue;
        }
        if (!unsettled)
            continue;
        print_coloured(YELLOW, "%s",
                       near ? near
                            : arena_printf(run->arena, "%s: not applied: it matches no function in these files%s", file,
                                           nearest_name(run, snapshot->rules.list.items[i].replacement)));
        misses++;
    }
    for (size_t i = 0; i < snapshot->config->templates.count; i++) {
        const char *file = snapshot->config->templates.items[i].replacement;

        if (!table_add(run->arena, &run->settled, span_of_text(file)))
            continue;
        print_coloured(YELLOW, "%s: not applied: a template names it, but the directory has no such file", file);
        misses++;
    }
    return misses;
}
