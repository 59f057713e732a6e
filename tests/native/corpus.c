/*
 * corpus BODIES KEEP SEED TAKE_ONE_IN KEEP_ONE_IN FILE...
 *
 * Puts the files' cubins through the reader, the writer, the manifest and the name scan, then replaces a kernel with
 * one of the BODIES and restores it. Prints a verdict for each. Some results are saved in KEEP, for cuobjdump to judge.
 */
#include "base/file.h"
#include "base/hash.h"
#include "base/text.h"
#include "code/input.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/records.h"
#include "cubin/sass.h"
#include "cubin/write.h"
#include "fatbin/scan.h"
#include "manifest/manifest.h"
#include "splice/splice.h"

#include <stdio.h>
#include <stdlib.h>

static LIST(const struct cubin *) bodies;
static char **arguments;

enum { BODIES = 1, KEEP, SEED, TAKE_ONE_IN, KEEP_ONE_IN, FIRST_FILE };

static bool find_file(void *list, struct arena *arena, const char *name, struct span *contents, struct error *err)
{
    (void)arena, (void)err;
    *contents = *(const struct span *)table_get(list, span_of_text(name));
    return true;
}

static bool survives_the_manifest(struct arena *arena, const struct unit *unit, struct error *err)
{
    manifest_files files = {0};
    struct table by_name = {0};
    const struct manifest_source source = {
        "manifest", manifest_write(arena, unit->cubin, &files), find_file, &by_name, {0}};
    struct span packed;

    for (size_t i = 0; i < files.count; i++)
        *table_slot(arena, &by_name, span_of_text(files.items[i].name)) = &files.items[i].contents;
    return manifest_pack(arena, &source, &packed, err) &&
           (span_equal(packed, unit->contents) || invalid(err, "pack changes it"));
}

static bool scan_finds_all(struct arena *arena, const struct unit *unit, struct error *err)
{
    text_list names = {0};
    struct table found = {0};

    if (!entry_function_names(arena, unit->entry, false, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        table_add(arena, &found, span_of_text(names.items[i]));
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++)
        if (table_add(arena, &found, span_of_text(function_at(unit->cubin, id)->name)))
            return invalid(err, "the scan misses a function");
    return true;
}

static bool waits(const struct cubin *cubin, uint32_t id)
{
    return sass_waits_for_previous_grid(function_code(cubin, function_at(cubin, id)));
}

static bool is_contract(uint8_t id)
{
    static const uint8_t ids[] = {ATTR_KPARAM_INFO,      ATTR_KPARAM_INFO_V2,      ATTR_PARAM_CBANK,
                                  ATTR_REQNTID,          ATTR_MAX_THREADS,         ATTR_CTA_PER_CLUSTER,
                                  ATTR_EXPLICIT_CLUSTER, ATTR_BLOCKS_ARE_CLUSTERS, ATTR_MAX_CLUSTER_RANK};

    return memchr(ids, id, sizeof ids);
}

/* Compiling a body for each kernel's parameters would take hours, so a ready one is given the kernel's records. */
static struct cubin *with_contract_of(struct arena *arena, const struct cubin *body, const struct cubin *target,
                                      uint32_t kernel)
{
    struct cubin *donor = cubin_clone(arena, body, 0);
    const uint32_t info = function_at(donor, 1)->own[SASS][ROLE_INFO];
    const uint32_t bank = section_at(donor, function_at(donor, 1)->own[SASS][ROLE_PARAMETERS])->symbol;
    struct buffer records = {0};
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, donor, info)
        if (!is_contract(attribute.id))
            buffer_append(arena, &records, attribute.record);
    FOR_EACH_ATTRIBUTE (attribute, target, function_at(target, kernel)->own[SASS][ROLE_INFO]) {
        if (is_contract(attribute.id))
            buffer_append(arena, &records, attribute.record);
        if (attribute.id == ATTR_PARAM_CBANK)
            store32(buffer_edit(arena, &records) + records.size - attribute.payload.size, bank);
    }
    section_at(donor, info)->bytes = records;
    return donor;
}

static struct cubin *splice_one(struct arena *arena, const struct cubin *target, uint32_t ours,
                                const struct cubin *donor, uint32_t theirs, struct error *err)
{
    struct pairing pairing = pairing_begin(arena, target, donor);
    const struct cubin *result =
        splice_functions(&pairing, &(struct splice_pair){.target = ours, .donor = theirs}, 1, &(size_t){0}, err);

    return result ? cubin_reread(arena, result, err) : NULL;
}

static struct cubin *replace(struct arena *arena, const struct cubin *target, uint32_t kernel, struct error *err)
{
    struct cubin *result = NULL;
    struct error unfit;

    if (!splice_check_modules(target, target, err))
        return NULL;
    error_set(err, ERROR_REFUSED, "there is no body for %s, ABI %u", arch_name(target->arch).text, cubin_abi(target));
    for (size_t i = 0; !result && i < bodies.count; i++)
        if (waits(bodies.items[i], 1) == waits(target, kernel) && splice_check_modules(target, bodies.items[i], &unfit))
            result =
                splice_one(arena, target, kernel, with_contract_of(arena, bodies.items[i], target, kernel), 1, err);
    return result;
}

static bool is_restored(struct arena *arena, const struct cubin *restored, const struct cubin *original,
                        struct error *err)
{
    struct pairing pairing = pairing_begin(arena, restored, original);

    for (uint32_t id = 1; id < original->functions.count; id++)
        if (function_at(original, id)->kernel && pairing_compare(&pairing, id)->likeness != LIKENESS_SAME)
            return invalid(err, "%s differs in %s", function_at(original, id)->name,
                           pairing_compare(&pairing, id)->difference);
    return true;
}

static bool keep(struct arena *arena, uint64_t chance, const char *kind, const struct cubin *cubin, struct error *err)
{
    struct span bytes;

    return cubin_write(arena, cubin, &bytes, err) &&
           write_output(arena, arena_printf(arena, "%s/%016lx.%s", arguments[KEEP], chance, kind), bytes, err);
}

static bool replace_and_restore(struct arena *arena, const struct cubin *original, uint32_t kernel, uint64_t chance,
                                struct error *err)
{
    const struct cubin *replaced = replace(arena, original, kernel, err);

    if (!replaced)
        return false;

    const uint32_t again = symbol_function(replaced, function_at(original, kernel)->symbol);
    if (span_equal(function_code(replaced, function_at(replaced, again)),
                   function_code(original, function_at(original, kernel))))
        return invalid(err, "the splice changed nothing");

    /* An assembled cubin takes its replacement's format, into which the old body need not fit. */
    const struct cubin *restored = original->assembled ? splice_one(arena, original, kernel, original, kernel, err)
                                                       : splice_one(arena, replaced, again, original, kernel, err);
    return restored && is_restored(arena, restored, original, err) &&
           (original->assembled || (chance >> 16) % strtoul(arguments[KEEP_ONE_IN], NULL, 10) ||
            (keep(arena, chance, "original", original, err) && keep(arena, chance, "restored", restored, err)));
}

static const char *name_of_failure(const struct error *err)
{
    return err->code == ERROR_REFUSED ? "refused" : "wrong";
}

static bool visit(struct arena *arena, const struct unit *unit, void *unused, struct error *err)
{
    const uint64_t chance =
        XXH3_64bits_withSeed(unit->contents.data, unit->contents.size, strtoul(arguments[SEED], NULL, 10));
    id_list kernels = {0};
    struct span written;

    (void)unused;
    if (chance % strtoul(arguments[TAKE_ONE_IN], NULL, 10))
        return true;
    cubin_index_names(unit->cubin);
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++)
        if (function_at(unit->cubin, id)->kernel)
            LIST_PUSH(arena, kernels, id);

    const bool ok = cubin_write(arena, unit->cubin, &written, err) &&
                    (span_equal(written, unit->contents) || invalid(err, "writing changes it")) &&
                    survives_the_manifest(arena, unit, err) && scan_finds_all(arena, unit, err) &&
                    (!kernels.count || replace_and_restore(arena, unit->cubin,
                                                           kernels.items[(chance >> 32) % kernels.count], chance, err));
    const char *success = kernels.count ? "spliced" : "empty";
    printf("%s\t%s %s\t%s\n", ok ? success : name_of_failure(err), located_name(arena, unit->located),
           arch_name(unit->arch).text, ok ? "" : err->text);
    return true;
}

static bool run(struct arena *arena, void *unused, struct error *err)
{
    text_list names = {0};
    struct input input;
    struct span bytes;

    (void)unused;
    if (!file_list_directory(arena, arguments[BODIES], &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++) {
        const struct cubin *body =
            input_read_cubin(arena, path_join(arena, arguments[BODIES], names.items[i]), &bytes, err);

        if (!body)
            return false;
        LIST_PUSH(arena, bodies, body);
    }
    for (char **path = arguments + FIRST_FILE; *path; path++)
        if (!input_open(arena, *path, true, &input, err) ||
            !input_walk(arena, &input, &(struct walk){.visit = visit}, err))
            return false;
    return true;
}

int main(int argc, char **argv)
{
    struct error err = {.text = "wrong arguments"};

    arguments = argv;
    if (argc > FIRST_FILE && arena_run_once(run, NULL, &err))
        return 0;
    fprintf(stderr, "%s\n", err.text);
    return 2;
}
