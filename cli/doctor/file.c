#include "base/output.h"
#include "base/tools.h"
#include "doctor/doctor.h"

#include <sys/stat.h>
#include <unistd.h>

static bool is_script(const char *path)
{
    FILE *file = fopen(path, "re");
    const bool script = file && getc(file) == '#' && getc(file) == '!';

    if (file)
        fclose(file);
    return script;
}

bool examine_file(struct examination *e, const char *name, struct error *err)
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
