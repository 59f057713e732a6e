/* The parts of an edit that no splice can apply, and that a trial splice would not notice. */
#include "build/build.h"
#include "build/host_code.h"
#include "build/host_listing.h"
#include "code/triton.h"
#include "cubin/kinship.h"
#include "splice/pairing.h"

#define NAMES_LISTED 3

static const char *readable_names(struct arena *arena, const text_list *names)
{
    text_list readable = {0};

    for (size_t i = 0; i < names->count; i++)
        LIST_PUSH(arena, readable,
                  i < NAMES_LISTED ? arena_printf(arena, NAME_FORMAT, demangle(arena, names->items[i])) : "");
    return text_join(arena, &readable, NAMES_LISTED);
}

bool build_check_signatures(struct build *b, const struct listed_module *module)
{
    const renaming_list renamings = find_renamings(b->arena, &b->kernels, &module->kernels);

    for (size_t i = 0; i < renamings.count; i++)
        if (build_wants(b, renamings.items[i].in_file))
            return refuse(b->err,
                          "%s has " NAME_FORMAT ", but the program has " NAME_FORMAT
                          " and goes on passing those arguments; "
                          "keep the kernel's signature, or use --as if it takes the same bytes",
                          b->source, demangle(b->arena, renamings.items[i].in_file),
                          demangle(b->arena, renamings.items[i].in_program));
    return true;
}

static bool check_host_code(const struct job *j)
{
    struct build *b = j->b;
    const struct translation *sides[SOURCE_ROLES];
    struct host_difference difference;

    if (b->host_compared || !b->original || b->finished || source_is_ptx(b->source))
        return true;
    if (!translator_get_host_sides(&b->translator, sides, b->err) ||
        !host_code_compare(b->arena, sides[ORIGINAL]->host_object, sides[EDITED]->host_object, &difference, b->err))
        return false;
    b->host_compared = true;
    b->same_captures = !difference.names.count;
    if (b->same_captures)
        return true;
    if (own_shape_is_given(&j->shape) && !difference.beyond_launches) {
        build_say_once(b,
                       "warning: the edit changes the host's code in %s, where kernels are launched, and that is not "
                       "applied. The new kernels get %s; all else stays the program's: the rest of the shape, the "
                       "arguments and their layout, the sizes of buffers, and other kernels' launches",
                       readable_names(b->arena, &difference.names), own_shape_text(b->arena, &j->shape));
        return true;
    }
    b->tools.output = host_listing(&b->translator, sides, &difference);
    return refuse(b->err,
                  "%s: the edit changes the host's code, in %s, and only a rebuild can apply that; keep launches, "
                  "parameter structs, and the captures and order of lambdas as they were%s%s",
                  b->source, readable_names(b->arena, &difference.names),
                  difference.beyond_launches
                      ? ""
                      : ". If only a launch's shape changed, give the new one with --grid, --block or --shared",
                  sides[EDITED]->keeps_lines ? ". This file makes names of __LINE__, so the numbers of the host's "
                                               "lines count too; a #line after the edit keeps them"
                                             : "");
}

/* Only -dlto makes one whole program of files that were compiled apart. */
static bool is_link_time_optimised(const struct job *j)
{
    return j->module.how.relocatable && !j->module.listed->recipe.separate && !j->module.from_ptx;
}

static bool check_inlining_into_other_files(const struct job *j)
{
    const struct build *b = j->b;
    const text_list *kernels = &j->module.listed->kernels;

    for (size_t f = 0; is_link_time_optimised(j) && !b->picked && f < j->homeless.count; f++) {
        const struct ptx_item *item = ptx_outline_find(b->arena, &j->outlines[EDITED], j->homeless.items[f]);

        for (size_t k = 0; item && item->visible && k < kernels->count; k++)
            if (!build_wants(b, kernels->items[k]))
                return refuse(
                    b->err,
                    "%s: the edit changes " NAME_FORMAT ", which -dlto may have inlined into other files' kernels, "
                    "such as " NAME_FORMAT "; pick the kernels that are to get it with -f, or rebuild the program",
                    b->source, demangle(b->arena, item->name), demangle(b->arena, kernels->items[k]));
    }
    return true;
}

/* Of its first kernel, which is the only one in a file of Triton's; 0 if it requires no block. */
static uint32_t required_threads(const struct cubin *cubin)
{
    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (function_at(cubin, id)->kernel)
            return function_dimensions(cubin, function_at(cubin, id), ATTR_REQNTID).x;
    return 0;
}

bool build_check_edit(struct job *j)
{
    struct build *b = j->b;
    const struct triton_pair triton = {j->module.running.located->path,
                                       j->module.running.contents,
                                       b->original,
                                       b->source,
                                       .shape = &j->shape,
                                       .must_know = true};

    triton_complete_shape(b->arena, &triton, required_threads(j->module.unit.cubin), required_threads(j->edited),
                          &j->shape);
    if (!check_host_code(j) || (!b->stand_in && !build_check_signatures(b, j->module.listed)) ||
        !check_inlining_into_other_files(j) || !triton_check(b->arena, &triton, b->err))
        return false;
    if (j->new_kernels.count)
        build_say_once(b, "left out, since %s has no such kernel: %s", located_name(b->arena, j->module.unit.located),
                       readable_names(b->arena, &j->new_kernels));
    return true;
}

static const struct symbol *find_variable(struct arena *arena, const struct cubin *cubin, const char *name)
{
    const uint32_t id = cubin_sole_namesake(arena, cubin, name);
    const struct symbol *symbol = symbol_at(cubin, id);

    return id && symbol_is_variable(cubin, symbol) && symbol_section(cubin, symbol)->role != ROLE_SHARED ? symbol
                                                                                                         : NULL;
}

/* A cubin does not record what alignment a variable asks for, and a raised one often changes no code. */
static bool check_alignment(const struct job *j, const struct ptx_item *item, const struct cubin *result,
                            const struct symbol *symbol)
{
    const uint64_t place = symbol->entry[SASS].value | symbol_section(result, symbol)->alignment;

    return !item->alignment || place % item->alignment == 0 ||
           refuse(j->b->err,
                  "%s: variable " NAME_FORMAT
                  " is to be aligned to %u bytes, but the program aligns it only to %zu; declare it "
                  "as the program does, or rename it to get one of your own",
                  j->b->source, demangle(j->b->arena, item->name), item->alignment, (size_t)(place & -place));
}

/* The other kernels have lost their uses of it, so a new one would not behave as in a rebuild. */
static bool check_not_optimised_away(const struct job *j, const struct ptx_item *item)
{
    struct arena *arena = j->b->arena;

    return j->module.listed->recipe.separate || j->module.from_ptx || !j->original ||
           !find_variable(arena, j->original, item->name) || cubin_namesakes(arena, j->module.unit.cubin, item->name) ||
           !ptx_functions_reach(arena, &j->outlines[EDITED], &j->changed, item) ||
           refuse(j->b->err,
                  "%s: the original has variable " NAME_FORMAT
                  ", but the program does not, so -dlto or other flags removed it "
                  "from every kernel; give the program's flags, or rename it to get one of your own",
                  j->b->source, demangle(arena, item->name));
}

bool build_check_variables(const struct job *j, const struct cubin *result)
{
    const struct ptx_outline *outline = &j->outlines[EDITED];

    for (size_t i = 0; i < outline->items.count; i++) {
        const struct ptx_item *item = outline->items.items[i];
        const struct symbol *symbol =
            item->function || name_is_compiler_data(item->name) ? NULL : find_variable(j->b->arena, result, item->name);

        if (symbol && (!check_alignment(j, item, result, symbol) || !check_not_optimised_away(j, item)))
            return false;
    }
    return true;
}
