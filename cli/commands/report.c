#include "report/report.h"

#include "base/command.h"
#include "base/file.h"
#include "base/text.h"
#include "code/input.h"
#include "timing/profile_table.h"

#include <stdio.h>
#include <unistd.h>

enum { FLAG_JSON, FLAG_HTML, FLAG_OUTPUT, FLAG_ALL, FLAG_FULL_NAMES };

#define SNIFFED_BYTES 64u

/* In `-o events.*.jsonl`, the shell makes an event file the output, and that one is not among the inputs. */
static bool check_output(const struct invocation *call, const char *output)
{
    struct open_file file;
    struct stat status;
    struct span start;

    if (!output || stat(output, &status) != 0 || !S_ISREG(status.st_mode))
        return true;
    if (!check_inputs_spared("-o", output, call->operands.items, call->operands.count, call->err) ||
        !file_open(call->arena, output, &file, call->err) ||
        !file_read_start(call->arena, &file, min64((uint64_t)file.status.st_size, SNIFFED_BYTES), &start, call->err))
        return false;

    const char *text = (const char *)text_without_byte_order_mark(start).data;
    return text[strspn(text, " \t\r\n")] != '{' ||
           invalid(call->err,
                   "-o %s would overwrite JSON, such as events or a replay's results; name the page after -o", output);
}

static bool write_page(const struct invocation *call, struct span page)
{
    if (flag_value(call, FLAG_OUTPUT))
        return write_output(call->arena, flag_value(call, FLAG_OUTPUT), page, call->err);
    fwrite(page.data, 1, page.size, stdout);
    return true;
}

static bool report(const struct invocation *call, int *status)
{
    const bool json = flag_value(call, FLAG_JSON), html = flag_value(call, FLAG_HTML);
    struct report read = {.arena = call->arena};

    (void)status;
    if (json && html)
        return invalid(call->err, "give only one of --json and --html");
    if (flag_value(call, FLAG_OUTPUT) && !html)
        return invalid(call->err, "-o names the page of --html; the other forms go to stdout");
    if (!check_output(call, flag_value(call, FLAG_OUTPUT)) || !report_read(&read, &call->operands, call->err))
        return false;
    if (html)
        return write_page(call, report_as_html(&read));
    if (json)
        report_print_json(&read);
    else
        report_print_text(&read, &(struct text_style){table_width(STDOUT_FILENO), flag_value(call, FLAG_ALL),
                                                      flag_value(call, FLAG_FULL_NAMES), isatty(STDOUT_FILENO)});
    return true;
}

const struct command report_command = {
    .name = "report",
    .usage = "[--json | --html [-o PAGE]] FILE...",
    .summary = "Sum up event files: what was spliced, refused or lacked code, the profile and A/B",
    .details =
        "It merges any number of processes, and also reads the file of a program that still runs or was killed.\n"
        "A FILE may also be the output of `replay --json`.\n\n"
        "Examples:\n"
        "  cubinshim run --dir patches --ab --report events.%p.jsonl -- mpirun -n 4 ./app\n"
        "  cubinshim report events.*.jsonl\n"
        "  cubinshim report --html events.*.jsonl replay.json -o report.html\n",
    .flags = {{"json", 0, NULL, "print JSON"},
              {"html", 0, NULL, "print one web page that needs no other file"},
              {"output", 'o', "PAGE", "write that page here instead"},
              {"all", 0, NULL, "cut no list short, not even that of the functions that were only loaded"},
              {"full-names", 0, NULL, "give whole names, and each kernel's shapes, library and dump file"}},
    .fewest_operands = 1,
    .most_operands = SIZE_MAX,
    .run = report,
};
