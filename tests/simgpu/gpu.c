/* The simulated GPU's life: which chip it is, the thread that does its work, its lock, and its end. */
#include "settings.h"
#include "simgpu.h"

#include <fenv.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <sysexits.h>
#include <unistd.h>

enum { IDLE_MICROSECONDS = 50, MESSAGE_SIZE = 512 };

static const struct chip chips[] = {
    {90, "GH100", 0x180, 0, 0x900, 64, 0xcbc0, 0xc8b5, 0xc86f, 0xc661, 0x210, 0x118},
    {100, "GB100", 0x1a0, 0, 0xa00, 64, 0xcdc0, 0xc9b5, 0xc96f, 0xc661, 0x380, 0x298},
    {120, "GB202", 0x1b0, 2, 0xa04, 48, 0xcec0, 0xcab5, 0xca6f, 0xc761, 0x380, 0x298},
    {121, "GB10", 0x1b0, 11, 0xc01, 48, 0xcec0, 0xcab5, 0xca6f, 0xc761, 0x380, 0x298},
};

const struct chip *chip;
int trace_level;
u64 clock_ns = 1000000000;
bool executes;

static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static atomic_int waiting_for_lock;
static _Atomic pid_t owner; /* a child has a copy of the GPU's state, but not its thread */

void gpu_lock(void)
{
    waiting_for_lock++;
    pthread_mutex_lock(&lock);
    waiting_for_lock--;
}

void gpu_unlock(void)
{
    pthread_mutex_unlock(&lock);
}

bool gpu_is_wanted(void)
{
    return waiting_for_lock;
}

/* Without the program's exit handlers, which would wait for the GPU. */
void stop(const char *format, ...)
{
    char message[MESSAGE_SIZE];
    va_list more;

    va_start(more, format);
    vsnprintf(message, sizeof message, format, more);
    va_end(more);
    dprintf(STDERR_FILENO, "simgpu: %s\n", message);
    for (;;)
        syscall(SYS_exit_group, EX_SOFTWARE);
}

void *allocate(size_t size)
{
    void *made = calloc(1, size);

    if (!made)
        stop("out of memory");
    return made;
}

u64 hash_of(const void *bytes, size_t size)
{
    u64 hash = 0xcbf29ce484222325; /* FNV-1a */

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const u8 *)bytes)[i]) * 0x100000001b3;
    return hash;
}

static void *work(void *unused)
{
    fesetenv(FE_DFL_ENV); /* the program may round otherwise, or flush subnormal numbers */
    for (;;) {
        gpu_lock();
        const bool busy = channels_advance();
        gpu_unlock();
        if (!busy)
            usleep(IDLE_MICROSECONDS);
        while (waiting_for_lock) /* a mutex is not fair, and a kernel may be waiting for what the host does next */
            sched_yield();
    }
    return unused;
}

static int number_in(const char *variable)
{
    const char *text = getenv(variable);

    return text ? (int)strtol(text, NULL, 10) : 0;
}

void gpu_start(void)
{
    sigset_t all, before;
    pthread_t thread;

    if (chip)
        return;
    for (size_t i = 0; i < COUNT(chips); i++)
        if (chips[i].sm == number_in(SM_VARIABLE))
            chip = &chips[i];
    if (!chip)
        stop(SM_VARIABLE " must be 90, 100, 120 or 121");
    trace_level = number_in("SIMGPU_TRACE");
    executes = getenv(DISASSEMBLER_VARIABLE);
    owner = getpid();
    memory_start();

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, work, NULL))
        stop("cannot start the GPU's thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* Logs what a program submitted and did not wait for. Nobody will read its results, and it may never end. */
__attribute__((destructor)) void gpu_drain(void)
{
    if (owner != getpid())
        return;
    gpu_lock();
    executes = false;
    while (channels_advance())
        continue;
    gpu_unlock();
}
