/* Where a finished donor's part of bank 3 (__constant__ data) and bank 4 (addresses) goes in the result. */
#pragma once

#include "splice/constant_places.h"
#include "splice/passes.h"

struct bank_plan {
    bool uses_addresses;
    bool adopts_addresses, adopts_constants; /* the module takes the donor's layout */
    uint64_t address_shift;                  /* if not 0, the donor's whole bank 4 goes there, after the target's */
    struct constant_places constants;        /* all zeros where the layouts agree, or the donor's is adopted */
};
