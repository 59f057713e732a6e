#include "doctor/survey.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/output.h"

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
        const struct holder fresh = {arena_strdup(arena, file->holder), sm, chooser_of(file->holder),
                                     .package = *package};

        *holder = arena_copy(arena, span_of(&fresh, sizeof fresh));
        LIST_PUSH(arena, survey->holders, *holder);
    }
    return *holder;
}

bool holder_runs(const struct holder *holder, const char *kernel)
{
    const uint64_t hash = hash_bytes(span_of_text(kernel));

    return table_get(&holder->running, span_of(&hash, sizeof hash));
}

static void keep_running(struct arena *arena, struct holder *holder, const text_list *kernels)
{
    for (size_t i = 0; i < kernels->count; i++) {
        const uint64_t hash = hash_bytes(span_of_text(kernels->items[i]));

        if (kernel_is_never_launched(kernels->items[i]))
            continue;
        if (!table_get(&holder->running, span_of(&hash, sizeof hash))) {
            table_add(arena, &holder->running, span_of(arena_copy(arena, span_of(&hash, sizeof hash)), sizeof hash));
            holder->running_count++;
        }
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
                        .specialised = j->specialised,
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
    const struct module module = {&located->image, p->holder->sm, is_part, p->file->triton_shared, &p->ptx_budget};
    const struct judgement j = judge_module(p->survey->e, p->scratch, &module);

    keep_running(p->survey->e->arena, p->holder, &j.running);
    if (j.verdict == VERDICT_PTX || j.verdict == VERDICT_PTX_UNCOMPILED)
        p->holder->newest_ptx = max32(p->holder->newest_ptx, j.ptx_version);
    return j;
}

/* True if it has kernels, and no code for the device. */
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
    keep_losses(p, located, &j);
    return j.faults.count && cause_is_absence(j.faults.items->cause) && j.faults.items->kernel;
}

/* Where code that was linked with -rdc has no cubin for the device, the driver links the PTX of its parts. */
static void survey_part(struct pass *p, const struct located_image *located)
{
    const struct judgement j = judge(p, located, true);

    if (j.faults.count && cause_is_absence(j.faults.items->cause))
        return;
    p->holder->relinked = true;
    p->holder->modules[j.verdict]++;
    keep_losses(p, located, &j);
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
    bool lacks_code = false;

    if (p->survey->e->files.value)
        start_json(p);
    for (size_t i = 0; i < input->images.count; i++) {
        const struct located_image *located = &input->images.items[i];

        if (located->image.entries.count && !image_lies_in(&located->image, parts))
            lacks_code |= survey_module(p, located);
        arena_release(p->scratch);
        if (input->images.count > 1)
            show_slow_progress(label, i + 1, input->images.count);
    }
    for (size_t i = 0; i < input->unreadable.count; i++) {
        survey_module(p, &input->unreadable.items[i]);
        arena_release(p->scratch);
    }
    for (size_t i = 0; lacks_code && i < input->images.count; i++) {
        if (image_lies_in(&input->images.items[i].image, parts))
            survey_part(p, &input->images.items[i]);
        arena_release(p->scratch);
    }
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
