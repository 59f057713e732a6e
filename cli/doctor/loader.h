/* Finds libraries where glibc's dynamic loader would, without loading or running anything. */
#pragma once

#include "doctor/doctor.h"
#include "doctor/dynamic.h"

struct needer {
    const char *path;
    const char *origin; /* what $ORIGIN stands for; NULL for a file in a wheel */
    struct dynamic dynamic;
    const struct needer *parent; /* that brought it in; or NULL */
};

/* NULL if the loader would not find it. What it finds may be a file that it then fails on. */
const char *loader_find(struct examination *e, const struct needer *needer, const char *name);

/* Each file of that name in LD_LIBRARY_PATH, the loader's cache and the system's directories, in that order. */
text_list loader_find_all(struct examination *e, const char *name);

/* The libraries whose names start so, in all of those places and in the CUDA toolkits. */
text_list loader_find_similar(struct examination *e, const struct needer *needer, const char *prefix);
