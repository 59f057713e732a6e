/*
 * Builds for modules that run from PTX. The driver compiles those, and it need not be here: so the trial is made on
 * what the toolkit makes of the same PTX, and the file carries its own PTX for the driver to compile at the load.
 */
#include "base/hash.h"
#include "build.h"
#include "cubin/names.h"
#include "cubin/write.h"
#include "dumped_ptx.h"
#include "fatbin/ptx.h"
#include "jit/compiler.h"
#include "rules/ptx_note.h"

static bool assemble_dumped(const struct build *b, const struct ptx_origin *dumped, struct arch arch,
                            struct span *cubin, struct error *err)
{
    struct toolchain tools = b->tools;
    span_list parts = {0};

    tools.flags.count = 0;
    for (size_t i = 0; i < dumped->sources.count; i++) {
        tools.module_options = jit_options_for_any_code(b->arena, dumped->sources.items[i].options);
        if (!toolchain_assemble(&tools, dumped->sources.items[i].text, arch, dumped->linked, &(text_list){0}, cubin,
                                err))
            return false;
        LIST_PUSH(b->arena, parts, *cubin);
    }
    return !dumped->linked || toolchain_link(&tools, &parts, arch, cubin, err);
}

bool build_match_mercury(struct arena *arena, const struct target_module *module, struct span *bytes, struct error *err)
{
    if (!module->linked_by_driver)
        return true;

    struct cubin *cubin = cubin_read(arena, *bytes, err);
    if (cubin)
        cubin_drop_mercury(cubin);
    return cubin && cubin_write(arena, cubin, bytes, err);
}

/* PTX that is too new for the toolkit leaves the driver's cubin, from which more kernels seem to differ. */
static void make_stand_in(const struct build *b, const struct ptx_origin *dumped, struct target_module *module)
{
    struct unit unit = module->unit;
    struct error too_new;

    if (!assemble_dumped(b, dumped, unit.arch, &unit.contents, &too_new) ||
        !build_match_mercury(b->arena, module, &unit.contents, &too_new) ||
        !(unit.cubin = cubin_read(b->arena, unit.contents, &too_new)))
        return;
    cubin_index_names(unit.cubin);
    module->unit = unit;
}

/* A GPU for which the fatbin has no cubin runs its PTX, and the same edit serves there. */
static void find_ptx_entry(const struct build *b, struct target_module *module)
{
    const struct arch wanted =
        toolchain_virtual_arch(&(struct toolchain){.virtual_arch = b->tools.virtual_arch}, module->unit.arch);
    struct error damaged;
    struct span text;

    FOR_EACH_ENTRY (entry, &module->unit.located->image)
        if (entry->header.kind == ENTRY_PTX && entry->arch.sm == wanted.sm && entry->arch.suffix == wanted.suffix &&
            entry_unpack(b->arena, entry, &text, &damaged))
            module->ptx_hash = hash_bytes(text);
}

struct target_module build_open_module(const struct build *b, const struct unit *unit)
{
    struct target_module module = {*unit, .running = unit->cubin};
    struct ptx_origin dumped;

    if (!dumped_ptx_find(b->arena, unit->located->path, &dumped)) {
        /* Triton's cache has the PTX too. */
        module.virtual_arch = ptx_target(file_beside_cubin(b->arena, unit->located->path, ".ptx"));
        find_ptx_entry(b, &module);
        return module;
    }

    const struct ptx_source *source = origin_source_of(b->arena, &dumped, &b->functions);
    module.virtual_arch = ptx_target(source->text);
    module.options = jit_options_for_any_code(b->arena, source->options);
    module.ptx_hash = origin_hash(&dumped);
    module.linked_by_driver = dumped.linked;
    make_stand_in(b, &dumped, &module);
    return module;
}

bool build_store_ptx(struct build *b, const struct target_module *module, const struct assembly *assembly,
                     struct cubin *cubin)
{
    struct buffer options = {0};
    const char *users;

    if (!module->options && !module->ptx_hash)
        return true;
    if (!toolchain_ptxas_options(&b->tools, module->unit.arch, &users, b->err))
        return false;
    buffer_printf(b->arena, &options, "%s%s", users, assembly->relocatable ? " " JIT_RELOCATABLE : "");
    for (size_t i = 0; i < assembly->entries.count; i++)
        buffer_printf(b->arena, &options, " --entry %s", assembly->entries.items[i]);
    table_add(b->arena, &b->served_ptx,
              span_of_text(arena_strdup(b->arena, arch_name(ptx_target(assembly->ptx)).text)));
    return ptx_note_add(cubin, &(struct ptx_note){assembly->ptx, buffer_text(b->arena, &options), module->ptx_hash},
                        b->err);
}
