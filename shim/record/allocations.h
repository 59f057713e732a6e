/* The memory that the driver knows, and that another thread may free at any moment. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct range {
    uint64_t start, end;
};

/* Under the virtual memory calls a tensor can span chunks, so the chunks that touch count as one allocation. */
bool allocation_find(uint64_t address, struct range *allocation);

bool allocation_is_mapped(struct range range);

/*
 * A record has memory that its launch does not use, and reading that as it goes would crash the program. So a call
 * that frees waits for the copies that are under way, and no copy begins during such a call.
 */
void allocations_begin_free(void);
void allocations_end_free(void);
bool allocations_try_to_hold(void);
void allocations_let_go(void);

/* In a forked child. */
void allocations_restart(void);
