/* Whether any of a snapshot's files has been overwritten in place, without asking each of very many. */
#pragma once

#include "rules/snapshot.h"

/* Gives the answer of snapshot_files_changed(). */
bool overwrites_found(const struct snapshot *snapshot);
