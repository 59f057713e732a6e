/* Judges one module for one device: which code the driver would take, and which of its kernels would then fail. */
#pragma once

#include "doctor/doctor.h"
#include "doctor/prober.h"

enum cause {
    /* The module has nothing for the device. The last three say why building it again may not help. */
    CAUSE_NO_CODE,
    CAUSE_NO_CODE_DATA, /* it has variables, and no kernel */
    CAUSE_NO_CODE_TCGEN05,
    CAUSE_NO_CODE_WGMMA,
    CAUSE_NO_CODE_SHARED,

    CAUSE_MISLABELLED,
    CAUSE_TCGEN05,
    CAUSE_STATIC_SHARED,
    CAUSE_TRITON_SHARED,
    CAUSE_ABSOLUTE_SYMBOL,
    CAUSE_UNDEFINED_SYMBOL,
    CAUSE_PTX_TOO_NEW,
    CAUSE_PTX_MARKED,
    CAUSE_PTX_NEEDS_TARGET,
    CAUSE_PTX_REJECTED,
    CAUSE_PTX_DISABLED,
    CAUSE_DAMAGED,
    CAUSE_DRIVER_REFUSES,
    CAUSE_DRIVER_CRASHES,
    CAUSES,
};

static inline bool cause_is_absence(enum cause cause)
{
    return cause <= CAUSE_NO_CODE_SHARED;
}

struct fault {
    enum cause cause;
    const char *kernel; /* NULL if the module has none, or their names are not known */
    const char *detail; /* a symbol, or a tool's complaint; or NULL */
    uint32_t amount;    /* bytes, or a PTX version; or 0 */
};

enum verdict {
    VERDICT_CUBIN,          /* it loads, from a cubin */
    VERDICT_PTX,            /* it loads, from PTX that was compiled to find out */
    VERDICT_PTX_UNCOMPILED, /* its PTX's version and target fit, and it may have been parsed */
    VERDICT_REFUSED,        /* the driver refuses it, or one of its kernels */
    VERDICT_TILE_IR,
    VERDICT_LTO,
    VERDICT_UNREAD, /* its label fits, but our reader cannot take it */
    VERDICTS,
};

struct module {
    const struct image *image;
    unsigned sm;
    bool is_part;           /* of a file that is linked before it is loaded */
    uint32_t triton_shared; /* the dynamic shared memory that Triton launches it with; or 0 */
    size_t *ptx_budget;     /* is spent */
    bool checks_all_ptx;    /* past the budget too, as far as parsing it can */
};

struct judgement {
    enum verdict verdict;
    text_list running; /* kernels */
    LIST(struct fault) faults;
    text_list forms;      /* all that it holds, as entry_form() names it */
    struct arch built;    /* of the entry that was judged: the one that would run, or the closest */
    bool specialised;     /* made for other chips in particular, and not for every chip that its builder knew */
    bool by_linker;       /* it has no code for the device, and the closest is nvlink's work */
    bool cubin_set_aside; /* one fits, but CUDA_FORCE_PTX_JIT is set */
    uint64_t parameters;  /* of a bare cubin: a hash of the sizes of its kernels' parameters */
    bool ptx_parsed;      /* without error, where it was not compiled */
    unsigned ptx_version;
    bool has_reserved_symbols;
    struct answer answer; /* the driver's */
};

struct judgement judge_module(struct examination *e, struct arena *arena, const struct module *module);
