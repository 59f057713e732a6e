#include "code/triton.h"

#include "base/file.h"
#include "base/json.h"
#include "base/limits.h"
#include "base/output.h"
#include "base/table.h"
#include "base/text.h"
#include "rules/template.h"

#include <glob.h>
#include <stdlib.h>

#define WARP_THREADS 32u
#define TAKES_SHAPE "`cubinshim build` gives the file a launch shape of its own"

/* NULL if there is none. */
static char *file_beside(struct arena *arena, const char *path, const char *ending)
{
    const char *dot = path ? strrchr(path_base_name(path), '.') : NULL;
    struct error absent;
    struct span text;

    return dot && file_read(arena, arena_printf(arena, "%.*s%s", (int)(dot - path), path, ending), LIMIT_IMAGE_BYTES,
                            &text, NULL, &absent)
               ? arena_text(arena, text_without_byte_order_mark(text))
               : NULL;
}

static json_object *read_metadata(struct arena *arena, const char *path)
{
    const char *text = file_beside(arena, path, ".json");
    json_object *metadata = text ? json_parse(arena, span_of_text(text)).value : NULL;

    return json_get(metadata, "shared") && json_get(metadata, "num_warps") ? metadata : NULL;
}

static const char *find_in_caches(struct arena *arena, const struct triton_pair *pair, const char *name)
{
    const char *beside = path_directory(arena, pair->replacement), *cache = getenv("TRITON_CACHE_DIR"),
               *home = getenv(getenv("TRITON_HOME") ? "TRITON_HOME" : "HOME");
    /* Inductor's cache holds one of Triton's for each device. */
    const char *const places[][2] = {{beside, "../*"},
                                     {beside, "../../*/*"},
                                     {cache, "*"},
                                     {home, ".triton/cache/*"},
                                     {beside, "../../../../*/triton/*/*"},
                                     {getenv("TORCHINDUCTOR_CACHE_DIR"), "triton/*/*"}};
    const char *found = NULL;

    for (size_t i = 0; !found && i < COUNT_OF(places); i++) {
        glob_t paths = {0};

        if (places[i][0])
            glob(arena_printf(arena, "%s/%s/%s.cubin", glob_for_name(arena, places[i][0]), places[i][1],
                              glob_for_name(arena, name)),
                 0, NULL, &paths);
        for (size_t k = 0; !found && k < paths.gl_pathc; k++) {
            struct error unreadable;
            struct span bytes;

            if (file_read(arena, paths.gl_pathv[k], LIMIT_IMAGE_BYTES, &bytes, NULL, &unreadable) &&
                span_equal(bytes, pair->target_bytes) && read_metadata(arena, paths.gl_pathv[k]))
                found = arena_strdup(arena, paths.gl_pathv[k]);
        }
        globfree(&paths);
    }
    return found;
}

/* The target's file in a cache, or NULL. */
static const char *find_target(struct arena *arena, const struct triton_pair *pair, json_object *replacement)
{
    const char *name = json_get_text(replacement, "name");

    if (read_metadata(arena, pair->target))
        return pair->target;
    if (read_metadata(arena, pair->original))
        return pair->original;
    return name ? find_in_caches(arena, pair, name) : NULL;
}

static uint32_t threads_of(json_object *metadata, uint32_t required)
{
    /* Warps that are specialised may come on top of num_warps. */
    return required ? required
                    : (uint32_t)min64((uint64_t)json_get_integer(metadata, "num_warps"), UINT16_MAX) * WARP_THREADS;
}

void triton_complete_shape(struct arena *arena, const struct triton_pair *pair, uint32_t program_threads,
                           uint32_t new_threads, struct own_shape *shape)
{
    json_object *replacement = read_metadata(arena, pair->replacement);
    json_object *program = replacement ? read_metadata(arena, find_target(arena, pair, replacement)) : NULL;
    struct own_shape found = {0};

    if (!replacement)
        return;

    const uint32_t before = threads_of(program, program_threads), after = threads_of(replacement, new_threads);
    if (before && after && before != after)
        found = (struct own_shape){.block = {{.number = after}, {.number = 1}, {.number = 1}}};
    if (program && json_get_integer(program, "shared") != json_get_integer(replacement, "shared")) {
        found.has_shared = true;
        found.shared = (uint32_t)min64((uint64_t)json_get_integer(replacement, "shared"), UINT32_MAX);
    }
    *shape = own_shape_merge(found, shape);
}

/* `program` may be NULL. */
static bool check_shape(const char *path, json_object *program, json_object *replacement, const struct own_shape *shape,
                        struct error *err)
{
    const size_t needed = json_get_integer(replacement, "shared"), warps = json_get_integer(replacement, "num_warps");
    const size_t given = shape->has_shared ? shape->shared : (size_t)json_get_integer(program, "shared");

    if ((program || shape->has_shared) && needed > given)
        return refuse(err,
                      "%s: Triton's metadata says that it needs %zu bytes of dynamic shared memory, but %s %zu; %s",
                      path, needed, shape->has_shared ? "its `shared` is" : "the program launches it with", given,
                      shape->has_shared ? "give at least that" : TAKES_SHAPE);
    return !program || extent_is_given(shape->block[0]) || warps == (size_t)json_get_integer(program, "num_warps") ||
           refuse(err, "%s: Triton's metadata has num_warps %zu, but the program launches it with %zu; " TAKES_SHAPE,
                  path, warps, (size_t)json_get_integer(program, "num_warps"));
}

static bool check_launch(const char *path, json_object *program, json_object *replacement, struct error *err)
{
    static const char *const sizes[][2] = {{"global_scratch_size", "global scratch memory"},
                                           {"profile_scratch_size", "the profiler's scratch memory"}};
    static const char *const launch_keys[] = {"num_ctas", "launch_cooperative_grid", "tensordesc_meta"};

    for (size_t i = 0; i < COUNT_OF(sizes); i++) {
        const size_t given = json_get_integer(program, sizes[i][0]),
                     needed = json_get_integer(replacement, sizes[i][0]);

        if (needed > given)
            return refuse(
                err,
                "%s: Triton's metadata says that it needs %zu bytes of %s, but the program launches it with %zu; "
                "keep num_stages and the block sizes as they were",
                path, needed, sizes[i][1], given);
    }
    for (size_t i = 0; i < COUNT_OF(launch_keys); i++) {
        json_object *given = json_get(program, launch_keys[i]), *needed = json_get(replacement, launch_keys[i]);

        if (given && needed && !json_object_equal(given, needed))
            return refuse(
                err,
                "%s: Triton's metadata has %s %.100s, but the program launches it with %.100s; keep that as it was",
                path, launch_keys[i], json_object_get_string(needed), json_object_get_string(given));
    }
    return true;
}

struct argument {
    const char *name, *type;
    unsigned long divisor; /* of every value that the kernel was compiled for */
};

typedef LIST(struct argument) argument_list;

/* `text` is such as `%rows: !tt.ptr<f32> {tt.divisibility = 16 : i32} loc(...)`, without its first character. */
static struct argument read_parameter(char *text)
{
    static const char divisibility[] = "tt.divisibility = ", *const after_type[] = {" {", " loc(", ")"};
    const char *hint = strstr(text, divisibility);
    const unsigned long divisor = hint ? strtoul(hint + strlen(divisibility), NULL, 10) : 1;
    const char *name = strsep(&text, ":");

    for (size_t i = 0; text && i < COUNT_OF(after_type); i++)
        if (strstr(text, after_type[i]))
            *strstr(text, after_type[i]) = '\0';
    return (struct argument){name, text ? text + strspn(text, " ") : "", max64(divisor, 1)};
}

/* From Triton's IR; none if that is missing. */
static argument_list read_parameters(struct arena *arena, const char *path)
{
    char *text = file_beside(arena, path, ".ttir"), *line = text ? strstr(text, "tt.func public @") : NULL;
    argument_list parameters = {0};

    for (char *start = line ? strchr(strsep(&line, "\n"), '%') : NULL, *next; start; start = next) {
        if ((next = strstr(start, ", %"))) {
            *next = '\0';
            next += strlen(", ");
        }
        LIST_PUSH(arena, parameters, read_parameter(start + 1));
    }
    return parameters;
}

#define OTHER_SPECIALISATION "take the specialisation that Triton compiled for the same arguments"

/* A kernel's specialisations have one name, and often parameters of the same sizes. */
static bool check_specialisation(struct arena *arena, const char *target, const char *replacement, struct error *err)
{
    const argument_list given = read_parameters(arena, target), needed = read_parameters(arena, replacement);

    for (size_t i = 0; given.count == needed.count && i < given.count; i++) {
        const struct argument *ours = &needed.items[i], *theirs = &given.items[i];

        if (!text_equal(ours->type, theirs->type))
            return refuse(err, "%s: it takes %.100s as %.100s, but the program passes %.100s; " OTHER_SPECIALISATION,
                          replacement, ours->name, ours->type, theirs->type);
        if (theirs->divisor % ours->divisor)
            return refuse(err,
                          "%s: it counts on %.100s being a multiple of %lu, and the program's kernel does "
                          "not; " OTHER_SPECIALISATION,
                          replacement, ours->name, ours->divisor);
        /* Triton leaves out an argument that is 1. */
        if (!text_equal(ours->name, theirs->name))
            print_message("warning: %s: it takes %.100s where the program passes %.100s; unless you renamed "
                          "that, " OTHER_SPECIALISATION,
                          replacement, ours->name, theirs->name);
    }
    return true;
}

static int compare_numbers(const void *left, const void *right)
{
    const long long a = strtoll(*(const char *const *)left, NULL, 10),
                    b = strtoll(*(const char *const *)right, NULL, 10);

    return (a > b) - (a < b);
}

struct shape_reader {
    struct arena *arena;
    struct table constants;       /* value's name -> its digits */
    struct table from_program_id; /* values' names */
    text_list found;
};

static void add_number(struct shape_reader *r, const char *text)
{
    const char *number = arena_text(r->arena, span_of(text, strspn(text, "-0123456789")));

    if (number[0] && !text_is_among(number, &r->found))
        LIST_PUSH(r->arena, r->found, number);
}

static struct span value_at(const char *text)
{
    return span_of(text, strcspn(text, " ,)"));
}

static void read_operation(struct shape_reader *r, const char *line)
{
    const char *operation = strstr(line, " = "), *end = strstr(line, "tt.make_range {end = ");
    bool derived = strstr(line, "tt.get_program_id");

    if (line[0] != '%' || !operation)
        return;
    if (end)
        add_number(r, end + strlen("tt.make_range {end = "));
    if (text_starts_with(operation, " = arith.constant "))
        *table_slot(r->arena, &r->constants, value_at(line)) = (void *)(operation + strlen(" = arith.constant "));
    for (const char *use = operation; text_starts_with(operation, " = arith.") && (use = strchr(use + 1, '%'));)
        derived |= table_get(&r->from_program_id, value_at(use)) != NULL;
    for (const char *use = operation; derived && (use = strchr(use + 1, '%'));)
        if (table_get(&r->constants, value_at(use)))
            add_number(r, table_get(&r->constants, value_at(use)));
    if (derived)
        table_add(r->arena, &r->from_program_id, value_at(line));
}

/* The lengths of its ranges, and the constants that meet a program's id, from Triton's IR. NULL if that is missing. */
static const char *shape_constants(struct arena *arena, const char *path)
{
    struct shape_reader r = {.arena = arena};
    char *rest = file_beside(arena, path, ".ttir");

    if (!rest)
        return NULL;
    for (const char *line; (line = strsep(&rest, "\n"));)
        read_operation(&r, line + strspn(line, " "));
    if (r.found.count)
        qsort(r.found.items, r.found.count, sizeof *r.found.items, compare_numbers);
    return r.found.count ? text_join(arena, &r.found, r.found.count) : "none";
}

static void warn_of_the_grid(struct arena *arena, const char *target, const char *replacement)
{
    const char *before = shape_constants(arena, target), *after = shape_constants(arena, replacement);

    if (!before || !after)
        print_message("warning: %s: without both kernels' .ttir files, nothing shows whether block sizes have changed; "
                      "the grid stays the program's unless you give --grid",
                      replacement);
    else if (!text_equal(before, after))
        print_message("warning: %s: its block sizes and offsets are %s, and the program's are %s. The grid stays the "
                      "program's, so the "
                      "results are wrong if one of those shapes it; give the new one with `build --grid`",
                      replacement, after, before);
}

bool triton_check(struct arena *arena, const struct triton_pair *pair, struct error *err)
{
    json_object *replacement = read_metadata(arena, pair->replacement);
    const char *target = replacement ? find_target(arena, pair, replacement) : NULL;
    const struct own_shape *shape = pair->shape ? pair->shape : &(const struct own_shape){0};

    if (!replacement)
        return true;
    if (!target && pair->must_know && !shape->has_shared && json_get_integer(replacement, "shared"))
        return refuse(
            err,
            "%s needs %zu bytes of dynamic shared memory, and only Triton's cache tells how many the program gives; "
            "name the program's file there with --original, or give --shared",
            pair->replacement, (size_t)json_get_integer(replacement, "shared"));
    if (!check_shape(pair->replacement, read_metadata(arena, target), replacement, shape, err))
        return false;
    /* The host sizes that memory for its own grid. */
    if (extent_is_given(shape->grid[0]) &&
        (json_get_integer(replacement, "global_scratch_size") || json_get_integer(replacement, "profile_scratch_size")))
        return refuse(err, "%s: it has scratch memory for each block of the program's grid; keep that grid",
                      pair->replacement);
    if (target && (!check_launch(pair->replacement, read_metadata(arena, target), replacement, err) ||
                   !check_specialisation(arena, target, pair->replacement, err)))
        return false;
    if (!extent_is_given(shape->grid[0]))
        warn_of_the_grid(arena, target, pair->replacement);
    return true;
}
