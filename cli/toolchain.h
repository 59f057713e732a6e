/* nvcc, as `build` drives it. After a failure, `output` holds what the compiler said. */
#pragma once

#include "base/text.h"
#include "cubin/cubin.h"

struct toolchain {
    struct arena *arena;
    const char *nvcc;
    const char *directory;      /* scratch */
    text_list flags;            /* the user's, without those that choose architectures */
    struct arch virtual_arch;   /* of the PTX, if the user says */
    struct arch module_arch;    /* likewise, if the module does */
    const char *compiled_as;    /* the path that every source stands in for */
    const char *module_options; /* for ptxas, before the user's; may be NULL */
    const char *output;
    struct table translations; /* source, architecture and -rdc -> PTX */
};

bool toolchain_open(struct arena *arena, const char *nvcc, const text_list *flags, const char *compiled_as,
                    struct toolchain *tools, struct error *err);

static inline bool source_is_ptx(const char *path)
{
    return text_ends_with_any_case(path, ".ptx");
}

/* The architecture of the PTX from which code for `arch` is made. */
struct arch toolchain_virtual_arch(const struct toolchain *tools, struct arch arch);

bool toolchain_to_ptx(struct toolchain *tools, const char *source, struct arch arch, bool relocatable, struct span *ptx,
                      struct error *err);

/* Only the kernels in `entries`, unless that is empty. */
bool toolchain_assemble(struct toolchain *tools, struct span ptx, struct arch arch, bool relocatable,
                        const text_list *entries, struct span *cubin, struct error *err);

/* What the user's flags mean to ptxas: nvcc would store these with a program's PTX. */
bool toolchain_ptxas_options(struct toolchain *tools, struct arch arch, const char **options, struct error *err);

bool toolchain_link(struct toolchain *tools, const span_list *cubins, struct arch arch, struct span *cubin,
                    struct error *err);

/* The host's side, with a section for each function and, where it can be done, without line numbers. */
bool toolchain_host_object(struct toolchain *tools, const char *source, struct arch arch, bool relocatable,
                           struct span *object, struct error *err);
