/*
 * excerpts SM IMAGE OUT KERNELS [REPLACEMENT...]: makes an excerpt of each kernel (names with commas between, or "all"
 * of a bare cubin), and prints a line of JSON about each and one about the plan.
 *
 * OUT/N.cubin is the Nth one, bound. A variable's address is $ADDRESS_<name>; without that, the program's get
 * 0x10000 times their place in the list, from 1. $ORIGINAL asks for the program's code in spite of the plan.
 * $APART plans each file alone, and is the name of the one whose kernels are wanted. $REDIRECTS plans as a load does.
 */
#include "base/file.h"
#include "base/limits.h"
#include "jit/compiler.h"
#include "rules/excerpt.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

static double cpu_seconds(void)
{
    return (double)clock() / CLOCKS_PER_SEC;
}

static uint64_t address_of(struct arena *arena, const struct excerpt_variable *variable, size_t position)
{
    const char *given = getenv(arena_printf(arena, "ADDRESS_%s", variable->name));

    if (given)
        return strtoull(given, NULL, 0);
    return variable->constant || variable->added ? 0 : (position + 1) << 16;
}

static void print_variables(const struct excerpt *excerpt, const uint64_t *addresses)
{
    for (size_t i = 0; i < excerpt->variables.count; i++) {
        const struct excerpt_variable *variable = &excerpt->variables.items[i];

        printf("%s{\"name\": \"%s\", \"size\": %" PRIu64 ", \"alignment\": %" PRIu64
               ", \"constant\": %d, \"added\": %d, \"address\": %" PRIu64 ", \"definition\": %" PRIu64 "}",
               i ? ", " : "", variable->name, variable->size, variable->alignment, variable->constant, variable->added,
               addresses[i], variable->definition);
    }
}

static bool make_one(struct arena *arena, const struct excerpt_request *request, const char *path, struct error *err)
{
    const double start = cpu_seconds();
    struct excerpt excerpt;
    struct span image = {0};
    bool ok = excerpt_make(arena, request, &excerpt, err);
    uint64_t *addresses = ARENA_NEW(arena, uint64_t, excerpt.variables.count);

    for (size_t i = 0; i < excerpt.variables.count; i++)
        addresses[i] = address_of(arena, &excerpt.variables.items[i], i);
    ok = ok && (!excerpt.cubin.data || excerpt_bind(arena, &excerpt, addresses, &image, err));
    printf("{\"kernel\": \"%s\", \"refusal\": \"%s\", \"seconds\": %f, \"size\": %zu, \"variables\": [",
           request->kernel, ok ? "" : err->text, cpu_seconds() - start, image.size);
    print_variables(&excerpt, addresses);
    printf("]}\n");
    return !image.data || file_replace(arena, path, image, 0644, err);
}

static bool list_kernels(struct arena *arena, struct span file, char *names, text_list *kernels, struct error *err)
{
    if (strcmp(names, "all") != 0) {
        for (const char *name; (name = strsep(&names, ","));)
            LIST_PUSH(arena, *kernels, name);
        return true;
    }

    const struct cubin *cubin = cubin_read(arena, file, err);
    for (uint32_t id = 1; cubin && id < cubin->functions.count; id++)
        if (function_at(cubin, id)->kernel)
            LIST_PUSH(arena, *kernels, function_at(cubin, id)->name);
    return cubin;
}

static bool read_rules(struct arena *arena, char **paths, struct rules *rules, struct error *err)
{
    static const struct template any = {0}, *only = &any;

    for (struct span bytes; *paths; paths++) {
        struct replacement *replacement = arena_alloc(arena, sizeof *replacement);

        if (!file_read(arena, *paths, LIMIT_IMAGE_BYTES, &bytes, NULL, err))
            return false;
        *replacement = replacement_from_bytes(arena, path_base_name(*paths), bytes);
        rules_add(arena, rules, (struct rule){replacement, {&only, 1, 1}});
    }
    return true;
}

static uint64_t hash_of_file(const struct rules *rules, const char *name)
{
    for (size_t i = 0; name && i < rules->list.count; i++)
        if (strcmp(rules->list.items[i].replacement->name, name) == 0)
            return rules->list.items[i].replacement->hash;
    return 0;
}

static bool compile(void *context, struct arena *arena, const struct device_code *code, unsigned sm, struct span *cubin,
                    struct error *err)
{
    struct span ptx;

    (void)context;
    return entry_unpack(arena, code->entry, &ptx, err) && jit_compile(arena, ptx, jit_arch(sm), "", cubin, err);
}

static bool run(struct arena *arena, void *context, struct error *err)
{
    char **words = context;
    const unsigned sm = (unsigned)strtoul(words[1], NULL, 10);
    const struct plan_host host = {&sm,
                                   1,
                                   .pinned = true,
                                   .for_excerpts = !getenv("REDIRECTS"),
                                   .redirects = getenv("REDIRECTS"),
                                   .apart = getenv("APART"),
                                   .compile = compile};
    struct rules rules = {0};
    text_list kernels = {0};
    struct span file;
    struct image image;
    struct plan plan;

    if (!file_read(arena, words[2], LIMIT_IMAGE_BYTES, &file, NULL, err) || !image_open(arena, file, &image, err) ||
        !list_kernels(arena, file, words[4], &kernels, err) || !read_rules(arena, words + 5, &rules, err))
        return false;

    const double start = cpu_seconds();
    if (!plan_image(arena, &image, &rules, &host, &plan, err))
        return false;
    printf("{\"seconds\": %f, \"image\": %zu, \"needs_redirection\": %d, \"outcomes\": [", cpu_seconds() - start,
           plan.image.size, plan.needs_redirection);
    for (size_t i = 0; i < plan.outcomes.count; i++)
        printf("%s\"%s\"", i ? ", " : "", outcome_text(arena, &plan.outcomes.items[i]));
    printf("]}\n");
    for (size_t i = 0; host.for_excerpts && i < kernels.count; i++) {
        const struct excerpt_request request = {&image,
                                                &host,
                                                &plan,
                                                kernels.items[i],
                                                sm,
                                                .original = getenv("ORIGINAL"),
                                                .file_hash = hash_of_file(&rules, getenv("APART"))};

        if (!make_one(arena, &request, arena_printf(arena, "%s/%zu.cubin", words[3], i), err))
            return false;
    }
    return true;
}

int main(int argc, char **argv)
{
    struct error err = {.text = "too few arguments"};

    if (argc >= 5 && arena_run_once(run, argv, &err))
        return 0;
    fprintf(stderr, "%s\n", err.text);
    return 1;
}
