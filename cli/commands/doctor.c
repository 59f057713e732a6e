#include "doctor/doctor.h"

#include "base/command.h"
#include "base/output.h"
#include "doctor/assembler.h"

#include <stdlib.h>

enum { FLAG_ARCH, FLAG_DRIVER, FLAG_PTX, FLAG_JSON };

#define USUAL_PTX_MIB 2u
#define OLDEST_DRIVER_MAJOR 11u
#define NEWEST_DRIVER_MAJOR 99u /* the driver's own number, such as 580.9, is not what is meant */

static bool read_ptx_budget(const struct invocation *call, size_t *budget)
{
    const char *text = flag_value(call, FLAG_PTX);
    char *end = NULL;

    if (!text || text_equal(text, "all")) {
        *budget = text ? SIZE_MAX : (size_t)USUAL_PTX_MIB << 20;
        return true;
    }
    *budget = min64(strtoul(text, &end, 10), UINT32_MAX) << 20;
    return (is_digit(text[0]) && !*end) || invalid(call->err, "--ptx takes a number of MiB, or `all`");
}

static bool read_driver_version(const struct invocation *call, unsigned *version)
{
    const char *text = flag_value(call, FLAG_DRIVER);
    char *end;

    if (!text)
        return true;

    const unsigned long major = strtoul(text, &end, 10);
    if (major < OLDEST_DRIVER_MAJOR || major > NEWEST_DRIVER_MAJOR || end[0] != '.' || !is_digit(end[1]) || end[2])
        return invalid(call->err, "--driver takes the CUDA version that nvidia-smi shows, such as 12.8");
    *version = (unsigned)major * 10 + (unsigned)(end[1] - '0');
    return true;
}

static bool read_flags(const struct invocation *call, struct examination *e)
{
    struct arch arch;

    if (!flag_arch(call, FLAG_ARCH, &arch) || !read_ptx_budget(call, &e->ptx_budget) ||
        !read_driver_version(call, &e->driver_version))
        return false;
    if (arch.sm)
        LIST_PUSH(call->arena, e->devices, arch.sm);
    return true;
}

static bool doctor(const struct invocation *call, int *status)
{
    const struct json root = json_new(call->arena);
    struct examination e = {.arena = call->arena};

    if (!read_flags(call, &e))
        return false;
    if (flag_value(call, FLAG_JSON)) {
        e.findings = json_add_array(root, "findings");
        e.files = json_add_array(root, "files");
    }
    begin_subject(&e, "This machine");
    examine_machine(&e);
    examine_driver(&e, !call->operands.count && !e.devices.count);
    examine_assemblers(&e);
    begin_subject(&e, "Configuration");

    const struct snapshot *snapshot = command_snapshot(call, command_environment(call));
    if (!snapshot)
        return false;
    examine_configuration(&e, snapshot);
    for (size_t i = 0; i < call->operands.count; i++)
        if (!examine_operand(&e, call->operands.items[i], call->err))
            return false;
    examine_triton_variables(&e);
    json_add_integer(root, "problems", e.problems);
    if (flag_value(call, FLAG_JSON))
        print_json(root);
    else if (call->operands.count)
        print_line("%s found.", e.problems ? counted(call->arena, e.problems, "problem") : "No problem was");
    *status = e.problems ? EXIT_REFUSED : EXIT_DONE;
    return true;
}

const struct command doctor_command = {
    .name = "doctor",
    .usage = "[PATH...] [--arch SM] [--driver VERSION] [--ptx MIB] [--json]",
    .summary = "Check this machine, and say which kernels cannot run on it, why, and what to do",
    .details = "A PATH is a program or library, with the libraries that it needs; a directory, such as a package, a\n"
               "Python environment or Triton's cache; a wheel; or a cubin, fatbin or PTX file. None of it is run.\n"
               "The exit status is 1 if it finds a problem. Its output is meant to be pasted into a bug report.\n\n"
               "Examples:\n"
               "  cubinshim doctor ./app\n"
               "  cubinshim doctor .venv ~/.triton/cache\n"
               "  cubinshim doctor package.whl --arch sm_121 --driver 13.0\n",
    .flags = {{"arch", 0, "SM", "judge by this device instead of this machine's"},
              {"driver", 0, "VERSION", "judge by a driver for this CUDA version, such as 12.8, and ask none"},
              {"ptx", 0, "MIB",
               "compile this much of each file's PTX and parse the rest (default 2; or `all`; 0 does neither)"},
              {"json", 0, NULL, "print JSON, with every kernel"}},
    .settings = 1u << OPTION_CONFIG | 1u << OPTION_DIR,
    .most_operands = SIZE_MAX,
    .run = doctor,
};
