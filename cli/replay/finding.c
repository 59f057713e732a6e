#include "replay/replay.h"

#include <stdio.h>

const char *const verdict_names[VERDICTS] = {"identical", "close", "vacuous", "unchecked", "differs", "failed"};

void finding_set(struct finding *finding, enum verdict verdict, const char *format, ...)
{
    va_list args;

    finding->verdict = verdict;
    va_start(args, format);
    vsnprintf(finding->reason, sizeof finding->reason, format, args);
    va_end(args);
}
