/* Tells what kind of file one is, and hands its code to the survey and its needs to the loader. */
#include "doctor/search.h"

#include "base/file.h"
#include "base/limits.h"
#include "doctor/assembler.h"
#include "doctor/damage.h"
#include "doctor/wording.h"
#include "doctor/zip.h"

void search_skip(struct search *search, const char *name, const char *reason)
{
    struct arena *arena = search->survey.e->arena;

    LIST_PUSH(arena, search->skipped, name ? arena_printf(arena, "%s: %s", name, reason) : arena_strdup(arena, reason));
}

bool search_first_visit(struct search *search, const struct stat *status)
{
    struct arena *arena = search->survey.e->arena;
    const uint64_t key[] = {status->st_dev, status->st_ino};

    return table_add(arena, &search->visited, span_of(arena_copy(arena, span_of(key, sizeof key)), sizeof key));
}

static bool may_hold_code(const char *name, struct span start)
{
    return is_host_file(start) || image_classify(start) != IMAGE_UNKNOWN || is_named_as_module(name) ||
           is_named_as_ptx(name);
}

bool search_wants(const char *name, struct span start)
{
    return may_hold_code(name, start) || is_tile_ir(start) || is_assembler_name(name) || is_named_as_library(name);
}

static bool read_neighbour(struct arena *arena, const struct found_file *file, const char *name, struct span *contents)
{
    const struct zip_member *member = file->archive ? table_get(file->archive, span_of_text(name)) : NULL;
    struct error absent;

    return file->archive ? member && zip_unpack(arena, member, LIMIT_CONFIG_BYTES, contents, &absent) &&
                               zip_is_intact(member, *contents)
                         : file_read(arena, name, LIMIT_CONFIG_BYTES, contents, NULL, &absent);
}

static bool has_neighbour(const struct found_file *file, const char *name)
{
    struct stat status;

    return file->archive ? table_get(file->archive, span_of_text(name)) != NULL : stat(name, &status) == 0;
}

/* A directory of that name is not enough: people keep their environments in a checkout called vllm. */
static bool lies_in_vllm(struct arena *arena, const struct found_file *file)
{
    const char *directory = path_directory(arena, file->name);
    const char *real = file->archive ? directory : path_resolve(arena, directory);
    const char *path = arena_printf(arena, "%s/", real ? real : directory);

    for (const char *at = path; (at = strstr(at, "vllm/")); at++)
        if ((at == path || at[-1] == '/') &&
            has_neighbour(file, arena_printf(arena, "%.*svllm/__init__.py", (int)(at - path), path)))
            return true;
    return false;
}

/* In an environment each package stands alone, also where that was named as `.` or through a link. */
static const char *own_package(struct arena *arena, const struct found_file *file)
{
    const char *real = file->archive ? NULL : path_resolve(arena, file->package);
    const char *name = real ? path_base_name(real) : "";

    if (!(text_equal(name, "site-packages") || text_equal(name, "dist-packages")) ||
        !text_starts_with(file->name, file->package))
        return file->package;

    const char *below = file->name + strlen(file->package);
    below += strspn(below, "/");
    return arena_text(arena, span_of(file->name, (size_t)(below - file->name) + strcspn(below, "/")));
}

static const char *with_ending(struct arena *arena, const char *name, const char *ending)
{
    const char *dot = strrchr(path_base_name(name), '.');

    return arena_printf(arena, "%.*s%s", (int)(dot ? (size_t)(dot - name) : strlen(name)), name, ending);
}

/* An entry has a list of its files, and unless only binaries are stored, Triton's own IR. */
static bool lies_in_triton_cache(struct arena *arena, const struct found_file *file)
{
    const char *metadata = with_ending(arena, file->name, ".json"), *name = path_base_name(metadata);

    return has_neighbour(file, arena_printf(arena, "%.*s__grp__%s", (int)(name - metadata), metadata, name)) ||
           has_neighbour(file, with_ending(arena, file->name, ".ttgir"));
}

enum metadata_state { METADATA_ABSENT, METADATA_DAMAGED, METADATA_WHOLE };

/* Triton keeps a kernel's launch in a .json beside its cubin and its PTX. */
static enum metadata_state read_triton_metadata(struct arena *arena, const struct found_file *file,
                                                struct surveyed_file *surveyed)
{
    struct span text;
    const bool is_there = read_neighbour(arena, file, with_ending(arena, file->name, ".json"), &text);
    json_object *metadata = is_there ? json_parse(arena, text_without_byte_order_mark(text)).value : NULL;

    surveyed->of_triton =
        (json_get(metadata, "shared") && json_get(metadata, "num_warps")) || lies_in_triton_cache(arena, file);
    if (surveyed->of_triton)
        surveyed->triton_shared = (uint32_t)min64(json_get_integer(metadata, "shared"), UINT32_MAX);
    return metadata ? METADATA_WHOLE : is_there ? METADATA_DAMAGED : METADATA_ABSENT;
}

static void add_needer(struct search *search, const struct found_file *file, struct dynamic dynamic)
{
    struct arena *arena = search->survey.e->arena;
    /* A program's $ORIGIN is where it really lies, and a library's is where it was found. */
    const char *real = dynamic.is_program && !file->archive ? path_resolve(arena, file->name) : NULL;
    const struct needer needer = {arena_strdup(arena, file->name),
                                  file->archive ? NULL
                                                : path_directory(arena, real ? real : arena_strdup(arena, file->name)),
                                  dynamic, file->needer};

    if (dynamic.loadable)
        needs_add(&search->needs, arena_copy(arena, span_of(&needer, sizeof needer)), file->bytes);
}

void search_report_damage(struct search *search, struct arena *scratch, const struct found_file *file, const char *how)
{
    struct surveyed_file surveyed = {0};

    read_triton_metadata(scratch, file, &surveyed);
    give_finding(search->survey.e,
                 &(struct full_finding){FINDING_PROBLEM, cause_word(CAUSE_DAMAGED),
                                        arena_printf(scratch, "%s cannot be loaded: %s", file->name, how),
                                        damage_advice(surveyed.of_triton && !file->archive), .file = file->name});
    search_skip(search, file->name, "it is damaged");
}

/* False if the file is not what would be loaded. Triton loads the cubin, and makes that anew if it is missing. */
static bool classify_module(struct search *search, struct arena *scratch, const struct found_file *file,
                            struct surveyed_file *surveyed)
{
    const enum metadata_state metadata = read_triton_metadata(scratch, file, surveyed);

    surveyed->holder = surveyed->package;
    if (!surveyed->of_triton)
        return true;
    if (image_classify(file->bytes) == IMAGE_PTX)
        return file->is_operand || !(lies_in_triton_cache(scratch, file) ||
                                     has_neighbour(file, with_ending(scratch, file->name, ".cubin")));
    if (metadata == METADATA_DAMAGED)
        search_report_damage(search, scratch, file, "Triton's .json beside it is cut short, or is not JSON");
    if (metadata == METADATA_ABSENT)
        search_skip(search, file->name, "the shared memory that Triton launches it with, as its .json is missing");
    return metadata != METADATA_DAMAGED;
}

/* False if the file is not what would be loaded. */
static bool classify(struct search *search, struct arena *scratch, const struct found_file *file,
                     struct surveyed_file *surveyed)
{
    if (is_host_file(file->bytes)) {
        const struct dynamic dynamic = dynamic_read(search->survey.e->arena, file->bytes);

        add_needer(search, file, dynamic);
        surveyed->is_unlinked = !dynamic.loadable;
        search->unlinked += surveyed->is_unlinked && !file->is_operand;
        return dynamic.loadable || file->is_operand;
    }
    return classify_module(search, scratch, file, surveyed);
}

static bool search_code(struct search *search, struct arena *scratch, const struct found_file *file, struct error *err)
{
    struct input input;
    struct surveyed_file surveyed = {&input, file->name, own_package(scratch, file), .is_operand = file->is_operand};

    if (!classify(search, scratch, file, &surveyed))
        return true;
    if (!input_from_bytes(scratch, file->name, file->bytes, &input, err)) {
        /* Under a cubin's name, other bytes may be a program's own packing. */
        if (file->is_operand || err->past_limit ||
            !(image_classify(file->bytes) == IMAGE_FATBIN || (surveyed.of_triton && is_named_as_module(file->name))))
            return false;
        search_report_damage(search, scratch, file, "it is not a whole cubin or fatbin");
        return true;
    }
    search->searched++;
    if (input.images.count || input.unreadable.count) {
        search->with_code++;
        surveyed.in_vllm = lies_in_vllm(scratch, file);
        survey_file(&search->survey, &surveyed);
    }
    return true;
}

bool search_file(struct search *search, struct arena *scratch, const struct found_file *file, struct error *err)
{
    const char *damage =
        file->archive && !zip_is_intact(table_get(file->archive, span_of_text(file->name)), file->bytes)
            ? "it does not match its checksum in the archive"
        : is_named_as_ptx(file->name) && lies_in_triton_cache(scratch, file) ? NULL
                                                                             : find_damage(file->name, file->bytes);

    if (damage) {
        search_report_damage(search, scratch, file, damage);
        return true;
    }
    if (is_assembler_name(file->name)) {
        examine_packaged_assembler(search->survey.e, file->name, file->bytes,
                                   has_neighbour(file, arena_printf(scratch, "%s-blackwell", file->name)));
        search->searched++;
        return true;
    }
    if (is_tile_ir(file->bytes)) {
        search_skip(search, file->name, "it is Tile IR, whose kernels are not read");
        return true;
    }
    if (file->is_operand || may_hold_code(file->name, file->bytes) ||
        (!file->bytes.size && is_named_as_library(file->name)))
        return search_code(search, scratch, file, err);
    search->other_kinds++;
    return true;
}
