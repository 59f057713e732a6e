/* What each GPU has, and what each CUDA release knows. Releases and PTX versions are written as 130 for 13.0. */
#pragma once

#include "cubin/arch.h"

#include <stdint.h>

#define VERSION_FORMAT "%u.%u"
#define VERSION_PARTS(version) (version) / 10, (version) % 10

static inline unsigned sm_family(unsigned sm)
{
    return sm / 10;
}

/* The most that one block can have, from the CUDA Programming Guide's table of compute capabilities. */
static inline uint32_t most_shared_bytes(unsigned sm)
{
    const unsigned kilobytes = sm == 75 ? 64 : sm == 80 || sm == 87 ? 163 : sm < 90 || sm_is_12x(sm) ? 99 : 227;

    return kilobytes * 1024;
}

static inline bool has_tensor_memory(unsigned sm)
{
    return sm_family(sm) == 10 || sm_family(sm) == 11;
}

/* The first release that compiles for the chip, in its `a` form if it has one. 0 for a chip that is not known here. */
static inline unsigned first_release_for(unsigned sm)
{
    switch (sm) {
    case 86:
        return 111;
    case 87:
        return 114;
    case 89:
        return 118;
    case 90:
        return 120;
    case 100:
    case 120:
        return 128;
    case 103:
    case 121:
        return 129;
    case 110:
        return 130;
    default:
        return 0;
    }
}

/* sm_90 was known one release before sm_90a. */
static inline unsigned first_driver_for(unsigned sm)
{
    return sm == 90 ? 118 : first_release_for(sm);
}

/* From the PTX ISA's release history. */
static inline unsigned newest_ptx(unsigned release)
{
    return release - 40 - (release >= 126 && release <= 129);
}

static inline unsigned first_release_with_ptx(unsigned version)
{
    return version + 40 + (version >= 86 && version <= 88);
}
