#include "base/output.h"
#include "build/build.h"

#include <stdarg.h>

void build_say_once(struct build *b, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const char *text = arena_vprintf(b->arena, format, args);
    va_end(args);
    if (table_add(b->arena, &b->said, span_of_text(text)))
        print_message("%s", text);
}
