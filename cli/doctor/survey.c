#include "doctor/survey.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/output.h"
#include "doctor/linkage.h"

/* NVIDIA has compiled its own PTX, and cuFFT alone has 8,000 modules of it, so a sample will do. */
#define NVIDIA_SHARE_OF_BUDGET 16u

struct pass {
    struct survey *survey;
    const struct surveyed_file *file;
    struct holder *holder;
    struct arena *scratch;
    size_t ptx_budget;
    struct json offsets[VERDICTS]; /* without values unless JSON is wanted */
};

static struct holder *find_holder(struct survey *survey, const struct surveyed_file *file, unsigned sm)
{
    struct arena *arena = survey->e->arena;
    void **holder =
        table_slot(arena, &survey->holders_by_name, span_of_text(arena_printf(arena, "%u %s", sm, file->holder)));
    void **package =
        table_slot(arena, &survey->packages, span_of_text(arena_printf(arena, "%u %s", sm, file->package)));

    if (!*package)
        *package = ARENA_NEW(arena, struct package, 1);
    if (!*holder) {
        const struct holder fresh = {arena_strdup(arena, file->holder), sm,
                                     chooser_of(file->holder, file->input->bytes, file->in_vllm), .package = *package};

        *holder = arena_copy(arena, span_of(&fresh, sizeof fresh));
        LIST_PUSH(arena, survey->holders, *holder);
    }
    return *holder;
}

/* `kernel` is NULL for the module as a whole. */
static uint64_t hash_of(uint64_t source, const char *kernel)
{
    return hash_more(source, span_of_text(kernel ? kernel : ""));
}

static bool has_hash(const struct table *set, uint64_t hash)
{
    return table_get(set, span_of(&hash, sizeof hash));
}

/* True if it was not there yet. */
static bool add_hash(struct arena *arena, struct table *set, uint64_t hash)
{
    return !has_hash(set, hash) &&
           table_add(arena, set, span_of(arena_copy(arena, span_of(&hash, sizeof hash)), sizeof hash));
}

bool holder_runs(const struct holder *holder, const char *kernel)
{
    return has_hash(&holder->running, hash_of(0, kernel));
}

bool holder_has_copy(const struct holder *holder, const struct loss *loss)
{
    return loss->source && has_hash(&holder->copies, hash_of(loss->source, loss->fault.kernel));
}

bool holder_relinks(const struct holder *holder, const char *kernel)
{
    return has_hash(&holder->relinked, hash_of(0, kernel));
}

static uint64_t hash_of_kernels(const struct judgement *j)
{
    uint64_t sum = 1;

    for (size_t i = 0; i < j->running.count; i++)
        sum += hash_of(0, j->running.items[i]);
    for (size_t i = 0; i < j->faults.count; i++)
        sum += j->faults.items[i].kernel ? hash_of(0, j->faults.items[i].kernel) : 0;
    return sum;
}

/*
 * A program can choose among files, or among the bare cubins that it holds. Its fatbins are not copies of each other:
 * one fatbin is made to hold all chips, and the CUDA runtime ties each launch to the fatbin of its own source file.
 */
static uint64_t source_of(const struct pass *p, const struct located_image *located, const struct judgement *j)
{
    if (located->number)
        return located->image.kind == IMAGE_CUBIN ? hash_of_kernels(j) + j->parameters : 0;
    if (is_named_by_hash(located->path))
        return hash_of_kernels(j);

    /* The directories above the package may be named after a chip as well. */
    const char *package = p->file->package;
    return hash_without_chip(located->path + (text_starts_with(located->path, package) ? strlen(package) : 0),
                             j->built);
}

static void keep_running(struct pass *p, const struct judgement *j, uint64_t source)
{
    struct arena *arena = p->survey->e->arena;
    struct holder *holder = p->holder;

    if (j->verdict == VERDICT_PTX || j->verdict == VERDICT_PTX_UNCOMPILED)
        holder->newest_ptx = max32(holder->newest_ptx, j->ptx_version);
    holder->parsed_modules += j->verdict == VERDICT_PTX_UNCOMPILED && j->ptx_parsed;
    if (source && !j->faults.count)
        add_hash(arena, &holder->copies, hash_of(source, NULL));
    for (size_t i = 0; i < j->running.count; i++) {
        const char *kernel = j->running.items[i];

        if (kernel_is_never_launched(kernel))
            continue;
        if (add_hash(arena, &holder->running, hash_of(0, kernel))) {
            holder->running_count++;
            holder->untried_count += j->verdict == VERDICT_PTX_UNCOMPILED;
        }
        if (source)
            add_hash(arena, &holder->copies, hash_of(source, kernel));
        holder->package->runs = true;
    }
}

static const char *keep_text(struct arena *arena, const char *text)
{
    return text ? arena_strdup(arena, text) : NULL;
}

static void keep_losses(struct pass *p, const struct located_image *located, const struct judgement *j)
{
    struct arena *arena = p->survey->e->arena;
    const struct fault *first = j->faults.items;

    /* Such as the empty module that nvcc adds to all that it links. */
    if (!j->faults.count || (first->cause == CAUSE_NO_CODE && !first->kernel && !first->detail &&
                             (located->number || !p->file->is_operand)))
        return;

    struct loss loss = {.module = arena_strdup(arena, located_name(p->scratch, located)),
                        .built = j->built,
                        .source = source_of(p, located, j),
                        .specialised = j->specialised,
                        .by_linker = j->by_linker,
                        .cubin_set_aside = j->cubin_set_aside,
                        .of_triton = p->file->of_triton,
                        .driver_loads = j->answer.kind == ANSWER_LOADS};
    for (size_t i = 0; i < j->forms.count; i++)
        LIST_PUSH(arena, loss.forms, arena_strdup(arena, j->forms.items[i]));
    for (size_t i = 0; i < j->faults.count; i++) {
        loss.fault = j->faults.items[i];
        if (loss.fault.kernel && kernel_is_never_launched(loss.fault.kernel))
            continue;
        loss.fault.kernel = keep_text(arena, loss.fault.kernel);
        loss.fault.detail = keep_text(arena, loss.fault.detail);
        LIST_PUSH(arena, p->holder->losses, loss);
    }
}

static struct judgement judge(struct pass *p, const struct located_image *located, bool is_part)
{
    const struct module module = {
        &located->image, p->holder->sm,
        is_part,         p->file->triton_shared,
        &p->ptx_budget,  .checks_all_ptx = p->survey->e->ptx_budget && !chooser_is_nvidia(p->holder->chooser)};

    return judge_module(p->survey->e, p->scratch, &module);
}

static bool lacks_code(const struct judgement *j)
{
    return j->faults.count && cause_is_absence(j->faults.items->cause);
}

/* True if it is linked code that has kernels or variables, and nothing for the device. */
static bool survey_module(struct pass *p, const struct located_image *located)
{
    const struct judgement j = judge(p, located, p->file->is_unlinked);
    struct holder *holder = p->holder;

    holder->modules[j.verdict]++;
    holder->has_reserved_symbols |= j.has_reserved_symbols && p->file->is_operand && !located->number;
    holder->asked += j.answer.kind != ANSWER_NONE;
    if (j.answer.kind == ANSWER_NONE && j.answer.error && !holder->unanswered++)
        holder->why_unanswered = arena_strdup(p->survey->e->arena, j.answer.error);
    if (p->offsets[j.verdict].value)
        json_add_integer(p->offsets[j.verdict], NULL,
                         (uint64_t)(located->image.bytes.data - p->file->input->bytes.data));
    keep_running(p, &j, source_of(p, located, &j));
    keep_losses(p, located, &j);
    return j.by_linker && lacks_code(&j) && (j.faults.items->kernel || j.faults.items->detail);
}

static void survey_part(struct pass *p, const struct located_image *located)
{
    struct arena *arena = p->survey->e->arena;
    const struct judgement j = judge(p, located, true);

    /* The linked module tells of its kernels. */
    if (lacks_code(&j) && j.faults.items->cause != CAUSE_NO_CODE_DATA)
        return;
    p->holder->modules[j.verdict]++;
    keep_running(p, &j, 0);
    keep_losses(p, located, &j);
    if (!j.faults.count && j.verdict != VERDICT_LTO)
        add_hash(arena, &p->holder->relinked, hash_of(0, NULL));
    for (size_t i = 0; i < j.running.count; i++)
        add_hash(arena, &p->holder->relinked, hash_of(0, j.running.items[i]));
}

static void survey_parts(struct pass *p, struct span parts)
{
    struct arena *arena = p->survey->e->arena;
    const struct input *input = p->file->input;
    const struct broken_link broken = find_broken_link(p->scratch, input, parts, p->holder->sm);

    if (broken.part) {
        p->holder->unlinkable_part = located_name(arena, broken.part);
        p->holder->unlinkable_symbol = arena_strdup(arena, broken.symbol);
    }
    arena_release(p->scratch);
    for (size_t i = 0; !broken.part && i < input->images.count; i++) {
        if (image_lies_in(&input->images.items[i].image, parts))
            survey_part(p, &input->images.items[i]);
        arena_release(p->scratch);
    }
}

static void start_json(struct pass *p)
{
    static const char *const keys[VERDICTS] = {"cubin",  "ptx",   "ptx_not_compiled", "refused", "tile_ir",
                                               "lto_ir", "unread"};
    const struct json file = json_add_object(p->survey->e->files, NULL);

    json_add_text(file, "file", p->file->input->path);
    json_add_text(file, "device", arch_name((struct arch){.sm = p->holder->sm}).text);

    const struct json modules = json_add_object(file, "modules");
    for (enum verdict verdict = 0; verdict < VERDICTS; verdict++)
        p->offsets[verdict] = json_add_array(modules, keys[verdict]);
}

static void survey_for_device(struct pass *p)
{
    const struct input *input = p->file->input;
    const struct span parts = input_unlinked_parts(input);
    const char *label = progress_label(p->survey->e->arena, path_base_name(input->path));
    bool needs_linking = false;

    if (p->survey->e->files.value)
        start_json(p);
    for (size_t i = 0; i < input->images.count; i++) {
        const struct located_image *located = &input->images.items[i];

        if (located->image.entries.count && !image_lies_in(&located->image, parts))
            needs_linking |= survey_module(p, located);
        arena_release(p->scratch);
        if (input->images.count > 1)
            show_slow_progress(label, i + 1, input->images.count);
    }
    for (size_t i = 0; i < input->unreadable.count; i++) {
        survey_module(p, &input->unreadable.items[i]);
        arena_release(p->scratch);
    }
    if (needs_linking)
        survey_parts(p, parts);
}

void survey_file(struct survey *survey, const struct surveyed_file *file)
{
    struct examination *e = survey->e;

    for (size_t device = 0; device < e->devices.count; device++) {
        struct pass p = {survey, file, find_holder(survey, file, e->devices.items[device]), arena_child(e->arena),
                         .ptx_budget = e->ptx_budget};

        if (p.holder->chooser == CHOOSER_NVIDIA)
            p.ptx_budget /= NVIDIA_SHARE_OF_BUDGET;
        /* Whoever names one module wants it judged, whatever its size. */
        if (file->is_operand && !is_host_file(file->input->bytes) && e->ptx_budget)
            p.ptx_budget = SIZE_MAX;
        survey_for_device(&p);
    }
}
