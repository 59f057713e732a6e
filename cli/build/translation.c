#include "build/translation.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/tools.h"
#include "build/compile_cache.h"
#include "build/headers_hash.h"

#include <time.h>

/* One section for each function and variable, which refer to each other by name. */
#define HOST_OPTIONS "-O1,-g1,-w,-fno-lto,-fno-inline,-ffunction-sections,-fdata-sections"

/* What changes the host's code without changing its launches. An include of <iostream> adds an initialiser. */
#define STEADY_MACROS \
    "#define __DATE__ \"Jan  1 2000\"\n#define __TIME__ \"00:00:00\"\n#define __ioinit *cubinshim_ioinit\n"

#define EXTERN_TAKEN_AS_DEFINITION "#20044-D"

struct translation_run {
    struct translation result;
    enum source_role role;
    struct compilation how;
    bool with_host;
    bool depends_on_edit; /* on where that lies */
    uint64_t key;
    text_list found_headers; /* with their links, which may come to lead elsewhere */
    struct tool *tool;       /* NULL unless it runs */
    struct timespec started;
    const char *said;
    struct error err;
};

/* The parts of an entry in the cache. */
enum { CACHED_PTX, CACHED_HOST_OBJECT, CACHED_HEADERS, CACHED_FACTS, CACHED_PARTS };

struct cached_facts {
    uint64_t headers_hash, defines_externs, keeps_lines;
};

static size_t shared_length(const char *a, const char *b)
{
    size_t length = 0;

    for (size_t i = 0; a[i] && a[i] == b[i]; i++)
        length = a[i] == '/' ? i : length;
    return length;
}

/* Where the edit and the original lie in two copies of a tree: whether the -I flags name the edit's copy. */
static bool flags_point_into_edits_tree(const struct translator *t, const char *edited)
{
    const struct compiler_flags *flags = &t->tools->flags;
    struct arena *arena = t->tools->arena;
    const char *original = t->sources[ORIGINAL] ? path_resolve(arena, t->sources[ORIGINAL]) : NULL;
    bool nearer_edit = false, nearer_original = false;

    if (!original || !text_equal(path_base_name(original), path_base_name(edited)))
        return false;

    const text_list directories = compiler_flags_include_directories(arena, flags);
    for (size_t i = 0; i < directories.count; i++) {
        const char *inside = path_join(arena, directories.items[i], ".");

        nearer_edit |= shared_length(inside, edited) > shared_length(inside, original);
        nearer_original |= shared_length(inside, edited) < shared_length(inside, original);
    }
    return nearer_edit && !nearer_original;
}

/* The file that lies in the project. That is the edited one where the original was taken out of version control. */
static const char *stands_for(const struct translator *t)
{
    struct arena *arena = t->tools->arena;
    const struct compiler_flags *flags = &t->tools->flags;
    const char *listed =
        flags->spelled_source ? path_resolve(arena, path_join(arena, flags->directory, flags->spelled_source)) : NULL;
    const char *edited = path_resolve(arena, t->sources[EDITED]);

    if (edited && (listed ? text_equal(listed, edited) : flags_point_into_edits_tree(t, edited)))
        return t->sources[EDITED];
    if (t->sources[ORIGINAL])
        return t->sources[ORIGINAL];
    return listed ? listed : t->sources[EDITED];
}

static const char *prelude(const struct translator *t, const struct translation_run *run)
{
    struct arena *arena = t->tools->arena;
    const char *list = compiler_flags_arch_list(arena, &t->tools->flags, run->how.virtual_arch.sm);

    /* A line added to a kernel moves every error check below it. */
    return arena_printf(arena, "#pragma GCC system_header\n%s%s\n#ifndef __CUDA_ARCH__\n" STEADY_MACROS "%s#endif\n",
                        list ? "#undef __CUDA_ARCH_LIST__\n#define __CUDA_ARCH_LIST__ " : "", list ? list : "",
                        run->with_host && !run->result.keeps_lines ? "#define __LINE__ 1\n#define __builtin_LINE() 1\n"
                                                                   : "");
}

static void add_directory(struct arena *arena, text_list *directories, const char *path)
{
    const char *directory = path_resolve(arena, path);

    if (directory && !text_is_among(directory, directories))
        LIST_PUSH(arena, *directories, directory);
}

/* Where the compiler looks for the original's headers. */
static text_list search_directories(const struct translator *t)
{
    struct arena *arena = t->tools->arena;
    text_list directories = compiler_flags_include_directories(arena, &t->tools->flags);

    add_directory(arena, &directories, path_directory(arena, t->sources[ORIGINAL]));
    add_directory(arena, &directories, path_directory(arena, stands_for(t)));
    return directories;
}

static uint64_t hash_headers(const struct translator *t, const text_list *headers, const struct timespec *since)
{
    const text_list directories = search_directories(t);

    return headers_hash(t->tools->arena, t->texts[ORIGINAL], headers, &directories, since);
}

static text_list resolve_all(struct arena *arena, const text_list *paths)
{
    text_list resolved = {0};

    for (size_t i = 0; i < paths->count; i++) {
        const char *path = path_resolve(arena, paths->items[i]);

        if (path)
            LIST_PUSH(arena, resolved, path);
    }
    return resolved;
}

static bool take_from_cache(const struct translator *t, struct translation_run *run)
{
    struct span parts[CACHED_PARTS];
    struct cached_facts facts;
    text_list headers = {0};

    if (!compile_cache_get(t->tools->arena, run->key, parts, CACHED_PARTS) || parts[CACHED_FACTS].size != sizeof facts)
        return false;
    memcpy(&facts, parts[CACHED_FACTS].data, sizeof facts);
    for (size_t at = 0; at < parts[CACHED_HEADERS].size; at += strlen(headers.items[headers.count - 1]) + 1)
        LIST_PUSH(t->tools->arena, headers, (const char *)parts[CACHED_HEADERS].data + at);
    headers = resolve_all(t->tools->arena, &headers);
    if (hash_headers(t, &headers, NULL) != facts.headers_hash)
        return false;
    run->result = (struct translation){parts[CACHED_PTX], parts[CACHED_HOST_OBJECT], headers, facts.defines_externs,
                                       .keeps_lines = facts.keeps_lines};
    return true;
}

static void put_in_cache(const struct translator *t, const struct translation_run *run)
{
    const struct translation *result = &run->result;
    const struct cached_facts facts = {hash_headers(t, &result->headers, &run->started), result->defines_externs,
                                       result->keeps_lines};
    struct buffer headers = {0};

    for (size_t i = 0; i < run->found_headers.count; i++)
        buffer_append(t->tools->arena, &headers,
                      span_of(run->found_headers.items[i], strlen(run->found_headers.items[i]) + 1));
    if (facts.headers_hash && !run->depends_on_edit)
        compile_cache_put(t->tools->arena, run->key,
                          (struct span[CACHED_PARTS]){result->ptx, result->host_object, buffer_span(headers),
                                                      span_of(&facts, sizeof facts)},
                          CACHED_PARTS);
}

static const char *staged_file(const struct translation_run *run, const char *name)
{
    return path_join(run->result.stage.arena, run->result.stage.directory, name);
}

static void launch(struct translator *t, struct translation_run *run)
{
    struct toolchain *tools = t->tools;
    struct arena *arena = tools->arena;
    struct source_stage *stage = &run->result.stage;
    text_list command = toolchain_command(tools, run->with_host ? "-c" : "-ptx", &run->how, true);

    clock_gettime(CLOCK_REALTIME, &run->started);
    if (!source_stage_make(stage, arena, toolchain_scratch_path(tools, ""), t->sources[run->role], t->texts[run->role],
                           stands_for(t), t->sources[EDITED], &tools->flags, &run->err) ||
        !file_replace(arena, staged_file(run, "prelude.h"), span_of_text(prelude(t, run)), 0600, &run->err))
        return;
    ARGUMENTS(arena, &command, "-include", staged_file(run, "prelude.h"));
    for (size_t i = 0; i < stage->flags.count; i++)
        LIST_PUSH(arena, command, stage->flags.items[i]);
    ARGUMENTS(arena, &command, "-Xcompiler", HOST_OPTIONS, "-MD", "-MF", staged_file(run, "headers"), stage->input,
              "-o", staged_file(run, run->with_host ? "host.o" : STAGED_STEM ".ptx"));
    /* So that only an explicit instantiation is exported. clang has no such switch. */
    if (run->with_host && !strstr(tools->host_compiler, "clang"))
        ARGUMENTS(arena, &command, "-Xcompiler", "-fno-weak");
    if (run->with_host)
        ARGUMENTS(arena, &command, "--keep", "--keep-dir", stage->directory);
    run->tool = tool_start(arena, &command, tools->flags.directory);
}

static void announce(const struct translator *t, const struct translation_run *run)
{
    const struct compilation *how = &run->how;
    const bool same = how->arch.sm == how->virtual_arch.sm && how->arch.suffix == how->virtual_arch.suffix;

    print_message("%s: compiling %s%s%s%s%s", arch_name(how->arch).text, t->sources[run->role],
                  same ? "" : " as compute", same ? "" : arch_name(how->virtual_arch).text + strlen("sm"),
                  how->relocatable ? ", with -rdc" : "", how->debug ? ", with -G" : "");
}

static uint64_t cache_key(const struct translator *t, const struct translation_run *run, const char *command)
{
    struct arena *arena = t->tools->arena;
    const char *path = path_resolve(arena, t->sources[run->role]), *spelled = t->tools->flags.spelled_source;
    const char *description = arena_printf(arena, "%s\n%d\n%s\n%s\n%s\n%s\n" HOST_OPTIONS, command, run->with_host,
                                           path ? path : "", t->tools->flags.directory ? t->tools->flags.directory : "",
                                           spelled ? spelled : stands_for(t), prelude(t, run));

    return hash_more(hash_more(t->tools->identity, t->texts[run->role]), span_of_text(description));
}

static struct translation_run *run_for(struct translator *t, enum source_role role, const struct compilation *how)
{
    role = t->original_only ? ORIGINAL : role;

    struct arena *arena = t->tools->arena;
    const text_list words = toolchain_command(t->tools, role == EDITED ? "edited" : "original", how, true);
    const char *command = text_join(arena, &words, words.count);
    void **known = table_slot(arena, &t->runs, span_of_text(command));

    if (*known)
        return *known;

    struct translation_run *run = *known = ARENA_NEW(arena, struct translation_run, 1);
    *run =
        (struct translation_run){.role = role, .how = *how, .with_host = t->sources[ORIGINAL] && !t->with_host[role]};
    if (source_is_ptx(t->sources[role])) {
        run->result.ptx = t->texts[role];
        return run;
    }
    if (run->with_host)
        t->with_host[role] = run;
    if (role == ORIGINAL)
        run->key = cache_key(t, run, command);
    else if (run->with_host && t->with_host[ORIGINAL])
        run->result.keeps_lines = t->with_host[ORIGINAL]->result.keeps_lines;
    if (role == EDITED || !take_from_cache(t, run)) {
        announce(t, run);
        launch(t, run);
    }
    return run;
}

void translator_start(struct translator *translator, const struct compilation *how)
{
    if (translator->sources[ORIGINAL])
        run_for(translator, ORIGINAL, how);
    run_for(translator, EDITED, how);
}

/* nvcc writes make's rule with one file a line, and escapes only spaces. */
static text_list read_headers(const struct translator *t, const struct translation_run *run, struct span rule)
{
    struct arena *arena = t->tools->arena;
    char *rest = arena_text(arena, rule);
    text_list headers = {0};

    strsep(&rest, "\n");
    for (char *line; (line = strsep(&rest, "\n"));) {
        char *end = line;

        for (const char *c = line + strspn(line, " "); *c && !text_equal(c, " \\"); c++)
            if (!text_starts_with(c, "\\ "))
                *end++ = *c;
        *end = '\0';

        const char *path = source_stage_unstaged(
            &run->result.stage, path_join(arena, t->tools->flags.directory ? t->tools->flags.directory : ".", line));
        if (line[0] && !text_starts_with(path, t->tools->directory) && !text_equal(line, run->result.stage.spelled))
            LIST_PUSH(arena, headers, path);
    }
    return headers;
}

/* nvcc lists them before it compiles, so also for a source with errors. */
static void note_edits_headers(struct translator *t, const struct translation_run *run)
{
    struct error unlisted;
    struct span rule;

    if (!file_read(t->tools->arena, staged_file(run, "headers"), LIMIT_IMAGE_BYTES, &rule, NULL, &unlisted))
        return;

    const text_list headers = read_headers(t, run, rule);
    for (size_t i = 0; i < headers.count; i++)
        if (!text_is_among(headers.items[i], &t->edits_headers))
            LIST_PUSH(t->tools->arena, t->edits_headers, headers.items[i]);
}

static bool collect(struct translator *t, struct translation_run *run)
{
    struct arena *arena = t->tools->arena;
    struct translation *result = &run->result;
    struct span rule;
    const bool succeeded = tool_finish(run->tool, &run->said);

    run->tool = NULL;
    if (run->role == EDITED)
        note_edits_headers(t, run);
    if (!succeeded)
        return invalid(&run->err, "%s: nvcc failed", t->sources[run->role]);
    if (!file_read(arena, staged_file(run, STAGED_STEM ".ptx"), LIMIT_IMAGE_BYTES, &result->ptx, NULL, &run->err) ||
        !file_read(arena, staged_file(run, "headers"), LIMIT_IMAGE_BYTES, &rule, NULL, &run->err) ||
        (run->with_host &&
         !file_read(arena, staged_file(run, "host.o"), LIMIT_IMAGE_BYTES, &result->host_object, NULL, &run->err)))
        return false;
    run->depends_on_edit = strstr((const char *)rule.data, BESIDE_EDIT "/");
    run->found_headers = read_headers(t, run, rule);
    result->headers = resolve_all(arena, &run->found_headers);
    result->defines_externs = strstr(run->said, EXTERN_TAKEN_AS_DEFINITION);
    run->said = NULL;
    return source_stage_check_headers(&result->stage, &result->headers, &run->err);
}

static void repeat_with_lines(struct translator *t, struct translation_run *run)
{
    run->result.keeps_lines = true;
    run->err = (struct error){0};
    launch(t, run);
    if (run->tool)
        collect(t, run);
}

static const struct translation *finish(struct translator *t, struct translation_run *run, struct error *err)
{
    const bool fresh = run->tool;

    /* A macro that makes names of lines needs them. */
    if (fresh && !collect(t, run) && run->said && run->with_host && !run->result.keeps_lines)
        repeat_with_lines(t, run);
    if (run->err.code) {
        t->tools->output = run->said ? source_stage_restore_paths(&run->result.stage, run->said) : NULL;
        *err = run->err;
        return NULL;
    }
    if (fresh && run->role == ORIGINAL)
        put_in_cache(t, run);
    return &run->result;
}

const struct translation *translator_get(struct translator *translator, enum source_role role,
                                         const struct compilation *how, struct error *err)
{
    return finish(translator, run_for(translator, role, how), err);
}

bool translator_get_host_sides(struct translator *translator, const struct translation *sides[SOURCE_ROLES],
                               struct error *err)
{
    struct translation_run **runs = translator->with_host;

    if (!finish(translator, runs[EDITED], err) || !finish(translator, runs[ORIGINAL], err))
        return false;
    for (enum source_role role = EDITED; role < SOURCE_ROLES; role++) {
        if (!runs[role]->result.keeps_lines && runs[role == EDITED ? ORIGINAL : EDITED]->result.keeps_lines)
            repeat_with_lines(translator, runs[role]);
        if (!(sides[role] = finish(translator, runs[role], err)))
            return false;
    }
    return true;
}

void translator_close(struct translator *translator)
{
    struct translation_run *run = translator->with_host[ORIGINAL];

    if (run && run->tool && collect(translator, run))
        put_in_cache(translator, run);
}
