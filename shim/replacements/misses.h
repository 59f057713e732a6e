/* At the end, tells of the replacements that never applied. */
#pragma once

#include "host/process.h"

void misses_report(void);
void misses_report_no_loads(const struct process *process);

/* After misses_report(), for a process whose loads came by other routes too. It takes the loader's lock. */
void misses_report_bypass(void);
