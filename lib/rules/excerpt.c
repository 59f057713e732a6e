#include "rules/excerpt.h"

#include "base/hash.h"
#include "base/large_pages.h"
#include "cubin/identity.h"
#include "cubin/names.h"
#include "cubin/write.h"
#include "splice/cut.h"
#include "splice/pairing.h"
#include "splice/share_state.h"

#include <stdlib.h>

static bool read_program(struct arena *arena, const struct excerpt_request *request, struct device_plan *code,
                         struct error *err)
{
    const struct device_code found = image_code_for_device(arena, request->image, request->sm);
    const struct plan_host *host = request->host;

    if (!found.sources.count && !found.entry)
        return true;
    if (found.sources.count && !host->compile)
        return refuse(err, "the device would run this module from PTX, and there is no driver to compile it");
    if (!(found.sources.count ? host->compile(host->context, arena, &found, request->sm, &code->file, err)
                              : entry_unpack(arena, found.entry, &code->file, err)))
        return false;

    struct cubin *cubin = cubin_read(arena, code->file, err);
    if (cubin)
        cubin_index_names(cubin);
    code->program = cubin;
    return cubin;
}

static const struct cubin *spliced_alone(const struct device_plan *code, uint64_t file_hash)
{
    for (size_t i = 0; i < code->alone.count; i++)
        if (code->alone.items[i].file_hash == file_hash)
            return code->alone.items[i].spliced;
    return NULL;
}

static bool is_spliced_alone(const struct plan *plan, uint64_t file_hash)
{
    for (size_t i = 0; i < plan->devices.count; i++)
        if (spliced_alone(&plan->devices.items[i], file_hash))
            return true;
    return false;
}

/* `code->program` stays NULL if the device has no code. */
static bool find_code(struct arena *arena, const struct excerpt_request *request, struct device_plan *code,
                      struct error *err)
{
    *code = (struct device_plan){0};
    for (size_t i = 0; i < request->plan->devices.count; i++)
        if (request->plan->devices.items[i].sm == request->sm)
            *code = request->plan->devices.items[i];
    if (!code->sm)
        return refuse(err, "no replacement was planned for sm_%u devices", request->sm);
    if (request->original)
        code->spliced = NULL;
    else if (request->host->apart && !is_spliced_alone(request->plan, request->file_hash))
        return refuse(err, "the file changes nothing in this module");
    else if (request->host->apart)
        code->spliced = spliced_alone(code, request->file_hash);
    return code->program || read_program(arena, request, code, err);
}

static uint32_t find_kernel(const struct cubin *cubin, const char *name)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (strcmp(function_at(cubin, id)->name, name) == 0)
            return id;
    return 0;
}

static int compare_places(const void *a, const void *b)
{
    return compare64(*(const uint64_t *)a, *(const uint64_t *)b);
}

static void add_variable(struct arena *arena, struct identifier *identifier, const struct cubin *program, uint32_t id,
                         struct excerpt *excerpt)
{
    const struct cubin *cubin = identifier->cubin;
    const struct symbol *symbol = symbol_at(cubin, id);
    struct excerpt_variable variable = {.name = arena_strdup(arena, symbol->name),
                                        .size = symbol->entry[SASS].size,
                                        .alignment = variable_alignment(cubin, symbol),
                                        .constant = state_is_constant(cubin, id),
                                        .added = !state_is_programs(cubin, id, program)};

    if (variable.added) {
        const uint64_t place[] = {variable.alignment, variable.constant};

        variable.definition = hash_more(variable_identity(identifier, id), span_of(place, sizeof place));
    }
    LIST_PUSH(arena, excerpt->variables, variable);
}

/* `wanted` goes by symbol id, and is NULL for all. */
static void list_variables(struct arena *arena, struct arena *scratch, const struct cubin *cubin,
                           const struct cubin *program, const bool *wanted, struct excerpt *excerpt)
{
    LIST(uint64_t) constants = {0}; /* each is its offset above its symbol id, so that they sort by offset */
    struct identifier identifier = {.arena = scratch, .cubin = cubin};

    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol_entry *entry = &symbol_at(cubin, id)->entry[SASS];

        if (wanted && !wanted[id])
            continue;
        if (state_is_constant(cubin, id))
            LIST_PUSH(scratch, constants, entry->value << 32 | id);
        else if (state_is_global(cubin, id) && !(entry->other & STO_CUDA_MANAGED))
            add_variable(arena, &identifier, program, id, excerpt);
    }
    if (constants.count)
        qsort(constants.items, constants.count, sizeof *constants.items, compare_places);
    for (size_t i = 0; i < constants.count; i++)
        add_variable(arena, &identifier, program, (uint32_t)constants.items[i], excerpt);
}

static bool make(struct arena *arena, struct arena *scratch, const struct excerpt_request *request,
                 struct excerpt *excerpt, struct error *err)
{
    struct device_plan code;

    if (!find_code(scratch, request, &code, err))
        return false;

    const struct cubin *whole = code.spliced ? code.spliced : code.program;
    const uint32_t kernel = whole ? find_kernel(whole, request->kernel) : 0;
    if (!kernel)
        return true;

    const struct reach reach = reach_of_kernel(scratch, whole, code.program, kernel);
    const struct cubin *part = cut_to_reach(scratch, whole, code.program, &reach), *cubin = part ? part : whole;
    struct span file = code.file;
    if (!state_check_shareable(scratch, cubin, find_kernel(cubin, request->kernel), err) ||
        (cubin != code.program && !cubin_write(scratch, cubin, &file, err)))
        return false;
    excerpt->cubin = arena_take(arena, scratch, file);
    list_variables(arena, scratch, whole, code.program, part ? reach.symbols : NULL, excerpt);
    return true;
}

bool excerpt_make(struct arena *arena, const struct excerpt_request *request, struct excerpt *excerpt,
                  struct error *err)
{
    struct arena *scratch = arena_child_for_images(arena);

    *excerpt = (struct excerpt){0};

    const bool ok = make(arena, scratch, request, excerpt, err);
    arena_release(scratch);
    return ok;
}

bool excerpt_check(struct arena *arena, const struct cubin *whole, const struct cubin *program, const char *kernel,
                   struct error *err)
{
    struct arena *scratch = arena_child(arena);
    const struct reach reach = reach_of_kernel(scratch, whole, program, find_kernel(whole, kernel));
    const struct cubin *part = cut_to_reach(scratch, whole, program, &reach), *cubin = part ? part : whole;
    const bool ok = state_check_shareable(scratch, cubin, find_kernel(cubin, kernel), err);

    arena_release(scratch);
    return ok;
}

static bool bind(struct arena *arena, struct arena *scratch, const struct excerpt *excerpt, const uint64_t *addresses,
                 struct span *image, struct error *err)
{
    struct cubin *cubin = cubin_read(scratch, excerpt->cubin, err);
    struct table by_name = {0};

    if (!cubin)
        return false;
    for (size_t i = 0; i < excerpt->variables.count; i++)
        *table_slot(scratch, &by_name, span_of_text(excerpt->variables.items[i].name)) = (void *)&addresses[i];

    uint64_t *by_symbol = ARENA_NEW(scratch, uint64_t, cubin->symbols.count);
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const uint64_t *address =
            state_is_global(cubin, id) ? table_get(&by_name, span_of_text(symbol_at(cubin, id)->name)) : NULL;

        by_symbol[id] = address ? *address : 0;
    }
    return state_bind_addresses(cubin, by_symbol, err) && cubin_write(arena, cubin, image, err);
}

bool excerpt_bind(struct arena *arena, const struct excerpt *excerpt, const uint64_t *addresses, struct span *image,
                  struct error *err)
{
    struct arena *scratch = arena_child(arena);
    const bool ok = bind(arena, scratch, excerpt, addresses, image, err);

    arena_release(scratch);
    return ok;
}
