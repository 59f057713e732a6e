/*
 * Records one launch: begin, let the original run once, and end. Nothing is written to the GPU, so the program computes
 * what it would have. Whatever fails is said, and costs only the record.
 */
#pragma once

#include "record/describe.h"
#include "record/sampler.h"

/* Takes what is due, if that kernel can be recorded now. Then recording_begin() or recorder_skip() must follow. */
bool recorder_accepts(struct kernel *kernel, const struct due *due);

void recorder_skip(struct kernel *kernel, const struct due *due, const char *reason);

/* Counts other time for which the program was held up against the budget. */
void recorder_charge(int64_t ns);

/* NULL if the launch is skipped. */
struct recording *recording_begin(const struct recorded_launch *launch, const struct due *due);

/* `result` is the launch's. */
void recording_end(struct recording *recording, CUresult result);

/* At the end of the process. */
void recorder_report(void);

/* In a forked child. */
void recorder_restart(void);
