#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

void error_set(struct error *err, enum error_code code, const char *format, ...)
{
    va_list args;

    err->code = code;
    err->recompile_advice = NULL;
    err->past_limit = false;
    err->passing = code == ERROR_MEMORY;
    va_start(args, format);
    vsnprintf(err->text, sizeof err->text, format, args);
    va_end(args);
}

bool errno_is_passing(int number)
{
    /* Network file systems have too many ways to fail for a list of those. */
    return number != ENOENT && number != ENOTDIR && number != EISDIR && number != EACCES && number != EPERM &&
           number != ELOOP && number != ENAMETOOLONG && number != ENXIO && number != ENODEV && number != EINVAL;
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
    err->past_limit = cause.past_limit;
    err->passing = cause.passing;
}

void error_add_way_out(struct error *err, const char *way_out)
{
    const size_t used = strlen(err->text);

    snprintf(err->text + used, sizeof err->text - used, "; %s", way_out);
}
