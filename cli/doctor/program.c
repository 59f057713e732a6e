#include "doctor/doctor.h"
#include "doctor/dynamic.h"
#include "doctor/runtime.h"

#include <sys/stat.h>
#include <sys/xattr.h>

void examine_program(struct examination *e, const char *path, struct span bytes)
{
    const struct dynamic dynamic = dynamic_read(e->arena, bytes);
    const size_t problems = e->problems;
    struct stat status;

    if (!dynamic.loadable)
        return;
    if (dynamic.machine != HOST_MACHINE)
        finding(e, FINDING_NOTE, "attachment",
                "it is for another kind of processor than this machine's, and needs that machine's shim; the libraries "
                "that it needs were not sought");
    if (dynamic.is_static)
        finding(e, FINDING_PROBLEM, "attachment",
                "it is statically linked, so nothing can be preloaded; link it dynamically (a static CUDA runtime is "
                "fine)");
    if ((stat(path, &status) == 0 && (status.st_mode & (S_ISUID | S_ISGID))) ||
        getxattr(path, "security.capability", NULL, 0) > 0)
        finding(e, FINDING_PROBLEM, "attachment",
                "it is setuid, setgid or has capabilities, so LD_PRELOAD and our variables are ignored; run a copy "
                "without them");
    if (has_old_runtime(bytes))
        finding(e, FINDING_PROBLEM, "attachment",
                "it uses a CUDA 11 runtime or older, which most likely loads kernels by a route that cannot be hooked; "
                "rebuild it with CUDA 12 or later");
    if (e->problems == problems)
        finding(e, FINDING_OK, "attachment", "the shim can attach");
}
