#include "try/jobs.h"

#include "base/command.h"
#include "base/file.h"
#include "base/output.h"
#include "base/text.h"
#include "base/tools.h"

#include <sys/wait.h>

/* A build that finds none of its kernels is wasted, so without a record to go by, it waits for more modules. */
#define BUILD_EVERY_NS MILLISECONDS(3000)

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

bool jobs_start_next(struct session *s)
{
    bool started = false;

    if (wants_build(s))
        return start_build(s);
    if (!start_replay(s, s->latest, &started) || (!started && !start_replay(s, s->running, &started)))
        return false;
    return started || !s->ended_at;
}

struct edit *jobs_finish(struct session *s)
{
    struct edit *edit = s->at_work;

    s->at_work = NULL;
    if (s->building)
        end_build(s, edit);
    else
        end_replay(s, edit);
    return edit;
}

void jobs_cancel(struct session *s)
{
    job_cancel(&s->job);
    s->at_work = NULL;
    s->building = false;
}
