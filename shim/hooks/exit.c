/* Forked workers, such as those of Python's multiprocessing, end by _exit, which runs no destructor. */
#include "host/symbols.h"
#include "life/life.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

static void (*_Atomic next_exit)(int status);

/* Now, because _exit may be called where the loader's lock cannot be taken. */
__attribute__((constructor)) static void find_next_exit(void)
{
    dlsym_function *look_up = dlvsym(RTLD_NEXT, "dlsym", FIRST_DLSYM_VERSION);

    next_exit = look_up(RTLD_NEXT, "_exit");
}

// NOLINTBEGIN(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
__attribute__((visibility("default"))) void _exit(int status)
{
    life_end_abruptly();
    if (next_exit)
        next_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

__attribute__((visibility("default"))) void _Exit(int status)
{
    _exit(status);
}
// NOLINTEND(bugprone-reserved-identifier,readability-inconsistent-declaration-parameter-name)
