/* A project's nvcc command line, sorted into what `build` passes on and what it only learns from. */
#pragma once

#include "base/arena.h"
#include "cubin/arch.h"

struct gencode {
    struct arch virtual_arch, real;
};

struct compiler_flags {
    text_list words; /* to pass on; an include directory is two words, of which the first is "-I" */
    LIST(struct gencode) gencodes;
    struct arch virtual_arch; /* from -arch=compute_NN with no -code, which overrules the target; or sm 0 */
    bool separate, debug;
    const char *host_compiler; /* or NULL */

    /* From compile_commands.json; else NULL. */
    const char *directory; /* in which the compiler runs */
    const char *nvcc;
    bool project_debug;         /* its -G, which the target may show to be another configuration's */
    const char *spelled_source; /* what __FILE__ is */
};

/* `directory` is the one that their relative paths start from. Response files are read. */
bool compiler_flags_add(struct arena *arena, struct compiler_flags *flags, const text_list *words,
                        const char *directory, struct error *err);

/* Resolved; those that do not exist are left out. */
text_list compiler_flags_include_directories(struct arena *arena, const struct compiler_flags *flags);

/* The virtual architecture that the flags make `real` code from; sm 0 if they do not say. */
struct arch compiler_flags_virtual_arch(const struct compiler_flags *flags, struct arch real);

/* __CUDA_ARCH_LIST__ as the project has it, if that holds `virtual_sm`; else NULL. */
const char *compiler_flags_arch_list(struct arena *arena, const struct compiler_flags *flags, unsigned virtual_sm);
