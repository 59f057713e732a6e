/*
 * A module of the target, and how its source was compiled.
 *
 * For one that runs from PTX the driver compiles, and it need not be here. So the trial is made on what the toolkit
 * makes of the same PTX, and the file carries its own PTX for the driver to compile at the load.
 */
#include "base/hash.h"
#include "build/build.h"
#include "code/dumped_ptx.h"
#include "cubin/write.h"
#include "fatbin/ptx.h"
#include "jit/compiler.h"
#include "rules/ptx_note.h"

#define OLDEST_VIRTUAL_SM 50u

/* sm 0 where only the cubin tells, which does not record the suffix. */
static struct arch stated_virtual_arch(const struct build *b, const struct listed_module *listed)
{
    const struct arch forced = b->tools.flags.virtual_arch,
                      flagged = compiler_flags_virtual_arch(&b->tools.flags, listed->unit.arch);
    const struct arch beside = ptx_target(file_beside_cubin(b->arena, listed->unit.located->path, ".ptx"));

    if (forced.sm && forced.sm <= listed->unit.arch.sm)
        return forced;
    if (flagged.sm && (!listed->recipe.virtual_sm || listed->recipe.virtual_sm == flagged.sm))
        return flagged;
    /* As in Triton's cache. */
    return beside.sm == listed->recipe.virtual_sm ? beside : (struct arch){0};
}

static struct arch recorded_virtual_arch(const struct listed_module *listed)
{
    const struct arch real = listed->unit.arch;
    const unsigned sm = listed->recipe.virtual_sm;

    if (sm < OLDEST_VIRTUAL_SM || sm >= real.sm)
        return real;
    return (struct arch){sm, real.suffix == 'f' && sm / 10 == real.sm / 10 ? 'f' : '\0'};
}

/* Such names outlast -dlto, which leaves no other sign of -rdc. */
static bool has_separate_statics(const struct listed_module *listed)
{
    for (size_t i = 0; i < listed->functions.count; i++)
        if (name_without_static_prefix(listed->functions.items[i]) != listed->functions.items[i])
            return true;
    return false;
}

struct compilation build_compilation(const struct build *b, const struct listed_module *listed)
{
    const struct recipe *recipe = &listed->recipe;
    const struct arch stated = stated_virtual_arch(b, listed), forced = b->tools.flags.virtual_arch;
    struct compilation how = {
        listed->unit.arch, stated.sm ? stated : recorded_virtual_arch(listed),
        .relocatable = recipe->separate || b->tools.flags.separate || has_separate_statics(listed),
        .debug = recipe->debug || b->tools.flags.debug || (b->tools.flags.project_debug && recipe->separate),
        .assembler_options = recipe->assembler_options};
    struct ptx_origin dumped;

    if (dumped_ptx_find(b->arena, listed->unit.located->path, &dumped)) {
        const struct ptx_source *source =
            origin_source_of(b->arena, &dumped, b->functions.count ? &b->functions : &listed->functions);

        how.virtual_arch = forced.sm && forced.sm <= how.arch.sm ? forced : ptx_target(source->text);
        how.relocatable = dumped.linked;
        how.debug = ptx_is_for_debugging(source->text) || b->tools.flags.debug;
        how.assembler_options = jit_options_for_any_code(b->arena, source->options);
    }
    /* A device function that no kernel calls is kept only so. */
    how.relocatable |= !b->has_kernels;
    return how;
}

struct unit build_read_module(const struct build *b, const struct listed_module *listed)
{
    struct unit unit = listed->unit;
    struct error read_before;

    entry_unpack(b->arena, unit.entry, &unit.contents, &read_before);
    return unit_keep(b->arena, &unit);
}

static bool assemble_dumped(struct build *b, const struct ptx_origin *dumped, struct arch arch, struct span *cubin,
                            struct error *err)
{
    span_list parts = {0};

    for (size_t i = 0; i < dumped->sources.count; i++) {
        const struct assembly assembly = {
            dumped->sources.items[i].text,
            {arch, .relocatable = dumped->linked,
             .assembler_options = jit_options_for_any_code(b->arena, dumped->sources.items[i].options)},
            .lasting = true,
            .without_users_flags = true};

        if (!toolchain_assemble(&b->tools, &assembly, cubin, err))
            return false;
        LIST_PUSH(b->arena, parts, *cubin);
    }
    return !dumped->linked || toolchain_link(&b->tools, &parts, arch, cubin, err);
}

bool build_match_mercury(struct arena *arena, const struct target_module *module, struct span *bytes, struct error *err)
{
    if (!module->linked_by_driver)
        return true;

    const struct cubin *cubin = cubin_read(arena, *bytes, err);
    return cubin && cubin_write_without_mercury(arena, cubin, bytes, err);
}

/* PTX that is too new for the toolkit leaves the driver's cubin, from which more kernels seem to differ. */
static void make_stand_in(struct build *b, const struct ptx_origin *dumped, struct target_module *module)
{
    struct unit unit = module->unit;
    struct error too_new;

    if (assemble_dumped(b, dumped, unit.arch, &unit.contents, &too_new) &&
        build_match_mercury(b->arena, module, &unit.contents, &too_new) &&
        (unit.cubin = cubin_read(b->arena, unit.contents, &too_new))) {
        cubin_index_names(unit.cubin);
        module->unit = unit;
    }
    b->tools.output = NULL;
}

/* A GPU for which the fatbin has no cubin runs its PTX, and the same edit serves there. */
static uint64_t hash_of_ptx_entry(const struct build *b, const struct target_module *module)
{
    const struct arch wanted = module->how.virtual_arch;
    struct error damaged;
    struct span text;

    FOR_EACH_ENTRY (entry, &module->unit.located->image)
        if (entry->header.kind == ENTRY_PTX && entry->arch.sm == wanted.sm && entry->arch.suffix == wanted.suffix &&
            entry_unpack(b->arena, entry, &text, &damaged))
            return hash_bytes(text);
    return 0;
}

struct target_module build_open_module(struct build *b, const struct listed_module *listed)
{
    const struct unit unit = build_read_module(b, listed);
    struct target_module module = {listed, unit, unit, .how = build_compilation(b, listed)};
    struct ptx_origin dumped;

    module.from_ptx = dumped_ptx_find(b->arena, unit.located->path, &dumped);
    module.virtual_suffix_known = module.from_ptx || unit.arch.suffix != 'a' || stated_virtual_arch(b, listed).sm;
    module.ptx_hash = module.from_ptx ? origin_hash(&dumped) : hash_of_ptx_entry(b, &module);
    module.linked_by_driver = module.from_ptx && dumped.linked;
    if (module.from_ptx && !b->finished)
        make_stand_in(b, &dumped, &module);
    return module;
}

bool build_store_ptx(struct build *b, const struct target_module *module, const struct assembly *assembly,
                     struct cubin *cubin)
{
    struct buffer options = {0};
    const char *users;

    if (!module->from_ptx && !module->ptx_hash)
        return true;
    if (!toolchain_ptxas_options(&b->tools, &module->how, &users, b->err))
        return false;
    buffer_printf(b->arena, &options, "%s%s", users, assembly->how.relocatable ? " " JIT_RELOCATABLE : "");
    for (size_t i = 0; i < assembly->entries.count; i++)
        buffer_printf(b->arena, &options, " --entry %s", assembly->entries.items[i]);
    table_add(b->arena, &b->served_ptx,
              span_of_text(arena_strdup(b->arena, arch_name(ptx_target(assembly->ptx)).text)));
    return ptx_note_add(cubin, &(struct ptx_note){assembly->ptx, buffer_text(b->arena, &options), module->ptx_hash},
                        b->err);
}
