/* What keeps the kernels of one cubin or PTX text from running on a device. Each adds to the judgement. */
#pragma once

#include "doctor/module.h"

/* For a cubin that the driver takes for the device. */
void judge_kernels(struct arena *arena, const struct module *module, const struct cubin *cubin, struct judgement *j);

/* For code that it does not take. Each kernel gets a fault, or without kernels each variable. */
void judge_foreign_cubin(struct arena *arena, unsigned sm, const struct cubin *cubin, struct judgement *j);
void judge_foreign_ptx(struct arena *arena, unsigned sm, struct span ptx, struct judgement *j);

text_list ptx_kernels(struct arena *arena, struct span ptx);

/* Gives each kernel the fault, or the module if there are none. */
void blame_kernels(struct arena *arena, text_list kernels, struct fault fault, struct judgement *j);
