#include "driver.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

/* Not a mutex: ThreadSanitizer would take that for ordering, and miss races in the shim. */
static bool locked;
static const char *directory, *failing_call;
static long failing_number, failing_code = CUDA_ERROR_UNKNOWN, calls;
static _Thread_local int saved_errno;

static void lock(void)
{
    while (__atomic_test_and_set(&locked, __ATOMIC_ACQUIRE))
        sched_yield();
}

static void unlock(void)
{
    __atomic_clear(&locked, __ATOMIC_RELEASE);
}

double setting(const char *name, double fallback)
{
    const char *text = getenv(name);

    return text ? strtod(text, NULL) : fallback;
}

__attribute__((constructor)) static void start(void)
{
    directory = getenv("TEST_DRIVER_LOG");
    failing_call = getenv("TEST_DRIVER_FAIL_CALL");
    failing_number = (long)setting("TEST_DRIVER_FAIL_NUMBER", 0);
    failing_code = (long)setting("TEST_DRIVER_FAIL_CODE", CUDA_ERROR_UNKNOWN);
    pthread_atfork(lock, unlock, unlock);
}

CUresult call_begin(const char *name)
{
    lock();
    saved_errno = errno;
    if (!failing_call || (strcmp(failing_call, "*") != 0 && strcmp(failing_call, name) != 0) ||
        (++calls != failing_number && failing_number))
        return CUDA_SUCCESS;
    record(name, "\"injected\": %ld", failing_code);
    return (CUresult)failing_code;
}

void call_end(const CUresult *unused)
{
    (void)unused;
    errno = saved_errno;
    unlock();
}

bool recording(void)
{
    return directory;
}

static void append(const char *name, const void *bytes, size_t size)
{
    char path[1024];

    snprintf(path, sizeof path, "%s/%s", directory, name);

    const int fd = open(path, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666);
    if (fd < 0 || write(fd, bytes, size) != (ssize_t)size)
        abort();
    close(fd);
}

void record(const char *call, const char *format, ...)
{
    static char line[8192];
    va_list args;

    if (!directory)
        return;

    int length = snprintf(line, sizeof line, "{\"call\": \"%s\", ", call);
    va_start(args, format);
    length += vsnprintf(line + length, sizeof line - 2 - (size_t)length, format, args);
    va_end(args);
    if ((size_t)length > sizeof line - 3)
        abort();
    line[length++] = '}';
    line[length++] = '\n';
    append("calls.jsonl", line, (size_t)length);
}

unsigned record_image(const void *bytes, size_t size)
{
    static unsigned count;
    char name[64];

    snprintf(name, sizeof name, "%d-%u.image", (int)getpid(), ++count);
    if (directory)
        append(name, bytes, size);
    return count;
}

CUresult violation(const char *what)
{
    fprintf(stderr, "test driver: violation: %s\n", what);
    record("violation", "\"what\": \"%s\"", what);
    return CUDA_ERROR_INVALID_HANDLE;
}

uint64_t fnv_hash(const void *bytes, size_t size)
{
    uint64_t hash = UINT64_C(0xcbf29ce484222325);

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ ((const uint8_t *)bytes)[i]) * UINT64_C(0x100000001b3);
    return hash;
}

API cuGetErrorName(CUresult error, const char **name)
{
#define NAMED(code)                            \
    {                                          \
        CUDA_ERROR_##code, "CUDA_ERROR_" #code \
    }
    static const struct {
        CUresult code;
        const char *name;
    } names[] = {NAMED(INVALID_VALUE), NAMED(OUT_OF_MEMORY),   NAMED(NO_DEVICE),
                 NAMED(INVALID_IMAGE), NAMED(INVALID_CONTEXT), NAMED(NO_BINARY_FOR_GPU),
                 NAMED(INVALID_PTX),   NAMED(NOT_FOUND),       NAMED(LAUNCH_OUT_OF_RESOURCES),
                 NAMED(UNKNOWN)};

    for (size_t i = 0; i < sizeof names / sizeof *names; i++)
        if (names[i].code == error) {
            *name = names[i].name;
            return CUDA_SUCCESS;
        }
    return CUDA_ERROR_INVALID_VALUE;
}
