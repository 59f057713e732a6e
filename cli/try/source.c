#include "try/source.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"
#include "build/translation.h"
#include "cubin/names.h"
#include "fatbin/image.h"
#include "fatbin/ptx.h"
#include "rules/replacement.h"

#define ALL_KERNELS "*"
#define MOST_NAMES 256u /* each is matched against every function that the program loads */
#define MOST_HEADERS 1024u
#define LONGEST_HEADER_PATH 512u /* headers that include each other through `..` would never end */
#define IDENTIFIER "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

struct survey {
    struct arena *arena;
    text_list names, files;
    bool has_unnamed; /* kernels that a macro makes */
};

static void add_name(struct survey *s, struct span name)
{
    const char *text = arena_text(s->arena, name);

    if (s->names.count <= MOST_NAMES && !text_is_among(text, &s->names))
        LIST_PUSH(s->arena, s->names, text);
}

static bool is_in_a_macro(const char *text, const char *at)
{
    while (at > text && (at[-1] != '\n' || (at - text > 1 && at[-2] == '\\')))
        at--;
    return at[strspn(at, " \t")] == '#';
}

/* Each word before a bracket, up to the body. That takes a few too many, which cost nothing. */
static void add_declared_kernels(struct survey *s, const char *text, bool is_header)
{
    for (const char *at = text; (at = strstr(at, "__global__"));) {
        const char *end = at + strcspn(at, "{;");

        s->has_unnamed |= !is_header && is_in_a_macro(text, at);
        for (size_t length; at < end; at += length ? length : 1) {
            length = strspn(at, IDENTIFIER);

            const char next = at[length + strspn(at + length, " \t\r\n")];
            if (length && (next == '(' || next == '<'))
                add_name(s, span_of(at, length));
        }
    }
}

static void add_headers(struct survey *s, const char *path, const char *text)
{
    for (const char *at = text; (at = strstr(at, "include")) && s->files.count < MOST_HEADERS;) {
        at += strlen("include") + strspn(at + strlen("include"), " \t");
        if (*at != '"')
            continue;

        const char *header = path_join(s->arena, path_directory(s->arena, path),
                                       arena_text(s->arena, span_of(at + 1, strcspn(at + 1, "\"\n"))));
        if (strlen(header) < LONGEST_HEADER_PATH && !text_is_among(header, &s->files))
            LIST_PUSH(s->arena, s->files, header);
    }
}

static void add_cuda_kernels(struct survey *s)
{
    struct error elsewhere;
    struct span text;

    for (size_t i = 0; i < s->files.count; i++)
        if (file_read(s->arena, s->files.items[i], LIMIT_IMAGE_BYTES, &text, NULL, &elsewhere)) {
            add_declared_kernels(s, (const char *)text.data, i > 0);
            add_headers(s, s->files.items[i], (const char *)text.data);
            /* Both launch kernels of CUB, which hold the source's functors. */
            if (strstr((const char *)text.data, "thrust::") || strstr((const char *)text.data, "cub::"))
                add_name(s, span_of_text("*3cub*"));
        }
}

static void add_kernels(struct survey *s, const char *path, struct span bytes)
{
    struct span name;
    bool kernel;

    if (is_cubin(bytes) || image_classify(bytes) == IMAGE_FATBIN) {
        const text_list kernels = replacement_from_bytes(s->arena, path, bytes).kernels;

        for (size_t i = 0; i < kernels.count; i++)
            add_name(s, name_base(kernels.items[i]));
    } else if (source_is_ptx(path)) {
        while (ptx_next_function(&bytes, &name, &kernel))
            if (kernel)
                add_name(s, name_base(arena_text(s->arena, name)));
    } else {
        add_cuda_kernels(s);
    }
}

const char *source_survey(struct watched_source *source, struct error *err)
{
    struct survey s = {.arena = arena_child(source->arena)};
    struct buffer globs = {0};
    struct span bytes;

    source_watch(source, source->path, NULL);
    if (!file_read(s.arena, source->path, LIMIT_IMAGE_BYTES, &bytes, NULL, err))
        return NULL;
    LIST_PUSH(s.arena, s.files, source->path);
    add_kernels(&s, source->path, bytes);
    for (size_t i = 0; i < s.files.count; i++)
        source_watch(source, s.files.items[i], NULL);
    for (size_t i = 0; i < s.names.count; i++)
        buffer_printf(source->arena, &globs, "%s%s", i ? "," : "", s.names.items[i]);
    arena_release(s.arena);
    return !s.names.count || s.names.count > MOST_NAMES || s.has_unnamed ? ALL_KERNELS
                                                                         : buffer_text(source->arena, &globs);
}

void source_watch(struct watched_source *source, const char *path, const struct timespec *since)
{
    if (table_get(&source->paths, span_of_text(path)))
        return;

    const struct source_file file = source_file_look(arena_strdup(source->arena, path));
    table_add(source->arena, &source->paths, span_of_text(file.path));
    LIST_PUSH(source->arena, source->files, file);
    if (since && file.exists && file_time_is_before(*since, file.status.st_ctim))
        source->changed_at = clock_ns(CLOCK_MONOTONIC);
}

bool source_was_saved(struct watched_source *source, bool waits)
{
    const int64_t now = clock_ns(CLOCK_MONOTONIC);

    for (struct source_file *file = source->files.items; file < source->files.items + source->files.count; file++) {
        const struct source_file fresh = source_file_look(file->path);

        if (fresh.exists != file->exists || (fresh.exists && !file_status_equal(&fresh.status, &file->status)))
            source->changed_at = now;
        *file = fresh;
    }
    /* Some editors move the old file away before they write the new one. */
    if (!source->changed_at || !source->files.items[0].exists || (waits && now - source->changed_at < QUIET_NS))
        return false;
    source->changed_at = 0;
    return true;
}
