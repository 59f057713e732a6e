/* Threads of our own, on which the host's signals never land. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

bool thread_start(pthread_t *thread, void *(*work)(void *context), void *context);

/* Waits for the work. For NVIDIA's compiler, which needs more stack than a host's thread may have. */
bool run_on_large_stack(void *(*work)(void *context), void *context);
