/*
 * A record's memory holds pointers, so it is replayed at its own addresses. The GPU shares those with the process, and
 * the driver gives out only what was free when it started.
 */
#pragma once

#include "replay/replay.h"

struct window {
    uint64_t start, end;
    bool held, reserved;
};

typedef LIST(struct window) window_list;

/* Keeps the process's own mappings away from them. Call it before much memory is allocated. */
window_list addresses_hold(const struct replay *replay);

/* In the worker: the first just before the driver starts, and the second before it makes a context. */
void addresses_let_go(const window_list *windows);
void addresses_reserve(const window_list *windows);

bool addresses_check(const window_list *windows, const struct record *record, struct error *err);
