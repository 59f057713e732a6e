/* Feeds the log, the events and the files' fates from what happens to a kernel. */
#pragma once

#include "swap/second_image.h"

/* For SWAP_LOADS and SWAP_IS_PUBLISHED. Gives the new state. */
enum swap_state transition(struct second_image *image, enum swap_event event);
void transition_fails(struct second_image *image, const char *reason);

/* For changes that need no second image. No `outcomes` means the program's own code. */
void tell_running(const struct outcome *subject, const outcome_list *outcomes, bool at_load);
void tell_refused(const struct outcome *subject, const outcome_list *outcomes, const char *reason);

const char *way_out_of_swapping(const struct outcome *subject);
