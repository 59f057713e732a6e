/* Which CUDA runtime a program or library uses, and whether the driver is new enough for it. */
#pragma once

#include "doctor/loader.h"

/* The files whose runtime is too new for the driver. */
struct late_runtimes {
    text_list files;
    unsigned major; /* the newest among them */
};

/* 12 for libcudart.so.12, and 0 for the name of any other library. */
unsigned runtime_major(const char *name);

/* Whether the static runtime is linked into it. */
bool embeds_runtime(struct span bytes);

/* A runtime from before CUDA 12 asks the driver for no library call, and loads its kernels by a private route. */
bool has_old_runtime(struct span bytes);

void runtime_check(struct examination *e, const struct needer *file, struct span bytes, struct late_runtimes *late);
void runtime_report(struct examination *e, const struct late_runtimes *late);
