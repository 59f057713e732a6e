/* The ways in which programs reach the driver. CALL(name)(...) goes by the chosen one. */
#pragma once

#define __CUDA_API_VERSION_INTERNAL // NOLINT(bugprone-reserved-identifier)
#include <cuda.h>
#include <stddef.h>

/* "linked", "dlsym", "look-up-v1" or "look-up-v2". Opens the driver and calls cuInit. */
void route_choose(const char *route);

void *route_find(const char *symbol);

#define CALL(name) ((__typeof__(name) *)route_find(#name))

/* With a NUL after it. */
char *read_whole_file(const char *path, size_t *size);

#define REQUIRE(condition) ((condition) ? (void)0 : requirement_failed(#condition, __LINE__))
_Noreturn void requirement_failed(const char *condition, int line);
