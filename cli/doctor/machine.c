#include "doctor/machine.h"

#include "base/file.h"
#include "base/limits.h"
#include "base/tools.h"
#include "doctor/doctor.h"

#include <gnu/libc-version.h>
#include <stdlib.h>
#include <sys/utsname.h>

#define PRELOAD_FILE "/etc/ld.so.preload"
#define PRELOAD_SEPARATORS ": \t\n"

static text_list preloads_by_variable(struct arena *arena)
{
    const char *list = getenv("LD_PRELOAD");

    return text_split(arena, list ? list : "", PRELOAD_SEPARATORS);
}

static text_list preloads_by_file(struct arena *arena)
{
    struct error absent;
    struct span text;
    const bool exists = file_read(arena, PRELOAD_FILE, LIMIT_CONFIG_BYTES, &text, NULL, &absent);

    return text_split(arena, exists ? (const char *)text.data : "", PRELOAD_SEPARATORS);
}

text_list machine_preloads(struct arena *arena)
{
    const text_list later = preloads_by_file(arena);
    text_list all = preloads_by_variable(arena);

    for (size_t i = 0; i < later.count; i++)
        LIST_PUSH(arena, all, later.items[i]);
    return all;
}

static void examine_preloads(struct examination *e, text_list preloads, const char *where)
{
    for (size_t i = 0; i < preloads.count; i++)
        if (!text_equal(path_base_name(preloads.items[i]), "libcubinshim.so"))
            finding(e, FINDING_NOTE, "machine",
                    "another preload, in %s: %s; if it hooks CUDA too, try it both before and after the shim", where,
                    preloads.items[i]);
}

static bool variable_is_on(const char *name)
{
    const char *value = getenv(name);

    return value && text_equal(value, "1");
}

void examine_machine(struct examination *e)
{
    static const char *const tools[][2] = {{"nvcc", "`build`"}, {"nvdisasm", "instruction diffs"}};
    static const char *const variables[] = {"CUDA_VISIBLE_DEVICES", "CUDA_MODULE_LOADING", "CUDA_FORCE_PTX_JIT",
                                            "CUDA_DISABLE_PTX_JIT"};
    struct utsname system = {0};
    struct error err;
    const char *shim = find_shim(e->arena, &err);

    e->forces_ptx = variable_is_on("CUDA_FORCE_PTX_JIT");
    e->forbids_ptx = variable_is_on("CUDA_DISABLE_PTX_JIT");
    uname(&system);
    finding(e, FINDING_OK, "machine", "cubinshim " CUBINSHIM_VERSION " on Linux %s, %s, glibc %s", system.release,
            system.machine, gnu_get_libc_version());
    finding(e, shim ? FINDING_OK : FINDING_PROBLEM, "machine", "shim: %s", shim ? shim : err.text);
    for (size_t i = 0; i < COUNT_OF(tools); i++)
        if (tool_find(e->arena, tools[i][0]))
            finding(e, FINDING_OK, "machine", "%s: %s", tools[i][0], tool_find(e->arena, tools[i][0]));
        else
            finding(e, FINDING_NOTE, "machine", "%s is not installed; it is needed only for %s", tools[i][0],
                    tools[i][1]);
    for (size_t i = 0; i < COUNT_OF(variables); i++)
        if (getenv(variables[i]))
            finding(e, FINDING_NOTE, "machine", "%s=%s", variables[i], getenv(variables[i]));
    examine_preloads(e, preloads_by_variable(e->arena), "LD_PRELOAD");
    examine_preloads(e, preloads_by_file(e->arena), PRELOAD_FILE);
}
