#include "try/session.h"

#include "base/command.h"
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "try/answer.h"
#include "try/jobs.h"

#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#define LOOK_EVERY_NS MILLISECONDS(200)

/* The Ctrl-C that ended the program may reach us after the news of its end. */
#define SAME_INTERRUPT_NS MILLISECONDS(300)

static struct answer answer_for(const struct session *s, const struct edit *edit, bool final)
{
    return (struct answer){s->source->path, s->written == edit ? s->request->output : NULL, s->request->json, final};
}

static void tell_error(struct session *s, const struct edit *edit)
{
    const struct answer answer = answer_for(s, edit, true);

    if (s->told_error && text_equal(s->told_error, edit->error))
        return;
    s->told_error = edit->error;
    answer_error(edit, &answer);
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

static bool check_headers_spared(const struct session *s)
{
    for (size_t i = 0; i < s->source->files.count; i++)
        if (!check_inputs_spared("-o", s->request->output, &s->source->files.items[i].path, 1, s->err))
            return false;
    return true;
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
    if (!check_headers_spared(s) ||
        !file_make_directory(s->scratch, path_directory(s->scratch, s->request->output), 0777, s->err) ||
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

    if (s->at_work && s->at_work != s->running)
        jobs_cancel(s);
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
    if (s->job.pid && !s->building)
        jobs_cancel(s);
    look_at_events(s);
}

static bool take_turn(struct session *s)
{
    arena_release(s->scratch);
    s->records = workspace_records(s->scratch, s->workspace);
    if (!s->program.pid && !s->ended_at)
        note_program_end(s);
    if (s->at_work && !s->job.pid) {
        struct edit *edit = jobs_finish(s);

        /* A refusal may only mean that its kernels have not run yet. */
        if (edit->error && (!s->refused || (s->record_count && !s->ended_at)))
            tell_error(s, edit);
        look_at_events(s);
        act_on(s, edit, false);
    } else if (!s->ended_at && clock_ns(CLOCK_MONOTONIC) - s->looked_at > LOOK_EVERY_NS) {
        look_at_events(s);
        if (s->latest)
            act_on(s, s->latest, false);
    }
    if (!s->ended_at && source_was_saved(s->source, true))
        take_save(s);
    return s->at_work || jobs_start_next(s);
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
    if (!s->latest) {
        s->latest = ARENA_NEW(s->arena, struct edit, 1);
        *s->latest = (struct edit){s->arena, s->saves, .remark = "the program launched no kernel"};
    }

    struct edit *edit = s->latest;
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
