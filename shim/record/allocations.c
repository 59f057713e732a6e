#include "record/allocations.h"

#include "driver/driver.h"
#include "host/guest.h"

#include <unistd.h>

#define NAP_US 50

static _Atomic unsigned frees, holds;

/* False unless this device can read the address. The driver answers for any address, and logs no error. */
static bool ask_driver(uint64_t address, struct range *reserved, struct range *mapped)
{
    CUpointer_attribute questions[] = {CU_POINTER_ATTRIBUTE_ACCESS_FLAGS, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                                       CU_POINTER_ATTRIBUTE_RANGE_SIZE, CU_POINTER_ATTRIBUTE_MAPPING_BASE_ADDR,
                                       CU_POINTER_ATTRIBUTE_MAPPING_SIZE};
    uint64_t access = 0, start = 0, size = 0, mapping = 0, mapping_size = 0;

    if (DRIVER(cuPointerGetAttributes)(COUNT_OF(questions), questions,
                                       (void *[]){&access, &start, &size, &mapping, &mapping_size},
                                       address) != CUDA_SUCCESS ||
        !access || address - start >= size)
        return false;
    *reserved = (struct range){start, start + size};
    *mapped = address - mapping < mapping_size
                  ? (struct range){max64(start, mapping), min64(start + size, mapping + mapping_size)}
                  : *reserved;
    return true;
}

bool allocation_find(uint64_t address, struct range *allocation)
{
    struct range reserved, unused, next;

    if (!ask_driver(address, &reserved, allocation))
        return false;
    while (allocation->end < reserved.end && ask_driver(allocation->end, &unused, &next))
        allocation->end = next.end;
    while (allocation->start > reserved.start && ask_driver(allocation->start - 1, &unused, &next))
        allocation->start = next.start;
    return true;
}

bool allocation_is_mapped(struct range range)
{
    for (struct range unused, mapped; range.start < range.end; range.start = mapped.end)
        if (!ask_driver(range.start, &unused, &mapped))
            return false;
    return true;
}

void allocations_begin_free(void)
{
    frees++;
    while (holds) {
        const struct host_state host = host_state_save();

        usleep(NAP_US);
        host_state_restore(host);
    }
}

void allocations_end_free(void)
{
    frees--;
}

bool allocations_try_to_hold(void)
{
    holds++;
    if (frees == 0)
        return true;
    holds--;
    return false;
}

void allocations_let_go(void)
{
    holds--;
}

void allocations_restart(void)
{
    frees = holds = 0;
}
