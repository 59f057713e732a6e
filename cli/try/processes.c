#include "try/processes.h"

#include "base/clock.h"
#include "base/command.h"

#include <dirent.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define TICK_NS MILLISECONDS(20)
#define KIND_NS MILLISECONDS(1000)
#define LONGEST_END_NS MILLISECONDS(10000)

/* From the front to the keeper. The value is the signal, negative if the program has had it already. */
#define SIGNAL_RELAYED SIGRTMIN
#define SIGNAL_FRONT_DIED (SIGRTMIN + 1)

static const int relayed_signals[] = {SIGINT, SIGQUIT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2};

static sigset_t users_mask;

static sigset_t signals_to_relay(void)
{
    struct sigaction action;
    sigset_t set;

    sigemptyset(&set);
    for (size_t i = 0; i < COUNT_OF(relayed_signals); i++)
        if (sigaction(relayed_signals[i], NULL, &action) == 0 && action.sa_handler != SIG_IGN)
            sigaddset(&set, relayed_signals[i]);
    return set;
}

/* Nothing tells a signal for this process from one for its group, except that another in the group gets it too. */
static int start_witness(void)
{
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends) != 0)
        return -1;
    if (fork() != 0) {
        close(ends[1]);
        return ends[0];
    }
    close(ends[0]);
    for (int number; read(ends[1], &number, sizeof number) == sizeof number;) {
        sigset_t only;

        sigemptyset(&only);
        sigaddset(&only, number);
        number = sigtimedwait(&only, NULL, &(struct timespec){0, TICK_NS});
        (void)!write(ends[1], &number, sizeof number);
    }
    _exit(0);
}

static bool group_has_had(int witness, int number)
{
    int seen = 0;

    return write(witness, &number, sizeof number) > 0 && read(witness, &seen, sizeof seen) > 0 && seen == number;
}

static int relay_until_it_ends(pid_t keeper)
{
    const int witness = start_witness();
    sigset_t awaited = signals_to_relay();
    int status = 0;

    sigaddset(&awaited, SIGCHLD);
    while (waitpid(keeper, &status, WNOHANG) == 0) {
        const int number = sigwaitinfo(&awaited, NULL);

        if (number > 0 && number != SIGCHLD)
            sigqueue(keeper, SIGNAL_RELAYED,
                     (union sigval){.sival_int = group_has_had(witness, number) ? -number : number});
    }
    close(witness);
    return status;
}

void processes_block_signals(void)
{
    const int others[] = {SIGCHLD, SIGPIPE, SIGTTOU, SIGNAL_RELAYED, SIGNAL_FRONT_DIED};
    sigset_t blocked = signals_to_relay();

    for (size_t i = 0; i < COUNT_OF(others); i++)
        sigaddset(&blocked, others[i]);
    signal(SIGCHLD, SIG_DFL);
    sigprocmask(SIG_BLOCK, &blocked, &users_mask);
}

bool processes_split(int *wait_status)
{
    const pid_t front = getpid();

    fflush(NULL);

    const pid_t keeper = fork();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    if (keeper == 0) {
        if (prctl(PR_SET_PDEATHSIG, SIGNAL_FRONT_DIED) != 0 || getppid() != front)
            raise(SIGNAL_FRONT_DIED);
        return true;
    }
    if (keeper < 0)
        perror("cubinshim: fork");
    *wait_status = keeper < 0 ? W_EXITCODE(EXIT_BAD_INPUT, 0) : relay_until_it_ends(keeper);
    processes_end_all();
    return false;
}

static char **make_argv(struct arena *arena, const text_list *words)
{
    return memcpy(ARENA_NEW(arena, char *, words->count + 1), words->items, words->count * sizeof(char *));
}

static pid_t fork_child(void)
{
    fflush(NULL);

    const pid_t child = fork();
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        sigprocmask(SIG_SETMASK, &users_mask, NULL);
    }
    return child;
}

bool program_start(struct arena *arena, const text_list *words, arena_work *prepare, void *context,
                   struct child *program, int *exit_status, struct error *err)
{
    char **argv = make_argv(arena, words);
    int ends[2];

    *exit_status = EXIT_BAD_INPUT;
    if (pipe2(ends, O_CLOEXEC) != 0 || (program->pid = fork_child()) < 0)
        return invalid(err, "%s: %m", argv[0]);
    if (program->pid == 0) {
        if (arena_run(arena, prepare, context, err)) {
            execvp(argv[0], argv);
            *exit_status = errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
            error_set(err, ERROR_INVALID, "%s: %m", argv[0]);
        }
        (void)!write(ends[1], err, sizeof *err);
        _exit(*exit_status);
    }
    /* From now on, what is sent to the terminal's group passes the keeper by. */
    setpgid(0, 0);
    close(ends[1]);

    const bool failed = read(ends[0], err, sizeof *err) > 0;
    close(ends[0]);
    if (failed && waitpid(program->pid, &program->status, 0) > 0)
        *exit_status = WEXITSTATUS(program->status);
    return !failed;
}

static bool redirect(int fd, const char *path, int mode)
{
    return dup2(open(path, mode | O_CLOEXEC, 0600), fd) >= 0;
}

bool job_start(struct arena *arena, const text_list *arguments, const char *output, const char *messages,
               const char *temporary_directory, struct child *job, struct error *err)
{
    char **argv = make_argv(arena, arguments);

    if ((job->pid = fork_child()) < 0)
        return invalid(err, "`%s` cannot be started: %m", argv[1]);
    setpgid(job->pid, 0);
    if (job->pid)
        return true;
    setenv("TMPDIR", temporary_directory, 1);
    if (redirect(STDIN_FILENO, "/dev/null", O_RDONLY) &&
        redirect(STDOUT_FILENO, output, O_WRONLY | O_CREAT | O_TRUNC) &&
        redirect(STDERR_FILENO, messages, O_WRONLY | O_CREAT | O_TRUNC))
        execv("/proc/self/exe", argv);
    perror("cubinshim");
    _exit(EXIT_BAD_INPUT);
}

void job_cancel(struct child *job)
{
    if (job->pid > 0 && kill(-job->pid, SIGKILL) == 0)
        waitpid(job->pid, &job->status, 0);
    job->pid = 0;
}

static void note_changes(struct child *program, struct child *job)
{
    int status;

    for (pid_t changed; (changed = waitpid(-1, &status, WNOHANG | WUNTRACED)) > 0;) {
        /* The shell watches the front process, and takes the terminal back only if that stops. */
        if (WIFSTOPPED(status) && changed == program->pid && WSTOPSIG(status) == SIGTSTP)
            kill(getppid(), SIGTSTP);
        if (!WIFSTOPPED(status) && (changed == program->pid || changed == job->pid))
            *(changed == program->pid ? program : job) = (struct child){0, status};
    }
}

/* A signal that comes to the keeper itself was sent by name, and so not to the program. */
int processes_wait(struct child *program, struct child *job)
{
    sigset_t awaited = signals_to_relay();
    siginfo_t info;

    sigaddset(&awaited, SIGCHLD);
    sigaddset(&awaited, SIGNAL_RELAYED);
    sigaddset(&awaited, SIGNAL_FRONT_DIED);

    const int number = sigtimedwait(&awaited, &info, &(struct timespec){0, TICK_NS});
    const int relayed = number == SIGNAL_RELAYED                               ? info.si_value.sival_int
                        : number > 0 && number < SIGRTMIN && number != SIGCHLD ? number
                                                                               : 0;
    if (relayed > 0 && program->pid)
        kill(program->pid, relayed);
    note_changes(program, job);
    return number == SIGNAL_FRONT_DIED ? SIGKILL : abs(relayed);
}

static pid_t parent_of(const char *pid)
{
    char text[512];

    snprintf(text, sizeof text, "/proc/%s/stat", pid);

    const int fd = open(text, O_RDONLY | O_CLOEXEC);
    const ssize_t size = read(fd, text, sizeof text - 1);
    close(fd);
    text[size > 0 ? size : 0] = '\0';

    /* "pid (name) state parent", where the name can hold anything. */
    const char *name_end = strrchr(text, ')');
    return name_end && strlen(name_end) > 4 ? (pid_t)strtol(name_end + 4, NULL, 10) : 0;
}

static void signal_children(int number)
{
    DIR *processes = opendir("/proc");

    for (const struct dirent *entry; processes && (entry = readdir(processes));) {
        const pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);

        if (pid > 0 && parent_of(entry->d_name) == getpid())
            kill(pid, number);
    }
    if (processes)
        closedir(processes);
}

void processes_end_all(void)
{
    const int64_t began = clock_ns(CLOCK_MONOTONIC);

    for (bool is_news = true;;) {
        const int64_t waited = clock_ns(CLOCK_MONOTONIC) - began;
        const pid_t ended = waitpid(-1, NULL, WNOHANG);

        if (ended < 0 || waited > LONGEST_END_NS)
            return;
        /* The children of one that has ended are ours now. */
        if (!ended && (is_news || waited > KIND_NS))
            signal_children(waited > KIND_NS ? SIGKILL : SIGTERM);
        if (!(is_news = ended))
            nanosleep(&(struct timespec){0, TICK_NS}, NULL);
    }
}
