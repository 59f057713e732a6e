/*
 * Programs that treat the shim roughly. The first argument picks one, and the second is the path of a cubin with a
 * kernel `work`.
 */
#include "routes.h"

#include <fcntl.h>
#include <link.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#define THREADS 8

static char **arguments;
static const char *image;
static size_t image_size;
static CUcontext context;
static atomic_bool stop;

static void start(const char *path)
{
    route_choose("look-up-v2");
    image = read_whole_file(path, &image_size);
    CALL(cuDevicePrimaryCtxRetain)(&context, 0);
    CALL(cuCtxSetCurrent)(context);
}

static CUfunction load(CUmodule *module)
{
    CUfunction function;

    CALL(cuCtxSetCurrent)(context);
    REQUIRE(CALL(cuModuleLoadData)(module, image) == CUDA_SUCCESS);
    REQUIRE(CALL(cuModuleGetFunction)(&function, *module, "work") == CUDA_SUCCESS);
    return function;
}

static void *use_once(void *unused)
{
    CUmodule module;

    REQUIRE(CALL(cuLaunchKernel)(load(&module), 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL) == CUDA_SUCCESS);
    REQUIRE(CALL(cuModuleUnload)(module) == CUDA_SUCCESS);
    return unused;
}

static void *use_until_stopped(void *unused)
{
    do
        use_once(NULL);
    while (!stop);
    return unused;
}

static void start_threads(pthread_t *threads, size_t count, void *(*work)(void *), void *argument)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(pthread_create(&threads[i], NULL, work, argument) == 0);
}

static void join_threads(const pthread_t *threads, size_t count)
{
    stop = true;
    for (size_t i = 0; i < count; i++)
        pthread_join(threads[i], NULL);
}

static void once(void)
{
    use_once(NULL);
}

/* Ten of one shape, unless the arguments give a count and a number of shapes. */
static void several_launches(void)
{
    const long count = arguments[3] ? strtol(arguments[3], NULL, 10) : 10,
               shapes = arguments[3] ? strtol(arguments[4], NULL, 10) : 1;
    __typeof__(cuLaunchKernel) *launch = CALL(cuLaunchKernel);
    CUmodule module;
    CUfunction function = load(&module);

    for (long i = 0; i < count; i++)
        REQUIRE(launch(function, (unsigned)(1 + 3 * (i % shapes)), 1, 1, 32, 1, 1, 0, NULL, NULL, NULL) ==
                CUDA_SUCCESS);
    REQUIRE(CALL(cuModuleUnload)(module) == CUDA_SUCCESS);
}

static void threads(void)
{
    pthread_t all[THREADS];

    start_threads(all, THREADS, use_until_stopped, NULL);
    for (int i = 0; i < 20; i++)
        use_once(NULL);
    join_threads(all, THREADS);
}

static void forks(void)
{
    pthread_t all[2];
    int status;

    start_threads(all, 2, use_until_stopped, NULL);
    for (int i = 0; i < 30; i++) {
        const pid_t child = fork();

        if (child == 0) {
            alarm(30);
            use_once(NULL);
            _exit(0);
        }
        REQUIRE(waitpid(child, &status, 0) == child && status == 0);
    }
    join_threads(all, 2);
}

static int stay_for_ever(struct dl_phdr_info *object, size_t size, void *unused)
{
    (void)object, (void)size, (void)unused;
    stop = true;
    for (;;)
        pause();
    return 0;
}

static void *walk_libraries(void *unused)
{
    dl_iterate_phdr(stay_for_ever, NULL);
    return unused;
}

/* As a Python callback of dl_iterate_phdr does while it waits for the interpreter's lock. */
static void holds_library_list(void)
{
    pthread_t walker;
    int status;

    use_once(NULL);
    start_threads(&walker, 1, walk_libraries, NULL);
    while (!stop)
        sched_yield();
    alarm(30);
    use_once(NULL);
    if (fork() == 0) {
        alarm(30);
        use_once(NULL);
        exit(0);
    }
    REQUIRE(wait(&status) > 0 && status == 0);
}

static void *load_and_exit(void *main_thread)
{
    pthread_join(*(pthread_t *)main_thread, NULL);
    use_once(NULL);
    exit(0);
}

/* The search at exit for loads that bypassed the shim reads the program's data. */
static void guards_its_data(void)
{
    static char data[1 << 18];
    static pthread_t main_thread, last;
    const uintptr_t page = (uintptr_t)getpagesize();

    REQUIRE(mprotect(data + page - (uintptr_t)data % page, page, PROT_NONE) == 0);
    main_thread = pthread_self();
    start_threads(&last, 1, load_and_exit, &main_thread);
    pthread_exit(NULL);
}

static void idle_child(void)
{
    use_once(NULL);
    if (fork() == 0)
        exit(0);
    wait(NULL);
}

static void exit_under_load(void)
{
    pthread_t all[4];

    start_threads(all, 4, use_until_stopped, NULL);
    for (size_t i = 0; i < 4; i++)
        pthread_detach(all[i]);
    for (int i = 0; i < 20; i++)
        use_once(NULL);
}

static void small_stack(void)
{
    const long least = sysconf(_SC_THREAD_STACK_MIN);
    pthread_attr_t attributes;
    pthread_t thread;

    pthread_attr_init(&attributes);
    REQUIRE(pthread_attr_setstacksize(&attributes, least > 65536 ? (size_t)least : 65536) == 0);
    REQUIRE(pthread_create(&thread, &attributes, use_once, NULL) == 0);
    pthread_join(thread, NULL);
}

static void closes_descriptors(void)
{
    use_once(NULL);
    for (int fd = 3; fd < 1024; fd++)
        close(fd);

    const int own = open(arguments[3], O_WRONLY | O_CREAT, 0600);
    use_once(NULL);
    REQUIRE(lseek(own, 0, SEEK_END) == 0);
}

static void closes_stderr(void)
{
    close(STDERR_FILENO);
    use_once(NULL);
    REQUIRE(open(arguments[3], O_WRONLY | O_CREAT, 0600) == STDERR_FILENO);
    use_once(NULL);
}

static void broken_stderr(void)
{
    int ends[2];

    signal(SIGPIPE, SIG_DFL);
    REQUIRE(pipe(ends) == 0 && dup2(ends[1], STDERR_FILENO) >= 0 && close(ends[0]) == 0);
    /* The shim writes only to the stderr that a program starts with. */
    arguments[1] = "once";
    REQUIRE(execv(arguments[0], arguments) == 0);
}

static void file_size_limit(void)
{
    signal(SIGXFSZ, SIG_DFL);
    REQUIRE(setrlimit(RLIMIT_FSIZE, &(struct rlimit){100, 100}) == 0);
    use_once(NULL);
}

static void changes_directory(void)
{
    REQUIRE(chdir("/") == 0);
    use_once(NULL);
}

/* A signal that the host blocks after our thread has started must wait for the host. */
static void waits_for_signal(void)
{
    struct sigaction action;
    sigset_t wanted;
    CUmodule module;

    load(&module);
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &wanted, NULL);
    kill(getpid(), SIGUSR1);
    usleep(50000);
    REQUIRE(sigwaitinfo(&wanted, NULL) == SIGUSR1);
    for (int number = SIGHUP; number <= SIGSYS; number++)
        REQUIRE(sigaction(number, NULL, &action) == 0 &&
                (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN || number == SIGSEGV ||
                 number == SIGBUS || number == SIGFPE));
}

/*
 * The image's headers point past its end, into a page that cannot be read. The driver is told to fail without looking
 * at it.
 */
static void image_at_a_cliff(void)
{
    const size_t page = (size_t)getpagesize();
    char *pages = mmap(NULL, 64 * page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CUmodule module;

    REQUIRE(mprotect(pages, page, PROT_READ | PROT_WRITE) == 0);
    for (size_t kept = 1; kept < 200; kept += 7)
        REQUIRE(CALL(cuModuleLoadData)(&module, memcpy(pages + page - kept, image, kept)) == CUDA_ERROR_UNKNOWN);
}

static void *launch_until_stopped(void *function)
{
    __typeof__(cuLaunchKernel) *launch = CALL(cuLaunchKernel);
    uint64_t issued = 0, counted = 0;
    void *parameters[] = {&counted};

    CALL(cuCtxSetCurrent)(context);
    for (; !stop; issued++) {
        REQUIRE(launch(function, 1, 1, 1, 32, 1, 1, 0, NULL, parameters, NULL) == CUDA_SUCCESS);
        sched_yield();
    }
    REQUIRE(issued > 0 && issued == counted);
    return NULL;
}

static size_t count_reverts(void)
{
    FILE *log = fopen(getenv("CUBINSHIM_LOG_FILE"), "re");
    size_t count = 0;

    for (char line[1024]; log && fgets(line, sizeof line, log);)
        count += strstr(line, "reverted") != NULL;
    if (log)
        fclose(log);
    return count;
}

static void change_file(int change)
{
    char draft[4096];

    snprintf(draft, sizeof draft, "%s.tmp", arguments[3]);
    if (change % 3 == 2)
        unlink(arguments[3]);
    else
        REQUIRE(link(arguments[4 + change % 3], draft) == 0 && rename(draft, arguments[3]) == 0);
}

/*
 * The directory changes among two replacements and none, while threads launch and another loads and unloads. A busy
 * machine's watcher sees few of 1,000 changes, so they go on until it has reverted often enough.
 */
static void swap_storm(void)
{
    pthread_t launchers[THREADS], loader;
    CUmodule module;

    start_threads(launchers, THREADS, launch_until_stopped, load(&module));
    start_threads(&loader, 1, use_until_stopped, NULL);
    for (int change = 0; change < 1000 || count_reverts() <= 5; change++) {
        change_file(change);
        usleep(3000);
    }
    join_threads(launchers, THREADS);
    join_threads(&loader, 1);
    REQUIRE(CALL(cuModuleUnload)(module) == CUDA_SUCCESS);
}

static void *live_in_contexts(void *kernel)
{
    for (unsigned round = 0; !stop; round++) {
        const bool primary = round % 2;
        CUcontext own;
        CUmodule module;
        CUfunction function;

        REQUIRE((primary ? CALL(cuDevicePrimaryCtxRetain)(&own, 1) : CALL(cuCtxCreate_v2)(&own, 0, 0)) == CUDA_SUCCESS);
        REQUIRE(!CALL(cuCtxSetCurrent)(own) && !CALL(cuModuleLoadData)(&module, image) &&
                !CALL(cuModuleGetFunction)(&function, module, "work"));
        for (int i = 0; i < 20; i++)
            REQUIRE(!CALL(cuLaunchKernel)(i % 2 ? function : kernel, 1, 1, 1, 32, 1, 1, 0, NULL, NULL, NULL));
        if (round % 3 == 0)
            REQUIRE(!CALL(cuModuleUnload)(module));
        REQUIRE((primary ? CALL(cuDevicePrimaryCtxRelease_v2)(1) : CALL(cuCtxDestroy_v2)(own)) == CUDA_SUCCESS);
        usleep(300);
    }
    return NULL;
}

/* Threads make and end contexts on two devices, and use a library and modules in them, while the directory changes. */
static void churn(void)
{
    pthread_t all[4];
    CUlibrary library;
    CUkernel kernel;

    REQUIRE(!CALL(cuLibraryLoadData)(&library, image, NULL, NULL, 0, NULL, NULL, 0) &&
            !CALL(cuLibraryGetKernel)(&kernel, library, "work"));
    start_threads(all, 4, live_in_contexts, kernel);
    for (int change = 0; change < strtol(arguments[6], NULL, 10); change++) {
        change_file(change);
        usleep(11000);
    }
    join_threads(all, 4);
    REQUIRE(!CALL(cuLibraryUnload)(library));
}

static void exit_from_handler(int number)
{
    _exit(number);
}

static void exits_in_a_handler(void)
{
    several_launches();
    signal(SIGTERM, exit_from_handler);
    raise(SIGTERM);
}

static void ends_its_thread(void)
{
    use_once(NULL);
    pthread_exit(NULL);
}

/* Prints the bytes in use after a few loads and after many. */
static void many_loads(void)
{
    for (int i = 0; i < 200; i++)
        use_once(NULL);
    printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
    for (long i = strtol(arguments[3], NULL, 10); i > 0; i--)
        use_once(NULL);
    printf("%zu\n", mallinfo2().uordblks + mallinfo2().hblkhd);
}

#define NAMED(function) #function, function

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(void);
    } hosts[] = {{NAMED(once)},
                 {NAMED(several_launches)},
                 {NAMED(threads)},
                 {NAMED(forks)},
                 {NAMED(holds_library_list)},
                 {NAMED(guards_its_data)},
                 {NAMED(idle_child)},
                 {NAMED(exit_under_load)},
                 {NAMED(small_stack)},
                 {NAMED(closes_descriptors)},
                 {NAMED(closes_stderr)},
                 {NAMED(broken_stderr)},
                 {NAMED(file_size_limit)},
                 {NAMED(changes_directory)},
                 {NAMED(waits_for_signal)},
                 {NAMED(image_at_a_cliff)},
                 {NAMED(swap_storm)},
                 {NAMED(churn)},
                 {NAMED(exits_in_a_handler)},
                 {NAMED(ends_its_thread)},
                 {NAMED(many_loads)}};

    REQUIRE(argc >= 3);
    arguments = argv;
    start(argv[2]);
    for (size_t i = 0; i < sizeof hosts / sizeof *hosts; i++)
        if (strcmp(hosts[i].name, argv[1]) == 0) {
            hosts[i].run();
            return 0;
        }
    return 2;
}
