/* A fault or a hang takes its process's context with it, so another worker then goes on from there. */
#include "replay/supervisor.h"

#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "replay/worker.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_LIMIT_MS 2e9

struct supervisor {
    struct replay *replay;
    size_t settled, total;
    struct message last;
};

static void settle(struct supervisor *s, struct trial *trial, const struct finding *finding)
{
    if (trial->settled)
        return;
    trial->settled = true;
    trial->finding = *finding;
    show_slow_progress("replaying", ++s->settled, s->total);
}

static void settle_stage(struct supervisor *s, const struct finding *finding)
{
    struct recorded *recorded = &s->replay->records.items[s->last.record];

    if (finding->damaged) {
        print_message("%s: %s", recorded->path, finding->reason);
        s->replay->damaged++;
    }
    for (size_t i = 0; i < recorded->trials.count; i++)
        if (s->last.stage != STAGE_CANDIDATE || i == s->last.trial)
            settle(s, &recorded->trials.items[i], finding);
}

/* Each would cost the whole time limit again. */
static void spare_other_records(struct supervisor *s, const struct recorded *hung, const struct candidate *candidate)
{
    struct finding finding = {0};

    finding_set(&finding, candidate ? FAILED : UNCHECKED, "%s hung on %s, and was not run again",
                candidate ? "it" : "the original", path_base_name(hung->path));
    for (size_t i = 0; i < s->replay->records.count; i++) {
        const struct recorded *other = &s->replay->records.items[i];

        for (size_t j = 0; text_equal(other->record.function, hung->record.function) && j < other->trials.count; j++)
            if (!candidate || other->trials.items[j].candidate == candidate)
                settle(s, &other->trials.items[j], &finding);
    }
}

static void scramble_less(struct replay *replay, const char *function, enum scrambling scrambling)
{
    for (size_t i = 0; i < replay->records.count; i++)
        if (text_equal(replay->records.items[i].record.function, function))
            replay->records.items[i].scrambling = scrambling;
}

static bool blame(struct supervisor *s, const char *what, bool hung, struct error *err)
{
    struct recorded *recorded = &s->replay->records.items[s->last.record];
    const bool of_candidate = s->last.stage == STAGE_CANDIDATE;
    struct finding finding = {0};

    if (s->last.stage == STAGE_START)
        return invalid(err, "%s", what);
    if (s->last.stage == STAGE_PROBED || s->last.stage == STAGE_SCRAMBLED) {
        scramble_less(s->replay, recorded->record.function,
                      s->last.stage == STAGE_PROBED ? SCRAMBLE_OUTPUTS : SCRAMBLE_NOTHING);
        return true;
    }
    if (of_candidate)
        finding_set(&finding, FAILED, "%s", what);
    else
        finding_set(&finding, UNCHECKED, "the original cannot be replayed: %s; %s", what,
                    hung ? "it may wait for the host or for another kernel"
                    : recorded->record.partial
                        ? "the record lacks a part of its memory, so raise `record_mib`"
                        : "it may use a texture, a function pointer, or memory whose pointer was not found");
    settle_stage(s, &finding);
    if (hung)
        spare_other_records(s, recorded, of_candidate ? recorded->trials.items[s->last.trial].candidate : NULL);
    return true;
}

static pid_t start_worker(const struct replay *replay, const window_list *windows, int ends[2])
{
    const pid_t parent = getpid();

    fflush(NULL);

    const pid_t child = fork();
    if (child != 0)
        return child;
    /* What a kernel prints must not get into the results. */
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 || getppid() != parent ||
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO) < 0)
        _exit(1);
    close(ends[0]);
    worker_run(replay, windows, ends[1]);
}

/* Until the worker ends or must be ended. False if it has passed its time limit. */
static bool listen_to_worker(struct supervisor *s, int fd)
{
    for (struct message message;;) {
        const double limit_ms = 1000 * s->last.limit_s;

        if (poll(&(struct pollfd){fd, POLLIN, 0}, 1,
                 limit_ms > 0 && limit_ms < LONGEST_LIMIT_MS ? (int)limit_ms + 1 : -1) == 0)
            return false;
        if (read(fd, &message, sizeof message) != sizeof message)
            return true;
        s->last = message;
        if (message.kind == MESSAGE_FINDING)
            settle_stage(s, &message.finding);
    }
}

static bool run_one_worker(struct supervisor *s, const window_list *windows, struct error *err)
{
    struct arena *arena = s->replay->arena;
    int ends[2], status = 0;

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0)
        return invalid(err, "no process can be started for the replay: %m");
    s->last = (struct message){.stage = STAGE_START};

    const pid_t worker = start_worker(s->replay, windows, ends);
    if (worker < 0)
        return invalid(err, "no process can be started for the replay: %m");
    close(ends[1]);

    const bool in_time = listen_to_worker(s, ends[0]);
    close(ends[0]);
    if (!in_time)
        kill(worker, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(worker, &status, 0));
    if (!in_time)
        return blame(s, arena_printf(arena, "it did not end in %.1f s", s->last.limit_s), true, err);
    if (s->last.kind == MESSAGE_FAULT)
        return blame(s, s->last.finding.reason, false, err);
    return s->last.kind == MESSAGE_FINDING ||
           blame(s,
                 WIFSIGNALED(status) ? arena_printf(arena, "its process died: %s", strsignal(WTERMSIG(status)))
                                     : arena_printf(arena, "its process ended with status %d", WEXITSTATUS(status)),
                 false, err);
}

bool replay_run(struct replay *replay, const window_list *windows, struct error *err)
{
    struct supervisor s = {.replay = replay};

    for (size_t i = 0; i < replay->records.count; i++)
        for (size_t j = 0; j < replay->records.items[i].trials.count; j++)
            s.total += !replay->records.items[i].trials.items[j].settled;
    show_slow_progress("replaying", 0, s.total);
    while (s.settled < s.total)
        if (!run_one_worker(&s, windows, err))
            return false;
    return true;
}
