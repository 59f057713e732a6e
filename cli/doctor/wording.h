/* Says why a group of kernels cannot run, and what to do about it. */
#pragma once

#include "doctor/survey.h"

/* Losses of one holder that have the same cause and the same remedy. */
struct group {
    enum cause cause;
    unsigned sm;
    struct arch built; /* the first's */
    uint32_t amount;   /* the largest */
    text_list kernels, modules, forms, details;
    bool driver_loads, of_triton, cubin_set_aside;
};

/* The code to build for the device, with the `a` or `f` that the code was built with. */
struct arch arch_to_build(struct arch built, unsigned sm);

const char *cause_word(enum cause cause);
const char *damage_advice(bool of_triton);
const char *group_reason(const struct examination *e, const struct group *group);
const char *group_advice(const struct examination *e, const struct group *group);
