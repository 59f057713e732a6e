/* GPU architectures, and which code runs where. */
#pragma once

#include <stdbool.h>

struct arch {
    unsigned sm; /* 90 for sm_90; 0 for none */
    char suffix; /* 'a', 'f' or '\0' */
};

struct arch_name {
    char text[16];
};

struct arch_name arch_name(struct arch arch);

/* Accepts sm_120, SM120, 120, 12.0 and compute_120, each with an optional suffix. */
bool arch_parse(const char *text, struct arch *arch);

/* The same, for a .target: drivers still compile PTX that was written for the first GPUs. */
bool arch_parse_target(const char *text, struct arch *arch);

/* Whether code built for `replacement` may go into a cubin built for `target`. */
bool arch_fits(struct arch replacement, struct arch target);

bool arch_cubin_runs_on(struct arch cubin, unsigned device_sm);
bool arch_ptx_runs_on(struct arch ptx, unsigned device_sm);

/* Higher for newer code, and for `a`. Code of one rank is interchangeable. */
unsigned arch_rank(struct arch arch);

/* Of two entries that it can run, the driver takes the higher SM; then `a`, `f` and plain; and of equals, the first. */
bool arch_is_preferred(struct arch later, struct arch earlier);

static inline bool sm_is_12x(unsigned sm)
{
    return sm / 10 == 12;
}
