#include "doctor/prober.h"

#include "base/buffer.h"

#include <cuda.h>
#include <dlfcn.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

/* Long enough to compile a library's largest PTX. */
#define PATIENCE_MILLISECONDS (15 * 60 * 1000)

/* By name, since the command must also start where there is no driver. */
#define CALL(name, ...) \
    (dlsym(driver, #name) ? ((__typeof__(name) *)dlsym(driver, #name))(__VA_ARGS__) : CUDA_ERROR_NOT_SUPPORTED)

struct prober {
    pid_t worker; /* 0 if none runs */
    int socket;
    struct driver_facts facts;
    bool unusable[MOST_DEVICES];
};

/* The module follows. */
struct request {
    size_t ordinal, size;
};

/* The refused kernels' names follow, each with its NUL. */
struct reply {
    bool has_context;
    CUresult result;
    char error[64];
    size_t names_size;
};

static bool send_all(int socket, const void *bytes, size_t size)
{
    for (ssize_t sent; size; bytes = (const char *)bytes + sent, size -= (size_t)sent)
        if ((sent = TEMP_FAILURE_RETRY(send(socket, bytes, size, MSG_NOSIGNAL))) <= 0)
            return false;
    return true;
}

static bool receive_all(int socket, void *bytes, size_t size)
{
    for (ssize_t got; size; bytes = (char *)bytes + got, size -= (size_t)got)
        if ((got = TEMP_FAILURE_RETRY(recv(socket, bytes, size, 0))) <= 0)
            return false;
    return true;
}

/* ---- The worker ---- */

static void *driver;

static void name_error(CUresult result, char *text, size_t size)
{
    const char *name = NULL;

    CALL(cuGetErrorName, result, &name);
    snprintf(text, size, "%s (%d)", name ? name : "an error", (int)result);
}

static void describe_device(struct driver_facts *facts, int ordinal)
{
    int major = 0, minor = 0;
    CUdevice device = 0;

    CALL(cuDeviceGet, &device, ordinal);
    CALL(cuDeviceGetName, facts->devices[ordinal].name, sizeof facts->devices[ordinal].name - 1, device);
    CALL(cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device);
    CALL(cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device);
    facts->devices[ordinal].sm = (unsigned)(major * 10 + minor);
}

static void open_driver(struct driver_facts *facts)
{
    Dl_info where = {.dli_fname = "libcuda.so.1"};
    int version = 0;

    if (!(driver = dlopen("libcuda.so.1", RTLD_NOW))) {
        snprintf(facts->text, sizeof facts->text, "%s", dlerror());
        return;
    }
    facts->state = DRIVER_OPENED;
    dladdr(dlsym(driver, "cuInit"), &where);
    snprintf(facts->text, sizeof facts->text, "%s", where.dli_fname);
    CALL(cuDriverGetVersion, &version);
    facts->version = (unsigned)(version / 1000 * 10 + version % 1000 / 10);

    const CUresult result = CALL(cuInit, 0);
    facts->start_result = (int)result;
    name_error(result, facts->start_error, sizeof facts->start_error);
    if (result == CUDA_SUCCESS)
        CALL(cuDeviceGetCount, &facts->device_count);
    facts->device_count = facts->device_count < MOST_DEVICES ? facts->device_count : MOST_DEVICES;
    for (int ordinal = 0; ordinal < facts->device_count; ordinal++)
        describe_device(facts, ordinal);
}

static CUresult use_device(size_t ordinal)
{
    static CUcontext contexts[MOST_DEVICES];
    CUdevice device = 0;
    CUresult result = CALL(cuDeviceGet, &device, (int)ordinal);

    if (result == CUDA_SUCCESS && !contexts[ordinal])
        result = CALL(cuDevicePrimaryCtxRetain, &contexts[ordinal], device);
    return result == CUDA_SUCCESS ? CALL(cuCtxSetCurrent, contexts[ordinal]) : result;
}

/* Under lazy loading, most of a kernel's faults show only here. */
static CUresult load_kernels(struct arena *arena, CUmodule module, struct buffer *refused)
{
    CUresult worst = CUDA_SUCCESS;
    unsigned count = 0;

    CALL(cuModuleGetFunctionCount, &count, module);

    CUfunction *kernels = ARENA_NEW(arena, CUfunction, count);
    if (!count || CALL(cuModuleEnumerateFunctions, kernels, count, module) != CUDA_SUCCESS)
        return CUDA_SUCCESS;
    for (unsigned i = 0; i < count; i++) {
        const CUresult result = CALL(cuFuncLoad, kernels[i]);
        const char *name = NULL;

        if (result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_SUPPORTED)
            continue;
        worst = result;
        if (CALL(cuFuncGetName, &name, kernels[i]) == CUDA_SUCCESS)
            buffer_append(arena, refused, span_of(name, strlen(name) + 1));
    }
    return worst;
}

static bool serve_request(struct arena *arena, void *context, struct error *err)
{
    const int socket = *(const int *)context;
    struct buffer refused = {0};
    struct request request;
    struct reply reply;
    CUmodule module;

    (void)err;
    if (!receive_all(socket, &request, sizeof request))
        return false;

    /* PTX must end with a NUL. */
    char *bytes = arena_zeroed(arena, request.size + 1);
    if (!receive_all(socket, bytes, request.size))
        return false;
    memset(&reply, 0, sizeof reply);
    reply.result = use_device(request.ordinal);
    reply.has_context = reply.result == CUDA_SUCCESS;
    if (reply.has_context && (reply.result = CALL(cuModuleLoadData, &module, bytes)) == CUDA_SUCCESS) {
        reply.result = load_kernels(arena, module, &refused);
        CALL(cuModuleUnload, module);
    }
    name_error(reply.result, reply.error, sizeof reply.error);
    reply.names_size = refused.size;
    return send_all(socket, &reply, sizeof reply) && send_all(socket, refused.data, refused.size);
}

static _Noreturn void work(int socket)
{
    static struct driver_facts facts;
    struct error err;

    dup2(STDERR_FILENO, STDOUT_FILENO);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0});
    signal(SIGBUS, SIG_DFL);
    /* The PTX of a whole environment would push the user's own programs out of the driver's cache. */
    setenv("CUDA_CACHE_DISABLE", "1", 1);
    open_driver(&facts);
    if (send_all(socket, &facts, sizeof facts))
        while (arena_run_once(serve_request, &socket, &err))
            continue;
    _exit(0);
}

/* ---- The command ---- */

/* Gives the worker's status. One that has ended already keeps its own. */
static int stop_worker(struct prober *prober)
{
    int status = 0;

    if (prober->worker) {
        kill(prober->worker, SIGKILL);
        TEMP_FAILURE_RETRY(waitpid(prober->worker, &status, 0));
        close(prober->socket);
    }
    prober->worker = 0;
    return status;
}

static void release_prober(void *prober)
{
    stop_worker(prober);
}

static bool await(const struct prober *prober, void *bytes, size_t size)
{
    struct pollfd readable = {prober->socket, POLLIN, 0};

    return TEMP_FAILURE_RETRY(poll(&readable, 1, PATIENCE_MILLISECONDS)) > 0 &&
           receive_all(prober->socket, bytes, size);
}

static bool start_worker(struct prober *prober, struct driver_facts *facts)
{
    int ends[2];

    fflush(NULL);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
        return false;

    const pid_t child = fork();
    if (!child) {
        close(ends[0]);
        work(ends[1]);
    }
    close(ends[1]);
    if (child < 0) {
        close(ends[0]);
        return false;
    }
    prober->worker = child;
    prober->socket = ends[0];
    if (!await(prober, facts, sizeof *facts))
        stop_worker(prober);
    return prober->worker;
}

struct prober *prober_start(struct arena *arena)
{
    struct prober *prober = arena_defer(arena, release_prober, sizeof *prober);

    if (!start_worker(prober, &prober->facts))
        prober->facts = (struct driver_facts){.state = DRIVER_CRASHED};
    return prober;
}

const struct driver_facts *prober_facts(const struct prober *prober)
{
    return &prober->facts;
}

static struct answer read_reply(struct arena *arena, const struct reply *reply, const char *names)
{
    const bool says_nothing = !reply->has_context || reply->result == CUDA_ERROR_OUT_OF_MEMORY;
    struct answer answer = {says_nothing ? ANSWER_NONE : ANSWER_REFUSES, .error = arena_strdup(arena, reply->error)};

    if (reply->result == CUDA_SUCCESS)
        return (struct answer){.kind = ANSWER_LOADS};
    for (const char *name = names; name < names + reply->names_size; name += strlen(name) + 1)
        LIST_PUSH(arena, answer.kernels, name);
    return answer;
}

static struct answer ask_device(struct prober *prober, struct arena *arena, size_t ordinal, struct span module)
{
    const struct request request = {ordinal, module.size};
    struct reply reply;

    if (!prober->worker && !start_worker(prober, ARENA_NEW(arena, struct driver_facts, 1))) {
        prober->unusable[ordinal] = true;
        return (struct answer){ANSWER_NONE, .error = "it did not start again"};
    }
    if (send_all(prober->socket, &request, sizeof request) && send_all(prober->socket, module.data, module.size) &&
        await(prober, &reply, sizeof reply)) {
        char *names = arena_zeroed(arena, reply.names_size + 1);

        prober->unusable[ordinal] = !reply.has_context;
        if (receive_all(prober->socket, names, reply.names_size))
            return read_reply(arena, &reply, names);
    }

    const int status = stop_worker(prober);
    if (!WIFSIGNALED(status) || WTERMSIG(status) == SIGKILL)
        return (struct answer){ANSWER_NONE, .error = "it ran out of time or memory"};
    return (struct answer){ANSWER_CRASHES, .error = arena_strdup(arena, strsignal(WTERMSIG(status)))};
}

struct answer prober_ask(struct prober *prober, struct arena *arena, unsigned sm, struct span module)
{
    for (int ordinal = 0; prober && ordinal < prober->facts.device_count; ordinal++)
        if (prober->facts.devices[ordinal].sm == sm && !prober->unusable[ordinal])
            return ask_device(prober, arena, (size_t)ordinal, module);
    return (struct answer){.kind = ANSWER_NONE};
}
