#include "base/output.h"
#include "doctor/doctor.h"

#include <stdarg.h>

void finding(struct examination *e, enum finding kind, const char *format, ...)
{
    static const char *const words[] = {"ok", "note", "PROBLEM"};
    static const enum colour colours[] = {PLAIN, YELLOW, RED};
    va_list args;

    va_start(args, format);
    const char *text = arena_vprintf(e->arena, format, args);
    va_end(args);
    e->problems += kind == FINDING_PROBLEM;
    if (table_add(e->arena, &e->said, span_of_text(text)))
        print_coloured(colours[kind], "  %-8s%s", words[kind], text);
}
