/* ptxas: whether each that would be used knows the device, and whether PTX compiles. */
#pragma once

#include "doctor/doctor.h"

/* The one on PATH. After examine_driver(), which finds the devices. */
void examine_assemblers(struct examination *e);

/* After the operands: a Triton among them has shown which variable counts, and has had its findings. */
void examine_triton_variables(struct examination *e);

bool is_assembler_name(const char *path);

/* One that a package brings. It is read, and not run. `has_successor`: a ptxas-blackwell lies beside it. */
void examine_packaged_assembler(struct examination *e, const char *path, struct span bytes, bool has_successor);

struct assembly {
    enum { ASSEMBLY_IMPOSSIBLE, ASSEMBLY_FAILED, ASSEMBLY_DONE } outcome; /* impossible: no ptxas here can tell */
    const char *complaint;
    struct span cubin;
};

bool assembler_can_judge(const struct examination *e, unsigned sm, unsigned ptx_version);

enum assembly_depth { ASSEMBLY_PARSE, ASSEMBLY_COMPILE };

/* As the driver would for that device. `options` are those stored with the PTX. Parsing gives no cubin. */
struct assembly assemble(struct examination *e, struct arena *arena, struct span ptx, unsigned sm, const char *options,
                         enum assembly_depth depth);
