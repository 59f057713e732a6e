/* A kernel's bank 2, while relocatable functions add their jump tables and literals to it. */
#pragma once

#include "splice/passes.h"

/* All zeros is an empty one. In Mercury's copy a jump table is zeros, with a relocation for each entry. */
struct literal_bank {
    struct buffer bytes[SIDES];
    relocation_list jumps; /* Mercury's, by the result's symbols */
    uint32_t alignment;
    const struct cubin *twin_home; /* and in it `twin`, a Mercury section that has gone into the bank, or 0 */
    uint32_t twin;
};

typedef LIST(struct literal_bank *) literal_bank_list;

/* What a kernel of the target has, for those of the result's `functions` that stay. */
struct literal_bank literals_kept(struct splice *s, uint32_t kernel, const id_list *functions);

/* Puts a donor function's at one offset, `base`, in the banks of all the kernels that can call it. */
bool literals_place(struct splice *s, uint32_t donor_function, const literal_bank_list *banks, uint64_t *base);

/* Gives it to the result's kernel. */
void literals_install(struct splice *s, uint32_t kernel, const struct literal_bank *bank);
