#include "try/workspace.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "base/tools.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define CONFIG_NAME "empty.yaml"

bool workspace_make(struct arena *arena, const char *root, struct workspace *w, struct error *err)
{
    const struct {
        const char **path, *name;
        bool is_directory;
    } parts[] = {{&w->dump, "dump", true},      {&w->records, "records", true},    {&w->patches, "patches", true},
                 {&w->passes, "passes", true},  {&w->temporary, "tmp", true},      {&w->events, "events", false},
                 {&w->output, "output", false}, {&w->messages, "messages", false}, {&w->headers, "headers", false}};

    /* Absolute, for a program that changes its directory. */
    if (!(w->root = path_resolve(arena, root)))
        return invalid(err, "%s: %m", root);
    for (size_t i = 0; i < COUNT_OF(parts); i++) {
        *parts[i].path = path_join(arena, w->root, parts[i].name);
        if (parts[i].is_directory && !file_make_directory(arena, *parts[i].path, 0700, err))
            return false;
    }

    /* The user's own replacements and settings stay out of it, for the program and for the jobs. */
    const char *config = path_join(arena, w->root, CONFIG_NAME);
    for (enum option_id id = 0; id < OPTIONS; id++)
        if (id != OPTION_LOG && id != OPTION_LOG_FILE && id != OPTION_FIX_SMEM)
            unsetenv(option_specs[id].variable);
    setenv(option_specs[OPTION_CONFIG].variable, config, 1);
    return file_replace(arena, config, span_of(NULL, 0), 0600, err);
}

bool workspace_enter(struct arena *arena, void *workspace, struct error *err)
{
    const struct workspace *w = workspace;
    const char *const values[OPTIONS] = {
        [OPTION_DIR] = w->patches,   [OPTION_DUMP] = w->dump,   [OPTION_REPORT] = w->events,
        [OPTION_AB] = "true",        [OPTION_PROFILE] = "true", [OPTION_RECORD] = w->records,
        [OPTION_PASSES] = w->passes, [OPTION_LOG] = "error",    [OPTION_RECORD_KERNELS] = w->kernels};

    for (enum option_id id = 0; id < OPTIONS; id++)
        if (WORKSPACE_SETTINGS & 1u << id && w->users.variables[id])
            setenv(option_specs[id].variable, w->users.variables[id], 0);
        else if (values[id])
            setenv(option_specs[id].variable, values[id], 0);
    return preload_shim(arena, err);
}

text_list workspace_records(struct arena *arena, const struct workspace *workspace)
{
    text_list all = {0}, records = {0};
    struct error gone;

    file_list_directory(arena, workspace->records, &all, &gone);
    for (size_t i = 0; i < all.count; i++)
        if (text_ends_with_any_case(all.items[i], RECORD_ENDING))
            LIST_PUSH(arena, records, all.items[i]);
    return records;
}

uint64_t workspace_dump_size(struct arena *arena, const struct workspace *workspace)
{
    struct stat index;

    return stat(path_join(arena, workspace->dump, "index.jsonl"), &index) == 0 ? (uint64_t)index.st_size : 0;
}

struct open_events {
    FILE *file;
    char *line;
};

static void close_events(void *object)
{
    struct open_events *events = object;

    free(events->line);
    if (events->file)
        fclose(events->file);
}

/* A line that is being written over reads as junk, and is there at the next look. */
struct event_log workspace_events(struct arena *arena, const struct workspace *workspace)
{
    struct open_events *events = arena_defer(arena, close_events, sizeof *events);
    struct event_log log = {.arena = arena};
    struct error same_release;
    size_t capacity = 0;

    events->file = fopen(workspace->events, "re");
    /* A framework's loads are megabytes of names. */
    for (ssize_t size; events->file && (size = getline(&events->line, &capacity, events->file)) > 0;)
        if (!memmem(events->line, min64((size_t)size, 32), "\"load\"", strlen("\"load\"")))
            event_log_add_line(&log, span_of(events->line, (size_t)size), &same_release);
    return log;
}

struct span workspace_read(struct arena *arena, const char *path)
{
    struct error absent;
    struct span text;

    return file_read(arena, path, LIMIT_IMAGE_BYTES, &text, NULL, &absent) ? text : span_of_text("");
}

const char *workspace_messages(struct arena *arena, const struct workspace *workspace)
{
    const char *rest = (const char *)workspace_read(arena, workspace->messages).data;
    struct buffer text = {0};

    for (const char *at; (at = strstr(rest, workspace->dump));) {
        const char *after = at + strlen(workspace->dump);

        buffer_printf(arena, &text, "%.*s%s", (int)(at - rest), rest, *after == '/' ? "" : "the code that has run");
        rest = after + (*after == '/');
    }
    buffer_append(arena, &text, span_of_text(rest));
    return buffer_text(arena, &text);
}

void workspace_offer(const struct workspace *workspace, struct edit *edit)
{
    struct error err;

    if (!edit->offered &&
        !(edit->offered = file_replace(edit->arena, path_join(edit->arena, workspace->patches, edit->name),
                                       workspace_read(edit->arena, edit->path), 0600, &err)))
        edit->error = arena_strdup(edit->arena, err.text);
}

void workspace_withdraw(const struct workspace *workspace, struct edit *edit)
{
    if (edit->offered)
        unlink(path_join(edit->arena, workspace->patches, edit->name));
    edit->offered = false;
}
