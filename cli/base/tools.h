/* Other programs: finding and running NVIDIA's tools, and preloading the shim into the user's. */
#pragma once

#include "base/arena.h"

/* ---- locate.c ---- */

/*
 * The first of: PATH; $CUDA_HOME; NVIDIA's wheels in this command's Python environment; /usr/local/cuda, unless
 * $CUDA_HOME is set; NVIDIA's wheels in an environment that is on PATH. NULL if it is nowhere.
 */
const char *tool_find(struct arena *arena, const char *name);

/* The shim that belongs to this command: beside it in a build tree, or in ../lib or ../libexec once installed. */
const char *find_shim(struct arena *arena, struct error *err);

/* ---- tools.c ---- */

/* Runs the program without a shell, and gives what it wrote to both its streams. False if it did not exit with 0. */
bool tool_run(struct arena *arena, const text_list *arguments, const char **output);

/* The same in two steps, so that several run at once. The start waits for a free core. `directory` may be NULL. */
struct tool *tool_start(struct arena *arena, const text_list *arguments, const char *directory);
bool tool_finish(struct tool *tool, const char **output);

/* A private directory in `parent`, or else in $TMPDIR, that goes with its files when the arena does; or NULL. */
const char *scratch_directory(struct arena *arena, const char *parent, struct error *err);

#define ARGUMENTS(arena, list, ...) arguments_add(arena, list, (const char *const[]){__VA_ARGS__, NULL})
void arguments_add(struct arena *arena, text_list *list, const char *const *words);

/* ---- preload.c ---- */

/* Adds the shim to this process's LD_PRELOAD. */
bool preload_shim(struct arena *arena, struct error *err);
