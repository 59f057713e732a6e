#include "code/listing.h"

#include "base/hash.h"
#include "base/output.h"
#include "cubin/function.h"
#include "cubin/names.h"
#include "cubin/recipe.h"
#include "fatbin/ptx.h"

static text_list undefined_symbols(struct arena *arena, const struct cubin *cubin)
{
    text_list names = {0};

    for (uint32_t id = 1; id < cubin->symbols.count; id++)
        if (symbol_is_undefined(symbol_at(cubin, id)))
            LIST_PUSH(arena, names, symbol_at(cubin, id)->name);
    return names;
}

static text_list ptx_functions(struct arena *arena, struct filter *filter, struct span text)
{
    text_list names = {0};
    struct table seen = {0};
    struct span name;
    bool kernel;

    while (ptx_next_function(&text, &name, &kernel))
        if (table_add(arena, &seen, name) && filter_selects(filter, arena_text(arena, name)))
            LIST_PUSH(arena, names, arena_text(arena, name));
    return names;
}

static bool has_ptx(const struct image *image)
{
    FOR_EACH_ENTRY (entry, image)
        if (entry->header.kind == ENTRY_PTX)
            return true;
    return false;
}

static void print_function(struct identifier *identifier, uint32_t id)
{
    struct arena *arena = identifier->arena;
    const struct cubin *cubin = identifier->cubin;
    const struct function *function = function_at(cubin, id);
    const struct identity identity = function_identity(identifier, id);
    const struct resources needs = function_resources(cubin, function);
    const parameter_list parameters = function_parameters(arena, cubin, function);
    const char *readable = demangle(arena, function->name);
    text_list sizes = {0};

    for (size_t i = 0; i < parameters.count; i++)
        LIST_PUSH(arena, sizes, arena_printf(arena, "%u", parameters.items[i].size));
    print_coloured(GREEN, "  %s %s", function->kernel ? "kernel" : "device function", readable);
    if (readable != function->name)
        print_line("    name %s", function->name);
    print_line("    code " HASH_FORMAT ", %u bytes, %u registers, %u bytes of stack, %u bytes shared%s", identity.code,
               needs.code_size, needs.registers, needs.stack, needs.shared,
               function->kernel ? arena_printf(arena, ", parameters (%s)", text_join(arena, &sizes, sizes.count)) : "");
    print_line("    pin %s", identity_text(arena, identity));
}

static void print_recipe(struct arena *arena, const struct cubin *cubin)
{
    const struct recipe recipe = cubin_recipe(arena, cubin);
    struct buffer how = {0};

    if (recipe.virtual_sm)
        buffer_printf(arena, &how, ", from compute_%u", recipe.virtual_sm);
    buffer_printf(arena, &how, ", for %s", arch_name(recipe.arch).text);
    if (recipe.separate || recipe.extensible || recipe.debug)
        buffer_printf(arena, &how, ", with%s%s%s", recipe.separate ? " -rdc" : "", recipe.extensible ? " -ewp" : "",
                      recipe.debug ? " -G" : "");
    if (recipe.assembler_options[0])
        buffer_printf(arena, &how, "; ptxas options: %s", recipe.assembler_options);
    print_line("  compiled by %s%s%s%s", recipe.toolkit ? "CUDA " : "an unknown toolkit",
               recipe.toolkit ? recipe.toolkit : "", buffer_text(arena, &how),
               recipe.tools_known ? "" : "; it does not record its options");
}

bool listing_print_unit(struct arena *arena, const struct unit *unit, void *context, struct error *err)
{
    struct listing *listing = context;
    const struct cubin *cubin = unit->cubin;

    (void)err;
    listing->units++;
    if (unit->entry->header.kind == ENTRY_TILE_IR) {
        print_line("%s: %s, version %u.%u, %zu bytes; its functions are not read", located_name(arena, unit->located),
                   entry_form(arena, unit->entry), unit->entry->header.major, unit->entry->header.minor,
                   unit->contents.size);
        return true;
    }
    if (!cubin) {
        const text_list names = ptx_functions(arena, listing->filter, unit->contents);

        print_line("%s: %s PTX, version %u.%u, %zu bytes", located_name(arena, unit->located),
                   arch_name(unit->arch).text, ptx_version(unit->contents) / 10, ptx_version(unit->contents) % 10,
                   unit->contents.size);
        for (size_t i = 0; i < names.count; i++)
            print_line("  function %s", demangle(arena, names.items[i]));
        return true;
    }

    const text_list undefined = undefined_symbols(arena, cubin);
    struct identifier identifier = {.arena = arena, .cubin = cubin};
    print_line("%s: %s cubin, %s, ELF ABI %u, %zu bytes, %s PTX", located_name(arena, unit->located),
               arch_name(unit->arch).text, cubin_kind_name(cubin), cubin_abi(cubin), unit->contents.size,
               has_ptx(&unit->located->image) ? "with" : "no");
    print_recipe(arena, cubin);
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (filter_selects_function(listing->filter, cubin, id))
            print_function(&identifier, id);
    if (undefined.count)
        print_line("  undefined symbols: %s", text_join(arena, &undefined, undefined.count));
    return true;
}

static void add_function(struct json object, struct identifier *identifier, uint32_t id)
{
    const struct cubin *cubin = identifier->cubin;
    const struct function *function = function_at(cubin, id);
    const struct identity identity = function_identity(identifier, id);
    const struct resources needs = function_resources(cubin, function);
    const parameter_list parameters = function_parameters(object.arena, cubin, function);

    json_add_text(object, "name", function->name);
    json_add_text(object, "demangled", demangle(object.arena, function->name));
    json_add_boolean(object, "kernel", function->kernel);
    json_add_hash(object, "code", identity.code);
    json_add_text(object, "pin", identity_text(object.arena, identity));
    json_add_integer(object, "size", needs.code_size);
    json_add_integer(object, "registers", needs.registers);
    json_add_integer(object, "stack", needs.stack);
    json_add_integer(object, "shared", needs.shared);

    const struct json list = json_add_array(object, "parameters");
    for (size_t i = 0; i < parameters.count; i++) {
        const struct json parameter = json_add_object(list, NULL);

        json_add_integer(parameter, "offset", parameters.items[i].offset);
        json_add_integer(parameter, "size", parameters.items[i].size);
    }
}

static void add_names(struct json object, const char *key, text_list names)
{
    const struct json list = json_add_array(object, key);

    for (size_t i = 0; i < names.count; i++)
        json_add_text(list, NULL, names.items[i]);
}

static void add_recipe(struct json object, const struct cubin *cubin)
{
    const struct recipe recipe = cubin_recipe(object.arena, cubin);

    json_add_text(object, "toolkit", recipe.toolkit);

    const struct json how = json_add_object(object, "compiled");
    json_add_text(how, "from", recipe.virtual_sm ? arena_printf(object.arena, "compute_%u", recipe.virtual_sm) : NULL);
    json_add_text(how, "for", arch_name(recipe.arch).text);
    json_add_boolean(how, "rdc", recipe.separate);
    json_add_boolean(how, "ewp", recipe.extensible);
    json_add_boolean(how, "debug", recipe.debug);
    json_add_text(how, "ptxas_options", recipe.tools_known ? recipe.assembler_options : NULL);
}

bool listing_add_unit(struct arena *arena, const struct unit *unit, void *context, struct error *err)
{
    struct listing *listing = context;
    const struct cubin *cubin = unit->cubin;
    const bool tile_ir = unit->entry->header.kind == ENTRY_TILE_IR;
    const struct json list = cubin ? listing->cubins : tile_ir ? listing->tile_ir : listing->ptx;
    const struct json object = json_add_object((struct json){arena, list.value}, NULL);

    (void)err;
    listing->units++;
    json_add_text(object, "source", located_name(arena, unit->located));
    json_add_text(object, "arch", arch_name(unit->arch).text);
    json_add_integer(object, "size", unit->contents.size);
    if (tile_ir)
        return true;
    if (!cubin) {
        add_names(object, "functions", ptx_functions(arena, listing->filter, unit->contents));
        return true;
    }
    json_add_text(object, "kind", cubin_kind_name(cubin));
    json_add_integer(object, "abi", cubin_abi(cubin));
    json_add_boolean(object, "has_ptx", has_ptx(&unit->located->image));
    add_recipe(object, cubin);
    add_names(object, "undefined", undefined_symbols(arena, cubin));

    const struct json functions = json_add_array(object, "functions");
    struct identifier identifier = {.arena = arena, .cubin = cubin};
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (filter_selects_function(listing->filter, cubin, id))
            add_function(json_add_object(functions, NULL), &identifier, id);
    return true;
}
