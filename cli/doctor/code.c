#include "cubin/define_symbols.h"
#include "cubin/function.h"
#include "doctor/doctor.h"
#include "fatbin/ptx.h"

#define MOST_EXAMPLES 5u /* of one kind of fault */

struct code_check {
    struct examination *e;
    unsigned sm;
    size_t from_cubin, from_ptx, unloadable, faulty_kernels;
};

/* The most that one block can have, from the CUDA Programming Guide's table of compute capabilities. */
static uint32_t most_shared_bytes(unsigned sm)
{
    const unsigned kilobytes = sm == 75 ? 64 : sm == 80 || sm == 87 ? 163 : sm < 90 || sm_is_12x(sm) ? 99 : 227;

    return kilobytes * 1024;
}

static bool has_tensor_memory(unsigned sm)
{
    return sm / 10 == 10 || sm / 10 == 11;
}

/* The newest PTX that a driver takes, from the PTX ISA's release history. */
static unsigned newest_ptx(unsigned driver_version)
{
    return driver_version - 40 - (driver_version >= 126 && driver_version <= 129);
}

static void explain_no_entry(struct code_check *c, const struct located_image *located)
{
    struct arena *arena = c->e->arena;
    const char *hint = "";
    text_list held = {0};

    FOR_EACH_ENTRY (entry, &located->image) {
        const bool ptx = entry->header.kind == ENTRY_PTX;

        LIST_PUSH(arena, held,
                  arena_printf(arena, "%s%s", arch_name(entry->arch).text,
                               ptx                                 ? " PTX"
                               : entry->header.kind == ENTRY_CUBIN ? ""
                                                                   : " LTO"));
        if (entry->arch.suffix == 'a' && entry->arch.sm <= c->sm)
            hint = "; `a` code runs on exactly its own architecture";
        else if (entry->arch.suffix == 'f' && entry->arch.sm <= c->sm && !hint[0])
            hint = "; `f` code runs only within its family";
    }
    /* Libraries offer the driver code for other devices as a matter of course. */
    if (c->unloadable++ < MOST_EXAMPLES)
        finding(c->e, located->number ? FINDING_NOTE : FINDING_PROBLEM,
                "%s has no code for sm_%u, only %s%s; build it with -arch=sm_%u", located_name(arena, located), c->sm,
                text_join(arena, &held, 12), hint, c->sm);
}

static void examine_kernels(struct code_check *c, const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count && c->faulty_kernels < MOST_EXAMPLES; id++) {
        const struct function *function = function_at(cubin, id);
        const uint32_t shared = function_static_shared(cubin, function);
        const bool lacks_tensor_memory = function_uses_tensor_memory(cubin, function) && !has_tensor_memory(c->sm);

        if (lacks_tensor_memory)
            finding(c->e, FINDING_PROBLEM,
                    NAME_FORMAT " uses tcgen05 (tensor memory), which sm_%u does not have; no symbol fix can help",
                    function->name, c->sm);
        if (shared > most_shared_bytes(c->sm))
            finding(c->e, FINDING_PROBLEM,
                    NAME_FORMAT " has %u bytes of static shared memory, and a block on sm_%u can have %u",
                    function->name, shared, c->sm, most_shared_bytes(c->sm));
        c->faulty_kernels += lacks_tensor_memory || shared > most_shared_bytes(c->sm);
    }
}

static void examine_symbols(struct code_check *c, const struct cubin *cubin, bool is_whole_file)
{
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);

        if (symbol_is_misdefined(symbol) && cubin->functions.count > 1)
            finding(c->e, FINDING_PROBLEM,
                    NAME_FORMAT " is defined in SHN_ABS, which the driver answers with CUDA_ERROR_INVALID_IMAGE; "
                                "`cubinshim fix-symbols` mends that",
                    symbol->name);
        if (!symbol_is_undefined(symbol))
            continue;
        if (symbol_is_reserved_shared(symbol) && sm_is_12x(c->sm))
            finding(c->e, FINDING_NOTE,
                    "%s is undefined, as in nearly all compiler output; that is not known to stop any load",
                    symbol->name);
        /* A library also holds the relocatable parts that it was linked from. */
        else if (!symbol_is_defined_by_loader(symbol) && ELF64_ST_BIND(symbol->entry[SASS].info) != STB_WEAK &&
                 (is_whole_file || !cubin_is_relocatable(cubin)))
            finding(c->e, FINDING_PROBLEM,
                    "symbol " NAME_FORMAT " is undefined, and the driver does not supply it; link the code first",
                    symbol->name);
    }
}

static void examine_ptx(struct code_check *c, struct span text)
{
    const unsigned version = ptx_version(text), driver = c->e->driver_version;

    if (driver && version > newest_ptx(driver))
        finding(c->e, FINDING_PROBLEM,
                "its PTX is version %u.%u, which is newer than the %u.%u that a CUDA %u.%u driver compiles; update the "
                "driver, or build it with -arch=sm_%u",
                version / 10, version % 10, newest_ptx(driver) / 10, newest_ptx(driver) % 10, driver / 10, driver % 10,
                c->sm);
}

static bool examine_entry(struct code_check *c, struct arena *scratch, const struct located_image *located,
                          const struct entry *entry, struct error *err)
{
    const struct cubin *cubin = NULL;
    struct span contents;

    if (!entry_unpack(scratch, entry, &contents, err) ||
        (entry->header.kind == ENTRY_CUBIN && !(cubin = cubin_read(scratch, contents, err))))
        return failed_in(err, "%s", located_name(scratch, located));
    if (!cubin) {
        examine_ptx(c, contents);
        return true;
    }
    examine_kernels(c, cubin);
    examine_symbols(c, cubin, !located->number);
    return true;
}

static bool examine_image(struct code_check *c, struct arena *scratch, struct located_image located, struct error *err)
{
    struct entry bare = located.image.entries.items[0];

    /* A bare cubin's `a` suffix shows only once it is read. */
    if (located.image.kind == IMAGE_CUBIN) {
        const struct cubin *cubin = cubin_read(scratch, bare.payload, err);

        if (!cubin)
            return failed_in(err, "%s", located.path);
        bare.arch = cubin->arch;
        located.image.entries.items = &bare;
    }

    const struct entry *entry = image_entry_for_device(&located.image, c->sm);
    if (entry) {
        ++*(entry->header.kind == ENTRY_PTX ? &c->from_ptx : &c->from_cubin);
        return examine_entry(c, scratch, &located, entry, err);
    }
    explain_no_entry(c, &located);
    /* What else would stand in the way, for someone who thinks of relabelling it. */
    return located.image.kind != IMAGE_CUBIN || examine_entry(c, scratch, &located, &bare, err);
}

static void sum_up(const struct code_check *c, const struct input *input, size_t problems_before)
{
    if (c->from_ptx)
        finding(c->e, FINDING_NOTE,
                "%zu of its modules have only PTX for sm_%u; the shim compiles that with the driver, so build "
                "replacements against a dump",
                c->from_ptx, c->sm);
    if (!c->from_cubin && !c->from_ptx && input->images.items[0].number)
        finding(c->e, FINDING_PROBLEM, "none of its %zu modules has code for sm_%u", c->unloadable, c->sm);
    else if (c->e->problems == problems_before)
        finding(c->e, FINDING_OK, "%zu of its %zu modules have code for sm_%u", c->from_cubin + c->from_ptx,
                input->images.count, c->sm);
}

bool examine_code(struct examination *e, const struct input *input, struct error *err)
{
    struct arena *scratch = arena_child(e->arena);

    if (!input->images.count)
        finding(e, FINDING_NOTE, "it holds no GPU code itself; `cubinshim run --dump DIR` saves what it loads");
    else if (!e->devices.count)
        finding(e, FINDING_NOTE, "there is no device to judge its GPU code by; give --arch");
    for (size_t device = 0; input->images.count && device < e->devices.count; device++) {
        struct code_check c = {.e = e, .sm = e->devices.items[device]};
        const size_t problems_before = e->problems;

        for (size_t i = 0; i < input->images.count; i++) {
            if (input->images.items[i].image.entries.count && !examine_image(&c, scratch, input->images.items[i], err))
                return false;
            arena_release(scratch);
        }
        sum_up(&c, input, problems_before);
    }
    return true;
}
