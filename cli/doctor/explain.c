/* Sorts a holder's losses into groups, and decides which of them would fail the user. */
#include "doctor/chips.h"
#include "doctor/wording.h"

#define FORMS_LISTED 8

/* Why a kernel that cannot run is taken for one that the program would not ask for. */
enum excuse { EXCUSE_NONE, EXCUSE_TWIN, EXCUSE_CHOOSER, EXCUSE_SPARE, EXCUSE_PROFILER, EXCUSE_TRITON, EXCUSE_NAME };

struct gathering {
    struct group group;
    enum excuse excuse;
    struct table kernels, modules, forms, details;
};

typedef LIST(struct gathering *) gathering_list;

static enum excuse find_excuse(const struct examination *e, const struct holder *holder, const struct loss *loss)
{
    const char *kernel = loss->fault.kernel;
    const bool absent = cause_is_absence(loss->fault.cause);

    if (absent && holder_has_copy(holder, loss))
        return EXCUSE_TWIN;
    if (absent && kernel && loss->of_triton && holder_runs(holder, kernel))
        return EXCUSE_TRITON;
    if (e->forces_ptx || loss->fault.cause == CAUSE_PTX_DISABLED || loss->fault.cause == CAUSE_DAMAGED)
        return EXCUSE_NONE;
    if (holder->chooser == CHOOSER_PROFILER)
        return EXCUSE_PROFILER;
    if (holder->chooser == CHOOSER_NVIDIA && holder->running_count)
        return absent ? EXCUSE_CHOOSER : EXCUSE_SPARE;
    if (!absent || !loss->specialised || !holder->package->runs)
        return EXCUSE_NONE;
    if (loss->of_triton)
        return EXCUSE_TRITON;
    if (holder->chooser == CHOOSER_FRAMEWORK)
        return EXCUSE_CHOOSER;
    return kernel && sm_family(loss->built.sm) != sm_family(holder->sm) && name_tells_family(kernel, loss->built)
               ? EXCUSE_NAME
               : EXCUSE_NONE;
}

static void add_once(struct arena *arena, struct table *seen, text_list *list, const char *text)
{
    if (text && table_add(arena, seen, span_of_text(text)))
        LIST_PUSH(arena, *list, text);
}

static bool belongs(const struct gathering *g, const struct loss *loss, enum excuse excuse)
{
    const struct group *group = &g->group;

    if (excuse != g->excuse)
        return false;
    if (excuse && cause_is_absence(group->cause) && cause_is_absence(loss->fault.cause))
        return true;
    if (group->cause != loss->fault.cause || group->built.suffix != loss->built.suffix ||
        group->of_triton != loss->of_triton || group->cubin_set_aside != loss->cubin_set_aside)
        return false;
    return group->built.sm == loss->built.sm || (group->cause != CAUSE_NO_CODE && group->cause != CAUSE_MISLABELLED);
}

static void gather(struct arena *arena, gathering_list *all, unsigned sm, const struct loss *loss, enum excuse excuse)
{
    struct gathering *g = NULL;

    for (size_t i = 0; !g && i < all->count; i++)
        g = belongs(all->items[i], loss, excuse) ? all->items[i] : NULL;
    if (!g) {
        g = ARENA_NEW(arena, struct gathering, 1);
        *g = (struct gathering){{loss->fault.cause, sm, loss->built, .of_triton = loss->of_triton,
                                 .cubin_set_aside = loss->cubin_set_aside},
                                .excuse = excuse};
        LIST_PUSH(arena, *all, g);
    }
    g->group.amount = max32(g->group.amount, loss->fault.amount);
    g->group.driver_loads |= loss->driver_loads;
    add_once(arena, &g->kernels, &g->group.kernels, loss->fault.kernel);
    add_once(arena, &g->modules, &g->group.modules, loss->module);
    add_once(arena, &g->details, &g->group.details, loss->fault.detail);
    for (size_t i = 0; i < loss->forms.count; i++)
        add_once(arena, &g->forms, &g->group.forms, loss->forms.items[i]);
}

/* Such as "lib.so: 3 kernels in 2 modules". Of loose files, a single one is named. */
static const char *subject_of(struct arena *arena, const struct holder *holder, const struct group *group)
{
    const char *modules = counted(arena, group->modules.count, "module");

    if (group->modules.count == 1)
        return arena_printf(arena, "%s: %s", group->modules.items[0],
                            group->kernels.count ? counted(arena, group->kernels.count, "kernel") : "its code");
    if (!group->kernels.count)
        return arena_printf(arena, "%s: %s", holder->name, modules);
    return arena_printf(arena, "%s: %s in %s", holder->name, counted(arena, group->kernels.count, "kernel"), modules);
}

static void explain_group(struct examination *e, const struct holder *holder, const struct gathering *g)
{
    static const char *const excuses[] = {
        [EXCUSE_NONE] = "",
        [EXCUSE_TWIN] = "; it has copies of the same modules that can",
        [EXCUSE_CHOOSER] = "; it is known to choose its code by the device",
        [EXCUSE_SPARE] = "; NVIDIA's libraries hold code that they do not load as it is, so this may do no harm",
        [EXCUSE_PROFILER] = "; only a profiler would load any of it",
        [EXCUSE_TRITON] = "; Triton compiles anew for each kind of device",
        [EXCUSE_NAME] = "; they are named after those chips, so the program most likely chooses others here",
    };
    const struct group *group = &g->group;
    const bool is_mixed = g->excuse && cause_is_absence(group->cause);
    const bool disputed =
        group->driver_loads && group->cause != CAUSE_MISLABELLED && group->cause != CAUSE_TRITON_SHARED;
    const char *reason =
        is_mixed ? arena_printf(e->arena, "built only for %s", text_join(e->arena, &group->forms, FORMS_LISTED))
                 : group_reason(e, group);

    give_finding(
        e, &(struct full_finding){
               g->excuse ? FINDING_NOTE : FINDING_PROBLEM, is_mixed ? "for-other-chips" : cause_word(group->cause),
               arena_printf(e->arena, "%s cannot %s on sm_%u: %s%s%s", subject_of(e->arena, holder, group),
                            group->cause == CAUSE_MISLABELLED ? "run safely" : "run", holder->sm, reason,
                            excuses[g->excuse], disputed ? "; this machine's driver does load it, though" : ""),
               g->excuse ? NULL : group_advice(e, group), holder->name, holder->sm, group->kernels, group->modules});
}

static void say(struct examination *e, const struct holder *holder, enum finding kind, const char *cause,
                const char *text)
{
    give_finding(e, &(struct full_finding){kind, cause, arena_printf(e->arena, "%s: %s", holder->name, text),
                                           .file = holder->name, .sm = holder->sm});
}

static void explain_ptx(struct examination *e, const struct holder *holder)
{
    const size_t uncompiled = holder->modules[VERDICT_PTX_UNCOMPILED], all = holder->modules[VERDICT_PTX] + uncompiled;
    const unsigned release = first_release_with_ptx(holder->newest_ptx);
    struct buffer text = {0};

    if (!all)
        return;
    buffer_printf(e->arena, &text, "in %s there is only PTX for sm_%u, which the driver compiles at the first load",
                  counted(e->arena, all, "module"), holder->sm);
    if (!e->driver_version)
        buffer_printf(e->arena, &text, " if it is for CUDA " VERSION_FORMAT " or later", VERSION_PARTS(release));
    if (uncompiled)
        buffer_printf(e->arena, &text,
                      "; %zu of them not compiled here, which takes `--ptx all` and the device or a ptxas of "
                      "CUDA " VERSION_FORMAT,
                      uncompiled, VERSION_PARTS(max32(release, first_release_for(holder->sm))));
    if (holder->parsed_modules)
        buffer_printf(e->arena, &text, "; ptxas parsed %zu of those without error", holder->parsed_modules);
    say(e, holder, FINDING_NOTE, uncompiled ? "ptx-not-compiled" : "from-ptx", buffer_text(e->arena, &text));
}

static void explain_unjudged(struct examination *e, const struct holder *holder)
{
    static const struct {
        enum verdict verdict;
        const char *cause, *what;
    } kinds[] = {
        {VERDICT_TILE_IR, "tile-ir", "Tile IR, which a driver for CUDA 13.1 or later compiles"},
        {VERDICT_LTO, "lto-ir", "LTO IR, which is linked and compiled before it is loaded"},
        {VERDICT_UNREAD, "unread", "code that is labelled for this device, but that this release cannot read"}};

    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (holder->modules[kinds[i].verdict])
            say(e, holder, FINDING_NOTE, kinds[i].cause,
                arena_printf(e->arena, "not checked: %s of %s",
                             counted(e->arena, holder->modules[kinds[i].verdict], "module"), kinds[i].what));
    if (holder->unanswered)
        say(e, holder, FINDING_NOTE, "driver-silent",
            arena_printf(e->arena, "the driver could not be asked about all of it: %s", holder->why_unanswered));
}

/* Whether another copy runs, and is certain to be the one that is used. */
static bool is_replaced(const struct holder *holder, const struct loss *loss)
{
    const char *kernel = loss->fault.kernel;

    if (!cause_is_absence(loss->fault.cause))
        return false;
    if (loss->by_linker && holder_relinks(holder, kernel))
        return true;
    return chooser_is_nvidia(holder->chooser) && kernel && holder_runs(holder, kernel);
}

static gathering_list gather_losses(const struct examination *e, const struct holder *holder)
{
    gathering_list all = {0};

    for (size_t i = 0; i < holder->losses.count; i++) {
        const struct loss *loss = &holder->losses.items[i];
        const bool is_idle = holder->chooser == CHOOSER_PROFILER && loss->fault.cause == CAUSE_NO_CODE_DATA;

        if (!is_idle && !is_replaced(holder, loss))
            gather(e->arena, &all, holder->sm, loss, find_excuse(e, holder, loss));
    }
    return all;
}

static void explain_running(struct examination *e, const struct holder *holder, bool has_losses, bool has_problem)
{
    struct buffer text = {0};

    buffer_printf(e->arena, &text, "code for sm_%u is there for %s", holder->sm,
                  counted(e->arena, holder->running_count, has_losses ? "other kernel" : "kernel"));
    if (holder->untried_count)
        buffer_printf(e->arena, &text, ", %zu of them in PTX that was not compiled here", holder->untried_count);
    if (holder->asked)
        buffer_printf(e->arena, &text, "; the driver was asked about %s", counted(e->arena, holder->asked, "module"));
    say(e, holder, has_problem || holder->untried_count ? FINDING_NOTE : FINDING_OK, "has-code",
        buffer_text(e->arena, &text));
}

static void explain_rest(struct examination *e, const struct holder *holder, gathering_list all)
{
    bool has_problem = false;

    for (size_t i = 0; i < all.count; i++) {
        has_problem |= !all.items[i]->excuse;
        if (all.items[i]->excuse)
            explain_group(e, holder, all.items[i]);
    }
    if (all.count && !has_problem && !holder->running_count && holder->chooser != CHOOSER_PROFILER)
        say(e, holder, FINDING_NOTE, "all-for-other-chips",
            arena_printf(e->arena, "none of its kernels runs on sm_%u, so a program that insists on it will fail",
                         holder->sm));
    if (!all.count && !holder->running_count && !holder->modules[VERDICT_TILE_IR] && !holder->modules[VERDICT_LTO] &&
        !holder->modules[VERDICT_UNREAD])
        say(e, holder, FINDING_OK, "no-kernels", "its GPU code has no kernel");
    if (holder->unlinkable_part && has_problem)
        say(e, holder, FINDING_NOTE, "unlinkable-part",
            arena_printf(e->arena,
                         "the driver cannot link its -rdc code again: %s is defined in %s, which has no PTX for sm_%u; "
                         "build each source file as advised, and link with the same flag",
                         holder->unlinkable_symbol, holder->unlinkable_part, holder->sm));
    explain_ptx(e, holder);
    explain_unjudged(e, holder);
    if (holder->has_reserved_symbols && sm_is_12x(holder->sm))
        say(e, holder, FINDING_NOTE, "reserved-symbols",
            ".nv.reservedSmem symbols are undefined, as in nearly all compiler output; that is not known to stop any "
            "load");
    if (holder->running_count)
        explain_running(e, holder, all.count, has_problem);
}

void explain_survey(const struct survey *survey)
{
    gathering_list *groups = ARENA_NEW(survey->e->arena, gathering_list, survey->holders.count);

    for (size_t i = 0; i < survey->holders.count; i++) {
        groups[i] = gather_losses(survey->e, survey->holders.items[i]);
        for (size_t k = 0; k < groups[i].count; k++)
            if (!groups[i].items[k]->excuse)
                explain_group(survey->e, survey->holders.items[i], groups[i].items[k]);
    }
    for (size_t i = 0; i < survey->holders.count; i++)
        explain_rest(survey->e, survey->holders.items[i], groups[i]);
}
