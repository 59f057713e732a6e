/*
 * Second modules that only one executable's twins use, for kernels that read constants, so that no other stream's
 * copies reach them. Nodes that follow each other share one. Nodes that may run side by side cannot.
 */
#pragma once

#include "graphs/executables.h"

/* For the image's node of that number, loaded if it is missing. The executable is claimed. */
struct second_module *private_module(struct executable *executable, struct second_image *image, size_t number,
                                     struct error *err);

/* So that no launch has to: a load waits for the stream, which may be waiting for the launching thread. */
void privates_load_ahead(struct executable *executable);

/* No twin may name those that are retired. */
void privates_drop(struct executable *executable);
void privates_keep_only(struct executable *executable,
                        bool (*keep)(const struct second_image *image, const void *argument), const void *argument);
