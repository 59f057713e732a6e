/* How a cubin was compiled, as far as it says. CUDA 12 records little for sm_90 and older. */
#pragma once

#include "cubin/cubin.h"

struct recipe {
    const char *toolkit; /* "13.0.88", or only "12.9"; NULL if it does not say */
    struct arch arch;    /* with the `f`, which a cubin's header lacks */
    unsigned virtual_sm; /* of the PTX, whose suffix is not recorded; or 0 */
    bool tools_known;    /* the rest is recorded, and not guessed */
    bool separate;       /* with -rdc. The result of -dlto says nothing of that, and looks like one whole file */
    bool extensible;     /* with -ewp */
    bool debug;          /* with -G; of linked files, all */
    const char *assembler_options; /* those that change code; "" if linked files differ in them */
};

struct recipe cubin_recipe(struct arena *arena, const struct cubin *cubin);
