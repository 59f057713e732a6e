#include "doctor/module.h"

#include "base/hash.h"
#include "cubin/function.h"
#include "cubin/records.h"
#include "doctor/assembler.h"
#include "doctor/chips.h"
#include "doctor/kernel_faults.h"
#include "doctor/ptx_signs.h"
#include "fatbin/embedded.h"
#include "fatbin/ptx.h"
#include "jit/compiler.h"

/* Starting a compiler takes about as long as compiling this much. */
#define LEAST_PTX_COST_BYTES 32768u

struct trial {
    struct examination *e;
    struct arena *arena;
    const struct module *module;
    struct image image; /* a copy, whose bare cubin is given its suffix */
    struct judgement j;
    bool spares_driver; /* from compiling what is over the budget */
};

static void refuse_module(struct trial *t, text_list kernels, struct fault fault)
{
    t->j.verdict = VERDICT_REFUSED;
    blame_kernels(t->arena, kernels, fault, &t->j);
}

static uint64_t hash_of_parameters(struct arena *arena, const struct cubin *cubin)
{
    uint64_t sum = 0;

    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);
        const parameter_list all = function->kernel ? function_parameters(arena, cubin, function) : (parameter_list){0};

        for (size_t i = 0; i < all.count; i++) {
            const uint64_t place[] = {all.items[i].offset, all.items[i].size};

            sum += hash_bytes(span_of(place, sizeof place));
        }
    }
    return sum;
}

/* A writer that was stopped can leave a file of the right size that ends in zeros. */
static bool is_whole_cubin(struct span bytes)
{
    static const Elf64_Shdr unwritten;
    Elf64_Ehdr header;

    if (!cubin_extent(bytes))
        return false;
    memcpy(&header, bytes.data, sizeof header);
    return !header.e_shnum || memcmp(bytes.data + header.e_shoff + (header.e_shnum - 1u) * sizeof unwritten, &unwritten,
                                     sizeof unwritten) != 0;
}

/* `*cubin` stays NULL for PTX. */
static bool read_entry(struct trial *t, const struct entry *entry, struct span *contents, const struct cubin **cubin)
{
    struct error err;

    t->j.built = entry->arch;

    const bool unpacked = entry_unpack(t->arena, entry, contents, &err);
    if (unpacked && (entry->header.kind == ENTRY_PTX || (*cubin = cubin_read(t->arena, *contents, &err)))) {
        if (*cubin && t->image.kind == IMAGE_CUBIN)
            t->j.parameters = hash_of_parameters(t->arena, *cubin);
        return true;
    }

    /* The driver loads some cubins that our reader refuses, so only one that is not all there counts as damaged. */
    const char *why = arena_strdup(t->arena, err.text);
    if (!err.past_limit && !(unpacked && is_whole_cubin(*contents)))
        refuse_module(t, (text_list){0}, (struct fault){CAUSE_DAMAGED, .detail = why});
    else if (t->j.verdict == VERDICT_REFUSED)
        refuse_module(t, (text_list){0}, (struct fault){CAUSE_NO_CODE, .detail = why});
    else
        t->j.verdict = VERDICT_UNREAD;
    return false;
}

/* The entry that tells best how to build for the device: of its family, or else the newest. */
static const struct entry *closest_entry(const struct image *image, unsigned sm)
{
    const struct entry *best = NULL;

    FOR_EACH_ENTRY (entry, image) {
        const bool is_kin = sm_family(entry->arch.sm) == sm_family(sm);
        const bool best_is_kin = best && sm_family(best->arch.sm) == sm_family(sm);

        if ((entry->header.kind == ENTRY_CUBIN || entry->header.kind == ENTRY_PTX) &&
            (!best || (is_kin != best_is_kin ? is_kin : arch_is_preferred(entry->arch, best->arch))))
            best = entry;
    }
    return best;
}

static bool is_specialised(const struct image *image, unsigned sm)
{
    unsigned plain_family = 0;

    FOR_EACH_ENTRY (entry, image) {
        const unsigned family = sm_family(entry->arch.sm);

        if (entry->arch.suffix ? family == sm_family(sm) && entry->arch.sm < sm
                               : plain_family && plain_family != family)
            return false;
        plain_family = entry->arch.suffix ? plain_family : family;
    }
    return true;
}

static bool holds_kind(const struct image *image, unsigned kind, unsigned sm)
{
    FOR_EACH_ENTRY (entry, image)
        if (entry->header.kind == kind && arch_ptx_runs_on(entry->arch, sm))
            return true;
    return false;
}

/* A linked cubin names its tools in a note. Old ones have no such note, and may be either. */
static bool is_by_linker(const struct cubin *cubin)
{
    const struct span tools = section_bytes(cubin, cubin_find_section(cubin, ".note.nv.tkinfo"));

    return !cubin_is_relocatable(cubin) && (!tools.size || memmem(tools.data, tools.size, "nvlink", sizeof "nvlink"));
}

static void judge_absence(struct trial *t)
{
    const unsigned sm = t->module->sm;
    const struct entry *closest = closest_entry(&t->image, sm);
    const struct cubin *cubin = NULL;
    struct span contents;

    t->j.verdict = holds_kind(&t->image, ENTRY_TILE_IR, sm) ? VERDICT_TILE_IR
                   : holds_kind(&t->image, ENTRY_LTO, sm)   ? VERDICT_LTO
                                                            : VERDICT_REFUSED;
    if (t->j.verdict != VERDICT_REFUSED)
        return;
    t->j.specialised = is_specialised(&t->image, sm);
    if (!closest) {
        t->j.built = t->image.entries.items->arch;
        refuse_module(t, (text_list){0}, (struct fault){.cause = CAUSE_NO_CODE});
    } else if (read_entry(t, closest, &contents, &cubin)) {
        if (cubin)
            judge_foreign_cubin(t->arena, sm, cubin, &t->j);
        else
            judge_foreign_ptx(t->arena, sm, contents, &t->j);
        t->j.by_linker = cubin && is_by_linker(cubin);
        if (cubin && cubin->arch.suffix)
            t->j.built.suffix = cubin->arch.suffix;
    }
}

static void judge_cubin(struct trial *t, const struct cubin *cubin)
{
    t->j.verdict = VERDICT_CUBIN;
    judge_kernels(t->arena, t->module, cubin, &t->j);
    /* The driver goes by the entry's label, and so loads code that NVIDIA defines only for another chip. */
    if (!arch_cubin_runs_on(cubin->arch, t->module->sm) && t->j.running.count) {
        t->j.built = cubin->arch;
        blame_kernels(t->arena, t->j.running, (struct fault){.cause = CAUSE_MISLABELLED}, &t->j);
        t->j.running.count = 0;
    }
}

/* The same text under the device's own `a` target, and a version that knows that target. */
static struct span retargeted(struct arena *arena, struct span ptx, unsigned sm, unsigned version)
{
    struct span rest = ptx, token;
    struct buffer text = {0};

    for (int header_tokens = 4; header_tokens; header_tokens--)
        ptx_next_token(&rest, &token);
    buffer_printf(arena, &text, ".version " VERSION_FORMAT "\n.target %s", VERSION_PARTS(version),
                  arch_name(jit_arch(sm)).text);
    buffer_append(arena, &text, rest);
    return buffer_span(text);
}

static void explain_rejection(struct trial *t, struct span ptx, const char *options, enum assembly_depth depth,
                              const char *complaint)
{
    const unsigned sm = t->module->sm, release = first_release_for(sm);
    const unsigned version = max32(t->j.ptx_version, release ? newest_ptx(release) : 0);
    const bool mended =
        assemble(t->e, t->arena, retargeted(t->arena, ptx, sm, version), sm, options, depth).outcome == ASSEMBLY_DONE;

    refuse_module(t, ptx_kernels(t->arena, ptx),
                  (struct fault){mended ? CAUSE_PTX_NEEDS_TARGET : CAUSE_PTX_REJECTED, NULL, complaint, version});
}

/* Code that shows a sign of trouble is compiled whatever it costs. */
static enum assembly_depth choose_depth(const struct trial *t, struct span ptx, const char *options)
{
    const struct module *module = t->module;
    const size_t cost = max64(ptx.size, LEAST_PTX_COST_BYTES);

    if (cost <= *module->ptx_budget) {
        *module->ptx_budget -= cost;
        return ASSEMBLY_COMPILE;
    }
    return module->checks_all_ptx &&
                   ptx_may_fail_after_parsing(t->arena, ptx, module->sm, jit_options_are_relocatable(t->arena, options))
               ? ASSEMBLY_COMPILE
               : ASSEMBLY_PARSE;
}

static void compile_ptx(struct trial *t, const struct entry *entry, struct span ptx)
{
    const char *options = entry_ptx_options(t->arena, entry);
    const enum assembly_depth depth = choose_depth(t, ptx, options);
    struct assembly assembly = {.outcome = ASSEMBLY_IMPOSSIBLE};
    struct error unreadable;

    t->spares_driver = depth == ASSEMBLY_PARSE;
    if ((depth == ASSEMBLY_COMPILE || t->module->checks_all_ptx) &&
        assembler_can_judge(t->e, t->module->sm, t->j.ptx_version))
        assembly = assemble(t->e, t->arena, ptx, t->module->sm, options, depth);

    const struct cubin *cubin = assembly.cubin.size ? cubin_read(t->arena, assembly.cubin, &unreadable) : NULL;
    t->j.verdict = cubin ? VERDICT_PTX : VERDICT_PTX_UNCOMPILED;
    t->j.ptx_parsed = !cubin && assembly.outcome == ASSEMBLY_DONE;
    if (assembly.outcome == ASSEMBLY_FAILED)
        explain_rejection(t, ptx, options, depth, assembly.complaint);
    else if (cubin)
        judge_kernels(t->arena, t->module, cubin, &t->j);
    else
        t->j.running = ptx_kernels(t->arena, ptx);
}

static void judge_ptx(struct trial *t, const struct entry *entry, struct span ptx)
{
    const unsigned driver = t->e->driver_version;
    const struct arch target = ptx_target(ptx);

    t->j.ptx_version = ptx_version(ptx);
    if (target.sm && !arch_ptx_runs_on(target, t->module->sm)) {
        t->j.built = target;
        t->j.verdict = VERDICT_REFUSED;
        t->j.forms = (text_list){0};
        LIST_PUSH(t->arena, t->j.forms,
                  arena_printf(t->arena, "%s PTX (labelled %s)", arch_name(target).text, arch_name(entry->arch).text));
        judge_foreign_ptx(t->arena, t->module->sm, ptx, &t->j);
    } else if (text_without_byte_order_mark(ptx).size != ptx.size) {
        refuse_module(t, ptx_kernels(t->arena, ptx), (struct fault){.cause = CAUSE_PTX_MARKED});
    } else if (t->e->forbids_ptx) {
        refuse_module(t, ptx_kernels(t->arena, ptx), (struct fault){.cause = CAUSE_PTX_DISABLED});
    } else if (driver && t->j.ptx_version > newest_ptx(driver)) {
        refuse_module(t, ptx_kernels(t->arena, ptx), (struct fault){CAUSE_PTX_TOO_NEW, .amount = t->j.ptx_version});
    } else {
        compile_ptx(t, entry, ptx);
    }
}

/* Its refusal stands where we saw no fault. Where we saw one and it loads the module, both are told. */
static void ask_driver(struct trial *t)
{
    struct judgement *j = &t->j;
    text_list running = {0};

    j->answer = prober_ask(t->e->prober, t->arena, t->module->sm, t->image.bytes);
    if (j->answer.kind == ANSWER_LOADS && j->verdict == VERDICT_PTX_UNCOMPILED)
        j->verdict = VERDICT_PTX;
    if (j->answer.kind == ANSWER_NONE || j->answer.kind == ANSWER_LOADS || j->verdict == VERDICT_REFUSED)
        return;

    const text_list refused = j->answer.kernels.count ? j->answer.kernels : j->running;
    refuse_module(t, refused,
                  (struct fault){j->answer.kind == ANSWER_CRASHES ? CAUSE_DRIVER_CRASHES : CAUSE_DRIVER_REFUSES,
                                 .detail = j->answer.error});
    for (size_t i = 0; j->answer.kernels.count && i < j->running.count; i++)
        if (!text_is_among(j->running.items[i], &refused))
            LIST_PUSH(t->arena, running, j->running.items[i]);
    j->running = running;
}

/*
 * GB10 takes an sm_120 cubin only if its compatibility records give one of these classes of instructions. In a fatbin
 * the driver reads the copy in the entry's header. nvlink's empty modules give none, nor do some of CUDA 12.8's
 * entries.
 */
static bool is_tied_to_its_chip(const struct entry *entry, struct span records, unsigned sm)
{
    enum { FIRST_PORTABLE_CLASS = 1, LAST_PORTABLE_CLASS = 2 };
    struct attribute record;

    if (!sm_is_12x(sm) || entry->arch.sm == sm || !arch_cubin_runs_on(entry->arch, sm))
        return false;
    while (attribute_next(&records, &record))
        if (record.id == COMPAT_ISA_CLASS)
            return record.value < FIRST_PORTABLE_CLASS || record.value > LAST_PORTABLE_CLASS;
    return true;
}

/* A bare cubin's `a` suffix and its records show only once it is read. False if the driver passes the entry over. */
static bool is_offered(struct trial *t, struct entry *entry)
{
    struct error said_later;

    if (t->image.kind == IMAGE_FATBIN)
        return entry->header.kind != ENTRY_CUBIN || !(entry->header.flags & ENTRY_FLAG_MERCURY) ||
               !is_tied_to_its_chip(entry, entry_compat_records(entry), t->module->sm);

    const struct cubin *cubin = t->image.kind == IMAGE_CUBIN ? cubin_read(t->arena, entry->payload, &said_later) : NULL;
    if (!cubin)
        return true;
    entry->arch = cubin->arch;
    return !cubin_has_mercury(cubin) ||
           !is_tied_to_its_chip(entry, section_bytes(cubin, cubin->module[SASS][ROLE_COMPAT]), t->module->sm);
}

/* Names what the module holds, and gives the entry that the driver would take, or NULL. */
static const struct entry *choose_entry(struct trial *t)
{
    struct image offered = {.kind = t->image.kind};

    t->image.entries.items =
        arena_copy(t->arena, span_of(t->image.entries.items, t->image.entries.count * sizeof(struct entry)));
    for (size_t i = 0; i < t->image.entries.count; i++) {
        struct entry *entry = &t->image.entries.items[i];
        const bool is_taken = is_offered(t, entry);

        if (is_taken)
            LIST_PUSH(t->arena, offered.entries, *entry);
        LIST_PUSH(t->arena, t->j.forms,
                  arena_printf(t->arena, "%s%s", entry_form(t->arena, entry),
                               is_taken ? "" : " (marked for that chip alone)"));
    }

    const bool fits_unforced = image_entry_for_device(&offered, t->module->sm);
    offered.ptx_forced = t->e->forces_ptx;

    const struct entry *chosen = image_entry_for_device(&offered, t->module->sm);
    t->j.cubin_set_aside = fits_unforced && !chosen;
    return chosen;
}

struct judgement judge_module(struct examination *e, struct arena *arena, const struct module *module)
{
    struct trial t = {e, arena, module, .image = *module->image};
    const struct cubin *cubin = NULL;
    struct span contents;

    const struct entry *entry = choose_entry(&t);
    if (!entry) {
        judge_absence(&t);
    } else if (read_entry(&t, entry, &contents, &cubin)) {
        if (cubin)
            judge_cubin(&t, cubin);
        else
            judge_ptx(&t, entry, contents);
    }
    if (!module->is_part && !t.spares_driver && t.j.verdict != VERDICT_LTO)
        ask_driver(&t);
    return t.j;
}
