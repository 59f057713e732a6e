/* nvcc, as `build` drives it from PTX on. After a failure, `output` holds what the compiler said. */
#pragma once

#include "base/text.h"
#include "build/compiler_flags.h"
#include "cubin/cubin.h"

/* What the target decides about a compile. */
struct compilation {
    struct arch arch, virtual_arch;
    bool relocatable, debug;
    const char *assembler_options; /* for ptxas, before the user's */
};

struct toolchain {
    struct arena *arena;
    const char *nvcc, *host_compiler;
    const char *directory; /* scratch */
    struct compiler_flags flags;
    uint64_t identity; /* of the compilers, the flags and the environment */
    const char *output;
    size_t scratch_files;
    struct table assemblies; /* by the hash of what ptxas is given */
};

bool toolchain_open(struct arena *arena, const char *nvcc, const struct compiler_flags *flags, struct toolchain *tools,
                    struct error *err);

/* "13.0.88", or NULL. */
const char *toolchain_version(const struct toolchain *tools);

/* A path in the scratch directory that has not been given before. */
const char *toolchain_scratch_path(struct toolchain *tools, const char *ending);

/* nvcc, with the phase and the flags that the compilation asks for. `virtual_only` makes it stop at PTX. */
text_list toolchain_command(const struct toolchain *tools, const char *phase, const struct compilation *how,
                            bool virtual_only);

/* What ptxas is given. */
struct assembly {
    struct span ptx;
    struct compilation how;
    text_list entries; /* only these kernels, unless it is empty */
    bool lasting;      /* no edit changes it, so it is worth caching */
    bool without_users_flags;
};

/* Lets it run beside other work until toolchain_assemble() asks for it. */
void toolchain_start_assembly(struct toolchain *tools, const struct assembly *assembly);
bool toolchain_assemble(struct toolchain *tools, const struct assembly *assembly, struct span *cubin,
                        struct error *err);

/* What the user's flags mean to ptxas: nvcc would store these with a program's PTX. */
bool toolchain_ptxas_options(struct toolchain *tools, const struct compilation *how, const char **options,
                             struct error *err);

bool toolchain_link(struct toolchain *tools, const span_list *cubins, struct arch arch, struct span *cubin,
                    struct error *err);
