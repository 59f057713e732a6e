/* What nvlink does with each relocation of relocatable code. */
#pragma once

#include "cubin/records.h"

enum link_action {
    LINK_UNKNOWN,
    LINK_KEEP,    /* for the loader, under link_kept_type() */
    LINK_DROP,    /* the code stays as it is */
    LINK_RESOLVE, /* an offset in constant or shared memory goes into the code */
};

enum link_action link_action(const struct cubin *cubin, const struct relocation *relocation);
uint32_t link_kept_type(uint32_t type);

/* Writes `offset` in `bank` into the instruction. False if that lies outside the code, or the offset does not fit. */
bool link_resolve(uint8_t *code, size_t size, const struct relocation *relocation, unsigned bank, uint64_t offset);

/* Likewise into a capsule, whose field for it lies at `position`. False also if that does not hold zeros. */
bool link_resolve_in_capsule(uint8_t *capsule, size_t size, size_t position, const struct relocation *relocation,
                             uint64_t offset);

/* The offset that linking wrote into the code for a relocation of `unlinked`. */
bool link_read_offset(struct span unlinked, struct span linked, const struct relocation *relocation, uint64_t *offset);

static inline size_t link_capsule_width(const struct relocation *relocation)
{
    return relocation->type == R_MERCURY_ABS16 ? sizeof(uint16_t) : sizeof(uint32_t);
}

static inline bool symbol_is_shared(const struct symbol *symbol)
{
    return symbol_type(symbol) == STT_CUDA_OBJECT &&
           (symbol->entry[SASS].other & STO_CUDA_SPACE_MASK) == STO_CUDA_SHARED;
}
