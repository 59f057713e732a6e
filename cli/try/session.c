#include "try/session.h"

#include "base/command.h"
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "base/tools.h"
#include "try/answer.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_EVERY_NS MILLISECONDS(200)

/* A build that finds none of its kernels is wasted, so without a record to go by, it waits for more modules. */
#define BUILD_EVERY_NS MILLISECONDS(3000)

/* The Ctrl-C that ended the program may reach us after the news of its end. */
#define SAME_INTERRUPT_NS MILLISECONDS(300)

struct session {
    struct arena *arena, *scratch; /* the second for one turn of the loop */
    const struct try_request *request;
    struct watched_source *source;
    const struct workspace *workspace;
    struct error *err;

    struct child program, job;
    int64_t ended_at, looked_at; /* 0 while the program runs; of the last look at its events */
    int stop_signal;
    text_list records;

    unsigned saves;
    struct edit *latest;  /* NULL until the latest save has been built */
    struct edit *running; /* an earlier one, which the program has until a later one passes; or NULL */
    struct edit *written; /* to the output, or NULL */
    struct edit *at_work; /* the job's */
    bool building, told_how;
    text_list replaying;

    /* Of the last build. */
    struct timespec build_time;
    int64_t built_at;
    uint64_t dump_size;
    size_t record_count;
    bool refused; /* perhaps only since its kernels have not run yet */
    const char *told_error;
};

static struct answer answer_for(const struct session *s, const struct edit *edit, bool final)
{
    return (struct answer){s->source->path, s->written == edit ? s->request->output : NULL, s->request->json, final};
}

static void add_words(struct arena *arena, text_list *list, const text_list *more)
{
    for (size_t i = 0; i < more->count; i++)
        LIST_PUSH(arena, *list, more->items[i]);
}

static bool start_job(struct session *s, struct edit *edit, const text_list *arguments)
{
    const struct workspace *w = s->workspace;

    s->at_work = edit;
    return job_start(s->scratch, arguments, w->output, w->messages, w->temporary, &s->job, s->err);
}

/* Kernels that are each right by themselves are `independent`, and the program runs no others. */
static bool start_build(struct session *s)
{
    struct edit *edit = ARENA_NEW(s->arena, struct edit, 1);
    text_list arguments = {0};

    *edit = (struct edit){s->arena, s->saves, .name = arena_printf(s->arena, "edit-%u.cubin", s->saves)};
    edit->path = path_join(s->arena, s->workspace->root, edit->name);
    ARGUMENTS(s->scratch, &arguments, "cubinshim", "build", "--against", s->workspace->dump, "-o", edit->path,
              "--list-headers", s->workspace->headers, "--independent");
    add_words(s->scratch, &arguments, &s->request->build_flags);
    ARGUMENTS(s->scratch, &arguments, s->source->path, "--");
    add_words(s->scratch, &arguments, &s->request->compiler_flags);
    clock_gettime(CLOCK_REALTIME, &s->build_time);
    s->building = true;
    s->latest = NULL;
    s->dump_size = workspace_dump_size(s->scratch, s->workspace);
    s->record_count = s->records.count;
    return start_job(s, edit, &arguments);
}

static void tell_error(struct session *s, const struct edit *edit)
{
    const struct answer answer = answer_for(s, edit, true);

    if (s->told_error && text_equal(s->told_error, edit->error))
        return;
    s->told_error = edit->error;
    answer_error(edit, &answer);
}

static const char *job_failure(const struct session *s)
{
    const char *said = workspace_messages(s->arena, s->workspace);

    return WIFSIGNALED(s->job.status)
               ? arena_printf(s->arena, "%scubinshim: it died: %s", said, strsignal(WTERMSIG(s->job.status)))
               : said;
}

static void end_build(struct session *s, struct edit *edit)
{
    char *headers = (char *)arena_text(s->scratch, workspace_read(s->scratch, s->workspace->headers));

    for (const char *header; (header = strsep(&headers, "\n")) && header[0];)
        source_watch(s->source, header, &s->build_time);
    s->latest = edit;
    s->building = false;
    s->built_at = clock_ns(CLOCK_MONOTONIC);
    s->refused = WIFEXITED(s->job.status) && WEXITSTATUS(s->job.status) == EXIT_REFUSED;
    edit->error = s->job.status ? job_failure(s) : NULL;
    if (edit->error && (!s->refused || (s->record_count && !s->ended_at)))
        tell_error(s, edit);
}

static bool wants_build(const struct session *s)
{
    const uint64_t dump_size = workspace_dump_size(s->scratch, s->workspace);
    const bool waited = s->ended_at || clock_ns(CLOCK_MONOTONIC) - s->built_at > BUILD_EVERY_NS;

    if (!s->latest)
        return dump_size && (s->records.count || waited);
    return s->refused && (dump_size != s->dump_size || (s->records.count && !s->record_count)) &&
           (waited || s->records.count > s->record_count);
}

static bool has_new_records(const struct session *s, const struct edit *edit)
{
    for (size_t i = 0; i < s->records.count; i++)
        if (!table_get(&edit->replayed, span_of_text(s->records.items[i])))
            return true;
    return false;
}

/* Times are taken only once the program has ended: until then it has a share of the GPU. */
static bool start_replay(struct session *s, struct edit *edit, bool *started)
{
    text_list arguments = {0};

    if (!edit || edit_verdict(edit) >= DIFFERS)
        return true;
    if (s->ended_at && edit == s->latest && !edit_is_timed(edit) && !edit->replayed_for_times) {
        edit_forget_replays(edit);
        edit->replayed_for_times = true;
    }
    if (!has_new_records(s, edit))
        return true;
    ARGUMENTS(s->scratch, &arguments, "cubinshim", "replay", "--json", "--patch", edit->path, "--passes",
              s->workspace->passes, edit->replayed_for_times ? NULL : "--untimed");
    add_words(s->scratch, &arguments, &s->request->replay_flags);
    s->replaying = (text_list){0};
    for (size_t i = 0; i < s->records.count; i++)
        if (edit->keeps_state || !table_get(&edit->replayed, span_of_text(s->records.items[i]))) {
            LIST_PUSH(s->arena, s->replaying, arena_strdup(s->arena, s->records.items[i]));
            LIST_PUSH(s->scratch, arguments, path_join(s->scratch, s->workspace->records, s->records.items[i]));
        }
    return *started = start_job(s, edit, &arguments);
}

static void end_replay(struct session *s, struct edit *edit)
{
    const bool ran = WIFEXITED(s->job.status) && WEXITSTATUS(s->job.status) <= EXIT_REFUSED;

    /* The shim drops a record that proves nothing once it has a better one. */
    for (size_t i = 0; !ran && i < s->replaying.count; i++)
        if (!text_is_among(s->replaying.items[i], &s->records))
            return;
    if (ran && edit->keeps_state)
        edit_forget_replays(edit);
    for (size_t i = 0; i < s->replaying.count; i++)
        table_add(s->arena, &edit->replayed, span_of_text(s->replaying.items[i]));
    if (ran && edit_add_replay(edit, workspace_read(s->scratch, s->workspace->output)))
        return;
    /* The program may have the GPU to itself, and then all is replayed at its end. */
    if (s->ended_at)
        edit->error = job_failure(s);
    else if (!edit->remark)
        print_message("nothing can be replayed beside the program: %s", edit->remark = job_failure(s));
}

static void tell_how_to_run(struct session *s)
{
    struct arena *arena = s->scratch;
    const char *program = "";

    for (size_t i = 0; i < s->request->program.count; i++)
        program = arena_printf(arena, "%s %s", program, text_for_shell(arena, s->request->program.items[i]));
    if (!s->request->json)
        print_message("edit %u is in %s; to run with it: cubinshim run --patch %s --%s", s->written->number,
                      s->request->output, text_for_shell(arena, s->request->output), program);
    s->told_how = true;
}

static void write_result(struct session *s, struct edit *edit, bool final)
{
    const enum verdict verdict = edit_verdict(edit);

    if (s->written == edit && (verdict >= DIFFERS || (final && !verdict_passes(verdict)))) {
        unlink(s->request->output);
        s->written = NULL;
    }
    if (s->written == edit || edit != s->latest || !verdict_passes(verdict))
        return;
    s->written = edit;
    s->told_how = false;
    if (!file_make_directory(s->scratch, path_directory(s->scratch, s->request->output), 0777, s->err) ||
        !file_replace(s->scratch, s->request->output, workspace_read(s->scratch, edit->path), 0666, s->err)) {
        s->written = NULL;
        edit->error = arena_printf(s->arena, "cubinshim: %s", s->err->text);
        tell_error(s, edit);
    }
}

static void retire_running(struct session *s)
{
    if (s->running)
        workspace_withdraw(s->workspace, s->running);
    s->running = NULL;
}

/* Offers, withdraws, writes and tells, as its verdict is now. */
static void act_on(struct session *s, struct edit *edit, bool final)
{
    const bool wrong = edit_verdict(edit) >= DIFFERS, had_it = edit->offered && edit_has_pass(edit);

    if (wrong) {
        workspace_withdraw(s->workspace, edit);
    } else if (edit == s->latest && (edit->replayed.entries || !s->records.count)) {
        if (edit_has_pass(edit))
            retire_running(s);
        if (!s->ended_at)
            workspace_offer(s->workspace, edit);
    }
    write_result(s, edit, final);
    if (edit->error || (edit != s->latest && !wrong) || (s->ended_at && !final))
        return;

    const struct answer answer = answer_for(s, edit, final);
    const bool told = answer_news(edit, &answer);
    if (told && wrong && !s->ended_at && !s->request->json)
        print_message("%sthe program goes on with %s",
                      had_it ? arena_printf(s->scratch, "edit %u had passed the earlier records; ", edit->number) : "",
                      s->running && s->running != edit ? arena_printf(s->scratch, "edit %u", s->running->number)
                                                       : "its own code");
    if (told && s->written == edit && !s->told_how)
        tell_how_to_run(s);
    if (wrong && edit == s->running)
        s->running = NULL;
}

static void look_at_events(struct session *s)
{
    const struct event_log log = workspace_events(s->scratch, s->workspace);

    s->looked_at = clock_ns(CLOCK_MONOTONIC);
    if (s->latest && !s->latest->error)
        edit_add_events(s->latest, &log, s->ended_at);
}

static void take_save(struct session *s)
{
    struct error gone;

    if (s->job.pid && s->at_work != s->running) {
        job_cancel(&s->job);
        s->at_work = NULL;
        s->building = false;
    }
    if (s->latest && s->latest->offered && edit_has_pass(s->latest))
        s->running = s->latest;
    else if (s->latest)
        workspace_withdraw(s->workspace, s->latest);
    s->latest = NULL;
    s->told_error = NULL;
    s->saves++;
    source_survey(s->source, &gone);
}

static void note_program_end(struct session *s)
{
    const int status = s->program.status;

    s->ended_at = clock_ns(CLOCK_MONOTONIC);
    if (WIFEXITED(status) ? WEXITSTATUS(status) != 0 : WTERMSIG(status) != SIGINT && !s->stop_signal)
        print_message("%s %s", s->request->program.items[0],
                      WIFEXITED(status) ? arena_printf(s->scratch, "exited with status %d", WEXITSTATUS(status))
                                        : arena_printf(s->scratch, "died: %s", strsignal(WTERMSIG(status))));
    if (source_was_saved(s->source, false))
        take_save(s);
    /* A replay that began beside the program has no times, and may have lacked memory. */
    if (s->job.pid && !s->building) {
        job_cancel(&s->job);
        s->at_work = NULL;
    }
    look_at_events(s);
}

/* False once there is nothing left to do, or if a job cannot be started. */
static bool start_next_job(struct session *s)
{
    bool started = false;

    if (wants_build(s))
        return start_build(s);
    if (!start_replay(s, s->latest, &started) || (!started && !start_replay(s, s->running, &started)))
        return false;
    return started || !s->ended_at;
}

static bool take_turn(struct session *s)
{
    arena_release(s->scratch);
    s->records = workspace_records(s->scratch, s->workspace);
    if (!s->program.pid && !s->ended_at)
        note_program_end(s);
    if (s->at_work && !s->job.pid) {
        struct edit *edit = s->at_work;

        s->at_work = NULL;
        (s->building ? end_build : end_replay)(s, edit);
        look_at_events(s);
        act_on(s, edit, false);
    } else if (!s->ended_at && clock_ns(CLOCK_MONOTONIC) - s->looked_at > LOOK_EVERY_NS) {
        look_at_events(s);
        if (s->latest)
            act_on(s, s->latest, false);
    }
    if (!s->ended_at && source_was_saved(s->source, true))
        take_save(s);
    return s->at_work || start_next_job(s);
}

/* A request to end is the program's to answer. Once that has gone, it is ours. */
static bool must_stop(struct session *s, int number)
{
    if (number == SIGTERM || number == SIGHUP || number == SIGQUIT || number == SIGKILL ||
        (number == SIGINT && s->ended_at && clock_ns(CLOCK_MONOTONIC) - s->ended_at > SAME_INTERRUPT_NS))
        s->stop_signal = number;
    return s->stop_signal == SIGKILL || (s->stop_signal && !s->program.pid);
}

static int conclude(struct session *s)
{
    struct edit none = {s->arena, s->saves, .remark = "the program launched no kernel"};
    struct edit *edit = s->latest ? s->latest : &none;

    s->latest = edit;
    act_on(s, edit, true);
    if (edit->error)
        tell_error(s, edit);
    if (s->written && (s->written != edit || !s->told_how))
        tell_how_to_run(s);
    return verdict_passes(edit_verdict(edit)) ? EXIT_DONE : EXIT_REFUSED;
}

bool session_run(struct arena *arena, const struct try_request *request, struct watched_source *source,
                 struct workspace *workspace, int *status, struct error *err)
{
    struct session s = {
        arena, arena_child(arena), request, source, workspace, err, .saves = 1, .built_at = clock_ns(CLOCK_MONOTONIC)};

    if (!program_start(arena, &request->program, workspace_enter, workspace, &s.program, status, err))
        return false;
    do {
        if (must_stop(&s, processes_wait(&s.program, &s.job))) {
            *status = -s.stop_signal;
            return true;
        }
    } while (take_turn(&s));
    if (s.job.pid < 0)
        return false;
    *status = conclude(&s);
    return true;
}
