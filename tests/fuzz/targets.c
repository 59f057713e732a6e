/*
 * One libFuzzer target for each of our parsers, the splice and the excerpt. The program's name picks the target.
 * Whatever they are given, they must neither crash nor break a promise that the rest of the code relies on.
 */
#include "code/input.h"
#include "code/trial.h"
#include "cubin/function.h"
#include "cubin/identity.h"
#include "cubin/names.h"
#include "cubin/recipe.h"
#include "cubin/records.h"
#include "cubin/write.h"
#include "doctor/dynamic.h"
#include "doctor/zip.h"
#include "fatbin/scan.h"
#include "manifest/manifest.h"
#include "replay/places.h"
#include "report/event_log.h"
#include "report/timing_tables.h"
#include "rules/config.h"
#include "rules/excerpt.h"
#include "rules/fix_smem.h"
#include "timing/profile_table.h"
#include "timing/wording.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool holds, const char *promise, const struct error *err)
{
    if (!holds) {
        fprintf(stderr, "broken promise: %s (%s)\n", promise, err->text);
        abort();
    }
}

/* An input of several parts gives the size of each but the last. */
static struct span take_part(struct span *rest)
{
    if (rest->size < 4)
        return span_of(rest->data, 0);

    const size_t size = min64(load32(rest->data), rest->size - 4);
    const struct span part = span_of(rest->data + 4, size);
    *rest = span_of(part.data + size, rest->size - 4 - size);
    return part;
}

static void look_at_functions(struct arena *arena, const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct function *function = function_at(cubin, id);

        function_resources(cubin, function);
        function_parameters(arena, cubin, function);
        function_dimensions(cubin, function, ATTR_CTA_PER_CLUSTER);
        function_uses_tensor_memory(cubin, function);
        function_identity(&(struct identifier){.arena = arena, .cubin = cubin}, id);
        name_key(arena, function->name);
        name_base(function->name);
    }
}

static void fuzz_cubin(struct arena *arena, struct span input, struct error *err)
{
    const struct cubin *cubin = cubin_read(arena, input, err);
    struct span written;

    if (!cubin)
        return;
    look_at_functions(arena, cubin);
    cubin_recipe(arena, cubin);
    manifest_write(arena, cubin, &(manifest_files){0});
    if (cubin_write(arena, cubin, &written, err) && cubin->layout_understood)
        require(cubin_read(arena, written, err), "what we write can be read", err);
}

static void fuzz_excerpt(struct arena *arena, struct span input, struct error *err)
{
    static const struct rules none;
    const struct cubin *cubin = cubin_read(arena, input, err);
    const unsigned sm = cubin ? cubin->arch.sm : 0;
    const struct plan_host host = {&sm, 1, .for_excerpts = true};
    struct excerpt excerpt;
    struct image image;
    struct plan plan;
    struct span bound;

    if (!sm || !image_open(arena, input, &image, err) || !plan_image(arena, &image, &none, &host, &plan, err))
        return;
    for (uint32_t id = 1; id < cubin->functions.count && id < 4; id++) {
        const struct excerpt_request request = {&image, &host,           &plan, function_at(cubin, id)->name,
                                                sm,     .original = true};

        if (!function_at(cubin, id)->kernel || !excerpt_make(arena, &request, &excerpt, err) || !excerpt.cubin.data)
            continue;

        uint64_t *addresses = ARENA_NEW(arena, uint64_t, excerpt.variables.count);
        for (size_t i = 0; i < excerpt.variables.count; i++) {
            require(excerpt.variables.items[i].alignment, "a variable has an alignment", err);
            addresses[i] = excerpt.variables.items[i].constant ? 0 : (i + 1) << 16;
        }
        if (excerpt_bind(arena, &excerpt, addresses, &bound, err) && cubin->layout_understood)
            require(cubin_read(arena, bound, err), "an excerpt can be read", err);
    }
}

static void fuzz_attributes(struct arena *arena, struct span input, struct error *err)
{
    const struct span records = take_part(&input);
    struct cubin *cubin = cubin_read(arena, input, err);

    if (!cubin || cubin->functions.count < 2 || !function_at(cubin, 1)->own[SASS][ROLE_INFO])
        return;
    section_at(cubin, function_at(cubin, 1)->own[SASS][ROLE_INFO])->bytes = buffer_borrow(records);
    if ((cubin = cubin_reread(arena, cubin, err)) != NULL)
        look_at_functions(arena, cubin);
}

static void fuzz_fatbin(struct arena *arena, struct span input, struct error *err)
{
    struct span rest = input, contents;
    struct image image;

    while (fatbin_find_next(arena, &rest, &image))
        image_entry_for_device(&image, 121);
    if (!image_open(arena, input, &image, err))
        return;
    FOR_EACH_ENTRY (entry, &image) {
        entry_unpack(arena, entry, &contents, err);
        entry_ptx_options(arena, entry);
    }
    if (image_define_reserved_symbols(arena, &image, &contents, err) && contents.data)
        require(image_open(arena, contents, &image, err), "a rewritten image can be opened", err);
}

static void fuzz_scan(struct arena *arena, struct span input, struct error *err)
{
    text_list names = {0};
    struct image image;

    cubin_start_function_names(arena, input, &names);
    if (image_open(arena, input, &image, err))
        FOR_EACH_ENTRY (entry, &image)
            entry_function_names(arena, entry, input.size % 2, &names, err);
    for (size_t i = 0; i < names.count; i++)
        name_key(arena, names.items[i]);
}

/* Each file is its name, a NUL and its contents. */
static bool read_part(void *files, struct arena *arena, const char *name, struct span *contents, struct error *err)
{
    (void)arena;
    for (struct span rest = *(struct span *)files; rest.size >= 4;) {
        const struct span part = take_part(&rest);
        const size_t length = strlen(name) + 1;

        if (part.size >= length && memcmp(part.data, name, length) == 0)
            return span_slice(part, length, part.size - length, contents);
    }
    return invalid(err, "no such file");
}

static void fuzz_manifest(struct arena *arena, struct span input, struct error *err)
{
    const struct manifest_source source = {"manifest", take_part(&input), read_part, &input, {0}};
    struct span image;

    if (manifest_pack(arena, &source, &image, err))
        require(cubin_read(arena, image, err), "what pack writes can be read", err);
}

static void fuzz_config(struct arena *arena, struct span input, struct error *err)
{
    struct config config = {.path = "/cubinshim.yaml", .settings = settings_default()};

    if (!config_parse(arena, &config, input, err)) {
        require(strstr(err->text, config.path), "an error names the file", err);
        return;
    }
    for (size_t i = 0; i < config.templates.count; i++)
        template_text(arena, &config.templates.items[i]);
}

/* Hardly any change keeps the checksum, so what fails only that is divided into places too. */
static void fuzz_record(struct arena *arena, struct span input, struct error *err)
{
    struct record record = {0}, again;
    struct memory memory;

    if (!record_parse(arena, input, &record, err) && !strstr(err->text, "its checksum"))
        return;
    if (!record_parse(arena, span_of_text(record_text(arena, &record)), &again, err) &&
        !strstr(err->text, "`function`"))
        abort();
    memory_lay_out(arena, &record, &memory);

    const place_list places = places_find(arena, &record, &memory, &(struct criteria){0});
    uint64_t bytes = 0;
    for (size_t i = 0; i < places.count; i++) {
        bytes += places.items[i].end - places.items[i].start;
        if (places.items[i].start > places.items[i].end || !place_name(arena, &places.items[i]))
            abort();
    }
    if (bytes != memory.page_count * PAGE_BYTES)
        abort();
}

static void fuzz_events(struct arena *arena, struct span input, struct error *err)
{
    struct event_log log = {.arena = arena};

    for (const uint8_t *end; input.size && (end = memchr(input.data, '\n', input.size)) != NULL;) {
        const size_t length = (size_t)(end - input.data) + 1;

        if (!event_log_add_line(&log, span_of(input.data, length), err))
            return;
        input = span_of(end + 1, input.size - length);
    }
    const ranking_list rankings = rank_candidates(arena, event_log_results(&log, true));
    comparisons_to_json(json_add_array(json_new(arena), "ab"), &rankings);
    for (int ab = 0; ab < 2; ab++) {
        const result_list results = event_log_results(&log, ab);

        for (size_t i = 0; i < results.count; i++) {
            const struct shape_result overall = result_overall(arena, &results.items[i]);
            const struct judgement judgement = judge(&overall.estimate);

            judgement_text(arena, &judgement);
            evidence_text(arena, &overall);
            graph_gain_text(arena, &results.items[i]);
        }
        if (!ab)
            profile_table(arena, &results, &(struct table_style){.width = 80, .most_rows = 20, .full_names = true});
    }
}

static void fuzz_wheel(struct arena *arena, struct span input, struct error *err)
{
    zip_member_list members = {0};
    struct span start, whole;

    if (!zip_list(arena, input, &members, err))
        return;
    for (size_t i = 0; i < members.count; i++)
        if (zip_unpack(arena, &members.items[i], SIZE_MAX, &whole, err))
            require(zip_unpack(arena, &members.items[i], 64, &start, err) &&
                        span_equal(start, span_of(whole.data, min64(whole.size, 64))),
                    "a member's start is the start of the member", err);
}

static void fuzz_host(struct arena *arena, struct span bytes, struct error *err)
{
    struct input input;

    dynamic_read(arena, bytes);
    if (!is_host_file(bytes) || !input_from_bytes(arena, "host", bytes, &input, err))
        return;
    for (size_t i = 0; i < input.images.count; i++)
        if (input.images.items[i].image.kind == IMAGE_CUBIN)
            require(cubin_read(arena, input.images.items[i].image.bytes, err), "a bare cubin can be read", err);
}

static void fuzz_splice(struct arena *arena, struct span input, struct error *err)
{
    const struct span target = take_part(&input);
    const struct replacement replacement = replacement_from_bytes(arena, "replacement", input);
    const struct template template = {.promised[PROMISE_SEPARATE] = true, .promise_given[PROMISE_SEPARATE] = true};
    const struct plan_host host = {.pinned = true, .can_pad = true};
    struct plan plan;

    if (trial_splice(arena, target, &replacement, &template, &host, &plan, err) && plan.image.data && is_cubin(target))
        require(cubin_read(arena, plan.image, err), "a spliced cubin can be read", err);
}

static bool run_target(struct arena *arena, void *input, struct error *err)
{
    static const struct {
        const char *name;
        void (*fuzz)(struct arena *, struct span, struct error *);
    } targets[] = {
        {"cubin", fuzz_cubin},       {"attributes", fuzz_attributes}, {"fatbin", fuzz_fatbin}, {"scan", fuzz_scan},
        {"manifest", fuzz_manifest}, {"config", fuzz_config},         {"events", fuzz_events}, {"splice", fuzz_splice},
        {"excerpt", fuzz_excerpt},   {"record", fuzz_record},         {"wheel", fuzz_wheel},   {"host", fuzz_host},
    };

    for (size_t i = 0; i < COUNT_OF(targets); i++) {
        if (strcmp(program_invocation_short_name, targets[i].name) == 0) {
            targets[i].fuzz(arena, *(struct span *)input, err);
            return true;
        }
    }
    abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    arena_run_once(run_target, &(struct span){data, size}, &(struct error){0});
    return 0;
}
