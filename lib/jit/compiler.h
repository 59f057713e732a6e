/*
 * The driver's own PTX compiler. Its library exports NVIDIA's documented nvPTXCompiler calls, and with the driver's
 * options these give the very cubin that a load would run. cuLink does not: it makes relocatable code.
 */
#pragma once

#include "base/arena.h"
#include "cubin/arch.h"

#include <stdatomic.h>

/* How many threads are inside the compiler. Its destructors must not run meanwhile: the process would abort. */
extern atomic_int jit_users;

/* This thread's compilations end early once the flag is set, if the driver is new enough. */
void jit_cancel_when(const atomic_bool *flag);

/* Takes the dynamic loader's lock the first time. */
bool jit_open(struct error *err);

/* What the driver compiles PTX for on that device: its `a` form wherever there is one. */
struct arch jit_arch(unsigned device_sm);

/* `options` are ptxas's, between blanks. Of two that disagree, the later holds. */
bool jit_compile(struct arena *arena, struct span ptx, struct arch arch, const char *options, struct span *cubin,
                 struct error *err);

#define JIT_RELOCATABLE "--compile-only"

bool jit_options_are_relocatable(struct arena *arena, const char *options);

/* Without those that ask for relocatable code. */
const char *jit_options_for_any_code(struct arena *arena, const char *options);
