/* The functions that the program has loaded, and when. If memory runs out, an explanation is only less exact. */
#pragma once

#include "rules/snapshot.h"

/* The rules under which the program loads something, and then each function in it. */
void seen_load(struct arena *arena, const struct snapshot *snapshot);
void seen_function(const char *name, uint64_t key_hash);

/* An image went to the driver without having been searched. The first reason is kept. */
void seen_unread_image(const char *reason);
const char *seen_unread_reason(void);

bool seen_any_load(void);
bool seen_key(const char *key);

/* Whether no load of a function with that key has seen this version of the file. */
bool seen_only_before(const char *key, const struct replacement *replacement);

/* One name for each base name, as far as there was room. */
text_list seen_samples(struct arena *arena);

/* As plan_host.other_body_seen. */
bool seen_other_body(void *context, const char *label, struct arch arch, uint64_t body_hash);
