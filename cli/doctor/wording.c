#include "doctor/wording.h"

#include "doctor/chips.h"
#include "jit/compiler.h"

#define FORMS_LISTED 24
#define DETAILS_LISTED 3
#define FIRST_SM_WITH_FAMILY 100u

struct arch arch_to_build(struct arch built, unsigned sm)
{
    if (!built.suffix)
        return (struct arch){.sm = sm};
    return built.suffix == 'f' && sm >= FIRST_SM_WITH_FAMILY ? (struct arch){sm, 'f'} : jit_arch(sm);
}

const char *cause_word(enum cause cause)
{
    static const char *const words[CAUSES] = {
        [CAUSE_NO_CODE] = "no-code",
        [CAUSE_NO_CODE_DATA] = "no-code-for-variables",
        [CAUSE_NO_CODE_TCGEN05] = "no-code-tcgen05",
        [CAUSE_NO_CODE_WGMMA] = "no-code-wgmma",
        [CAUSE_NO_CODE_SHARED] = "no-code-shared-memory",
        [CAUSE_MISLABELLED] = "mislabelled",
        [CAUSE_TCGEN05] = "tcgen05",
        [CAUSE_STATIC_SHARED] = "shared-memory",
        [CAUSE_TRITON_SHARED] = "triton-shared-memory",
        [CAUSE_ABSOLUTE_SYMBOL] = "absolute-symbol",
        [CAUSE_UNDEFINED_SYMBOL] = "undefined-symbol",
        [CAUSE_PTX_TOO_NEW] = "ptx-too-new",
        [CAUSE_PTX_MARKED] = "ptx-byte-order-mark",
        [CAUSE_PTX_NEEDS_TARGET] = "ptx-needs-target",
        [CAUSE_PTX_REJECTED] = "ptx-rejected",
        [CAUSE_PTX_DISABLED] = "ptx-disabled",
        [CAUSE_DAMAGED] = "damaged",
        [CAUSE_DRIVER_REFUSES] = "driver-refuses",
        [CAUSE_DRIVER_CRASHES] = "driver-crashes",
    };

    return words[cause];
}

static const char *absence(const struct examination *e, const struct group *g)
{
    struct arena *arena = e->arena;

    if (g->cubin_set_aside)
        return arena_printf(arena, "CUDA_FORCE_PTX_JIT=1 sets cubins aside, and there is no PTX for sm_%u, only %s",
                            g->sm, text_join(arena, &g->forms, FORMS_LISTED));
    return arena_printf(arena, "there is no code for sm_%u, only %s%s", g->sm,
                        text_join(arena, &g->forms, FORMS_LISTED),
                        g->built.suffix == 'a'   ? "; `a` code runs on exactly its own architecture"
                        : g->built.suffix == 'f' ? "; `f` code runs only within its family"
                                                 : "");
}

static const char *too_much_shared(struct arena *arena, const struct group *g, const char *kind)
{
    return arena_printf(arena, "%s%u bytes of %sshared memory are needed, and a block on sm_%u can have %u",
                        g->modules.count > 1 || g->kernels.count > 1 ? "up to " : "", g->amount, kind, g->sm,
                        most_shared_bytes(g->sm));
}

const char *group_reason(const struct examination *e, const struct group *g)
{
    struct arena *arena = e->arena;
    const char *details = text_join(arena, &g->details, DETAILS_LISTED);

    switch (g->cause) {
    case CAUSE_NO_CODE:
        return absence(e, g);
    case CAUSE_NO_CODE_DATA:
        return arena_printf(arena, "%s; it has no kernel, but the program cannot reach its variables: %s",
                            absence(e, g), details);
    case CAUSE_NO_CODE_TCGEN05:
    case CAUSE_NO_CODE_WGMMA:
        return arena_printf(arena, "%s; it uses %s, which sm_%u does not have", absence(e, g),
                            g->cause == CAUSE_NO_CODE_WGMMA ? "wgmma" : "tcgen05 (tensor memory)", g->sm);
    case CAUSE_NO_CODE_SHARED:
        return arena_printf(arena, "%s; %s", absence(e, g), too_much_shared(arena, g, "static "));
    case CAUSE_MISLABELLED:
        return arena_printf(arena,
                            "the code is %s under the label %s; the driver goes by the label, but that code is defined "
                            "only for its own architecture, and may fault or compute wrongly",
                            arch_name(g->built).text, text_join(arena, &g->forms, FORMS_LISTED));
    case CAUSE_TCGEN05:
        return arena_printf(arena, "the code uses tcgen05 (tensor memory), which sm_%u does not have", g->sm);
    case CAUSE_STATIC_SHARED:
        return too_much_shared(arena, g, "static ");
    case CAUSE_TRITON_SHARED:
        return arena_printf(arena, "by Triton's metadata, %s", too_much_shared(arena, g, ""));
    case CAUSE_ABSOLUTE_SYMBOL:
        return arena_printf(arena, "%s is defined in SHN_ABS, which the driver answers with CUDA_ERROR_INVALID_IMAGE",
                            details);
    case CAUSE_UNDEFINED_SYMBOL:
        return arena_printf(arena, "%s %s undefined, and not supplied by the driver", details,
                            g->details.count > 1 ? "are" : "is");
    case CAUSE_PTX_TOO_NEW:
        return arena_printf(
            arena,
            "there is no cubin for it, and the PTX is version " VERSION_FORMAT
            ", which is newer than the " VERSION_FORMAT " that a CUDA " VERSION_FORMAT " driver compiles",
            VERSION_PARTS(g->amount), VERSION_PARTS(newest_ptx(e->driver_version)), VERSION_PARTS(e->driver_version));
    case CAUSE_PTX_MARKED:
        return "the PTX starts with a byte order mark, which the driver does not accept";
    case CAUSE_PTX_NEEDS_TARGET:
    case CAUSE_PTX_REJECTED:
        return arena_printf(arena, "the PTX does not compile for it: %s", details);
    case CAUSE_PTX_DISABLED:
        return "there is only PTX for it, and CUDA_DISABLE_PTX_JIT=1 forbids compiling that";
    case CAUSE_DAMAGED:
        return arena_printf(arena, "the code cannot be read: %s", details);
    case CAUSE_DRIVER_REFUSES:
        return arena_printf(arena, "this machine's driver refuses %s with %s",
                            g->forms.count == 1 ? arena_printf(arena, "its %s code", g->forms.items[0]) : "the code",
                            details);
    default:
        return arena_printf(arena, "this machine's driver crashes as it loads the code (%s)", details);
    }
}

/* Not -arch: with a suffix that adds plain PTX, in which the instructions that needed the suffix do not compile. */
static const char *rebuild(struct arena *arena, struct arch arch)
{
    const struct arch_name name = arch_name(arch);
    const char *number = name.text + strlen("sm_");

    return arena_printf(arena, "build it with -gencode arch=compute_%s,code=sm_%s", number, number);
}

static const char *rebuild_group(struct arena *arena, const struct group *g)
{
    const bool is_portable = !g->built.suffix ? g->built.sm <= g->sm : sm_family(g->built.sm) == sm_family(g->sm);
    const char *how = rebuild(arena, arch_to_build(g->built, g->sm));

    return is_portable ? how
                       : arena_printf(arena, "%s; if that fails on an instruction of %s, it takes another kernel", how,
                                      arch_name(g->built).text);
}

const char *damage_advice(bool of_triton)
{
    return of_triton ? "delete the directory that it lies in, and Triton compiles it again"
                     : "download, install or build it again";
}

static const char *remedy(struct arena *arena, const struct group *g)
{
    if (g->of_triton && cause_is_absence(g->cause))
        return arena_printf(arena,
                            "run the program with Triton on an sm_%u, which compiles its kernels anew; if they are "
                            "shipped without their source, have them compiled for that device",
                            g->sm);
    switch (g->cause) {
    case CAUSE_NO_CODE:
    case CAUSE_MISLABELLED:
        return rebuild_group(arena, g);
    case CAUSE_NO_CODE_DATA:
        return rebuild(arena, arch_to_build(g->built, g->sm));
    case CAUSE_NO_CODE_TCGEN05:
    case CAUSE_NO_CODE_WGMMA:
    case CAUSE_TCGEN05:
        return arena_printf(
            arena,
            "have the program choose another kernel or backend, as no new label or symbol fix can help; "
            "only if the source has a path without those instructions, %s",
            rebuild(arena, arch_to_build(g->built, g->sm)));
    case CAUSE_NO_CODE_SHARED:
    case CAUSE_STATIC_SHARED:
        return arena_printf(arena, "make its shared arrays smaller, and %s", rebuild(arena, jit_arch(g->sm)));
    case CAUSE_TRITON_SHARED:
        return "lower num_stages or the block sizes; if it is one of several autotuning configurations, Triton skips "
               "it";
    case CAUSE_ABSOLUTE_SYMBOL:
        return "`cubinshim fix-symbols` mends that";
    case CAUSE_UNDEFINED_SYMBOL:
        return "link it with the code that defines what it lacks (nvcc -dlink, or nvlink)";
    case CAUSE_PTX_TOO_NEW:
        return arena_printf(arena, "update the driver to one for CUDA " VERSION_FORMAT " or later, or %s",
                            VERSION_PARTS(first_release_with_ptx(g->amount)),
                            rebuild(arena, arch_to_build(g->built, g->sm)));
    case CAUSE_PTX_MARKED:
        return "remove its first three bytes, or save it as UTF-8 without the mark";
    case CAUSE_PTX_NEEDS_TARGET:
        return arena_printf(arena,
                            "it compiles with `.version " VERSION_FORMAT "` and `.target %s`: write those, or %s",
                            VERSION_PARTS(g->amount), arch_name(jit_arch(g->sm)).text, rebuild(arena, jit_arch(g->sm)));
    case CAUSE_PTX_REJECTED:
        return "mend the source, or have the program choose another kernel; another .target does not help";
    case CAUSE_PTX_DISABLED:
        return "unset CUDA_DISABLE_PTX_JIT";
    case CAUSE_DAMAGED:
        return damage_advice(g->of_triton);
    default:
        return "build it again with a toolkit no newer than the driver, or update the driver";
    }
}

const char *group_advice(const struct examination *e, const struct group *g)
{
    if (g->cubin_set_aside)
        return "unset CUDA_FORCE_PTX_JIT";
    if (e->forces_ptx && cause_is_absence(g->cause))
        return arena_printf(e->arena, "unset CUDA_FORCE_PTX_JIT, and %s", remedy(e->arena, g));
    return remedy(e->arena, g);
}
