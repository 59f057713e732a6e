#include "doctor/doctor.h"

#include "base/command.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/tools.h"

#include <gnu/libc-version.h>
#include <stdlib.h>
#include <sys/utsname.h>
#include <unistd.h>

enum { FLAG_ARCH, FLAG_DRIVER };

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

static void examine_preloads(struct examination *e, const char *list, const char *where)
{
    char *rest = arena_strdup(e->arena, list);

    for (const char *item; (item = strsep(&rest, ": \t\n"));)
        if (item[0] && !text_equal(path_base_name(item), "libcubinshim.so"))
            finding(e, FINDING_NOTE,
                    "another preload, in %s: %s; if it hooks CUDA too, try it both before and after the shim", where,
                    item);
}

static void examine_machine(struct examination *e)
{
    static const char *const tools[][2] = {{"nvcc", "`build`"}, {"nvdisasm", "instruction diffs"}};
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING", "CUDA_FORCE_PTX_JIT"};
    struct utsname system = {0};
    struct error err;
    struct span text;
    const char *shim = find_shim(e->arena, &err);

    uname(&system);
    finding(e, FINDING_OK, "cubinshim " CUBINSHIM_VERSION " on Linux %s, %s, glibc %s", system.release, system.machine,
            gnu_get_libc_version());
    finding(e, shim ? FINDING_OK : FINDING_PROBLEM, "shim: %s", shim ? shim : err.text);
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (tool_find(e->arena, tools[i][0]))
            finding(e, FINDING_OK, "%s: %s", tools[i][0], tool_find(e->arena, tools[i][0]));
        else
            finding(e, FINDING_NOTE, "%s is not installed; it is needed only for %s", tools[i][0], tools[i][1]);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (getenv(variables[i]))
            finding(e, FINDING_NOTE, "%s=%s", variables[i], getenv(variables[i]));
    if (getenv("LD_PRELOAD"))
        examine_preloads(e, getenv("LD_PRELOAD"), "LD_PRELOAD");
    if (file_read(e->arena, "/etc/ld.so.preload", LIMIT_CONFIG_BYTES, &text, NULL, &err))
        examine_preloads(e, (const char *)text.data, "/etc/ld.so.preload");
}

static bool examine_configuration(struct examination *e, const struct invocation *call)
{
    const struct snapshot *snapshot = command_snapshot(call);

    if (!snapshot)
        return false;
    if (snapshot->config->problem)
        finding(e, FINDING_PROBLEM, "%s", snapshot->config->problem);
    for (enum option_id id = 0; id < OPTIONS; id++)
        finding(e, FINDING_OK, "%s: %s", option_specs[id].flag,
                setting_text(e->arena, id, &snapshot->config->settings.of[id]));
    for (size_t i = 0; i < snapshot->warnings.count; i++)
        finding(e, FINDING_PROBLEM, "%s", snapshot->warnings.items[i]);
    for (size_t i = 0; i < snapshot->rules.list.count; i++) {
        const struct rule *rule = &snapshot->rules.list.items[i];

        if (!rule->replacement->problem)
            finding(e, FINDING_OK, "replacement %s: %s, %zu function(s), %s", rule->replacement->name,
                    replacement_architectures(e->arena, rule->replacement), rule->replacement->keys.count,
                    rule->templates.count || rule->replacement->donors.items[0].note ? "with a template"
                                                                                     : "no template");
    }
    return true;
}

static bool is_script(const char *path)
{
    FILE *file = fopen(path, "re");
    const bool script = file && getc(file) == '#' && getc(file) == '!';

    if (file)
        fclose(file);
    return script;
}

static bool examine_file(struct examination *e, const char *name, struct error *err)
{
    const char *on_path = access(name, F_OK) == 0 ? NULL : tool_find(e->arena, name), *path = on_path ? on_path : name;
    struct input input;
    struct stat status;

    print_line("%s", path);
    e->said = (struct table){0};
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode) && is_script(path)) {
        finding(e, FINDING_NOTE,
                "it is a script, and the shim attaches to what it starts; ask about its interpreter or that program");
        return true;
    }
    if (!input_open(e->arena, path, true, &input, err))
        return false;
    if (input.bytes.data && !is_cubin(input.bytes))
        examine_program(e, &input);
    return examine_code(e, &input, err);
}

static bool doctor(const struct invocation *call, int *status)
{
    struct examination e = {.arena = call->arena};
    struct arch arch, version = {0};

    if (!flag_arch(call, FLAG_ARCH, &arch))
        return false;
    if (flag_value(call, FLAG_DRIVER) &&
        (!arch_parse(flag_value(call, FLAG_DRIVER), &version) || version.sm < 110 || version.suffix))
        return invalid(call->err, "--driver takes the CUDA version that nvidia-smi shows, such as 12.8");
    e.driver_version = flag_value(call, FLAG_DRIVER) ? version.sm : 0;
    if (arch.sm)
        LIST_PUSH(call->arena, e.devices, arch.sm);
    print_line("This machine");
    examine_machine(&e);
    examine_driver(&e, !call->operands.count && !arch.sm);
    print_line("Configuration");
    if (!examine_configuration(&e, call))
        return false;
    for (size_t i = 0; i < call->operands.count; i++)
        if (!examine_file(&e, call->operands.items[i], call->err))
            return false;
    *status = e.problems ? EXIT_REFUSED : EXIT_DONE;
    return true;
}

const struct command doctor_command = {
    .name = "doctor",
    .usage = "[FILE...] [--arch SM] [--driver VERSION]",
    .summary = "Check this machine, and explain why a file would not load or a program not be hooked",
    .details = "The exit status is 1 if it finds a problem. Its output is meant to be pasted into a bug report.\n\n"
               "Examples:\n"
               "  cubinshim doctor ./app\n"
               "  cubinshim doctor kernel.cubin --arch sm_121\n",
    .flags = {{"arch", 0, "SM", "judge by this device instead of this machine's"},
              {"driver", 0, "VERSION", "judge by a driver for this CUDA version, such as 12.8"}},
    .settings = 1u << OPTION_CONFIG | 1u << OPTION_DIR,
    .most_operands = SIZE_MAX,
    .run = doctor,
};
