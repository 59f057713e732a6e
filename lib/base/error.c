#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;

    err->code = code;
    err->recompile_advice = NULL;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

void error_prefix(struct error *err, const char *format, ...)
{
    char context[sizeof err->text / 2];
    const struct error cause = *err;
    va_list args;

    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_set(err, cause.code, "%s: %s", context, cause.text);
    err->recompile_advice = cause.recompile_advice;
}

void error_add_way_out(struct error *err, const char *way_out)
{
    const size_t used = strlen(err->text);

    snprintf(err->text + used, sizeof err->text - used, "; %s", way_out);
}
