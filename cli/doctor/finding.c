#include "base/output.h"
#include "cubin/names.h"
#include "doctor/doctor.h"

#include <stdarg.h>

#define INDENT "          "
#define OPERATIONS_OF_A_PROBLEM 12u
#define OPERATIONS_OF_A_NOTE 3u

/* The kernels that one template gives. */
struct operation {
    const char *first;
    size_t count;
};

const char *counted(struct arena *arena, size_t count, const char *noun)
{
    return arena_printf(arena, "%zu %s%s", count, noun, count == 1 ? "" : "s");
}

#define LABEL_BYTES 32

const char *progress_label(struct arena *arena, const char *text)
{
    const char *printable = text_printable(arena, text);
    size_t length = strnlen(printable, LABEL_BYTES);

    while (!text_can_be_cut_at(printable, length))
        length--;
    return arena_printf(arena, "%-*.*s", LABEL_BYTES, (int)length, printable);
}

void begin_subject(struct examination *e, const char *subject)
{
    e->subject = subject;
    e->said = (struct table){0};
    if (!e->findings.value)
        print_line("%s", subject);
}

static void print_operations(struct arena *arena, const text_list *kernels, size_t most)
{
    LIST(struct operation *) operations = {0};
    struct table by_name = {0};
    size_t unlisted = kernels->count;

    for (size_t i = 0; i < kernels->count; i++) {
        struct operation **slot = (struct operation **)table_slot(arena, &by_name, name_base(kernels->items[i]));

        if (!*slot) {
            *slot = ARENA_NEW(arena, struct operation, 1);
            (*slot)->first = kernels->items[i];
            LIST_PUSH(arena, operations, *slot);
        }
        (*slot)->count++;
    }
    for (size_t i = 0; i < operations.count && i < most; i++) {
        const struct operation *operation = operations.items[i];

        print_line(INDENT "  %s%s", short_name(arena, operation->first),
                   operation->count > 1 ? arena_printf(arena, " and %zu more of that name", operation->count - 1) : "");
        unlisted -= operation->count;
    }
    if (unlisted)
        print_line(INDENT "  ... and %s; --json lists them all", counted(arena, unlisted, "more kernel"));
}

static void add_finding(struct examination *e, struct arena *scratch, const struct full_finding *f)
{
    static const char *const words[] = {"ok", "note", "problem"};
    const struct json object = json_add_object(e->findings, NULL);

    json_add_text(object, "subject", e->subject);
    json_add_text(object, "severity", words[f->kind]);
    json_add_text(object, "cause", f->cause);
    json_add_text(object, "text", f->text);
    json_add_text(object, "advice", f->advice);
    json_add_text(object, "file", f->file);
    if (f->sm)
        json_add_text(object, "device", arch_name((struct arch){.sm = f->sm}).text);
    if (!f->kernels.count && !f->modules.count)
        return;
    json_add_texts(object, "modules", &f->modules);

    const struct json kernels = json_add_array(object, "kernels");
    for (size_t i = 0; i < f->kernels.count; i++) {
        const struct json kernel = json_add_object(kernels, NULL);

        json_add_text(kernel, "name", f->kernels.items[i]);
        json_add_text(kernel, "short", short_name(scratch, f->kernels.items[i]));
    }
}

static void print_finding(struct arena *scratch, const struct full_finding *f)
{
    static const char *const words[] = {"ok", "note", "PROBLEM"};
    static const enum colour colours[] = {PLAIN, YELLOW, RED};

    print_coloured(colours[f->kind], "  %-8s%s", words[f->kind], f->text);
    print_operations(scratch, &f->kernels, f->kind == FINDING_PROBLEM ? OPERATIONS_OF_A_PROBLEM : OPERATIONS_OF_A_NOTE);
    if (f->advice)
        print_line(INDENT "What to do: %s", f->advice);
}

void give_finding(struct examination *e, const struct full_finding *f)
{
    struct arena *scratch = arena_child(e->arena);

    e->problems += f->kind == FINDING_PROBLEM;
    if (e->findings.value)
        add_finding(e, scratch, f);
    else
        print_finding(scratch, f);
    arena_release(scratch);
}

void finding(struct examination *e, enum finding kind, const char *cause, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    const char *text = arena_vprintf(e->arena, format, args);
    va_end(args);
    if (table_add(e->arena, &e->said, span_of_text(text)))
        give_finding(e, &(struct full_finding){kind, cause, .text = text});
}
