#include "cubin/recipe.h"

#include "base/text.h"
#include "cubin/function.h"
#include "cubin/notes.h"

/* A tool's note has a version and five offsets into the strings that follow. */
enum { TOOL_NAME = 2, TOOL_VERSION, TOOL_BRANCH, TOOL_ARGUMENTS, TOOL_WORDS };

#define VIRTUAL_SM_OFFSET 2
#define PLAIN_VALUE "abcdefghijklmnopqrstuvwxyz0123456789,"

static struct span notes_in(const struct cubin *cubin, const char *section)
{
    const uint32_t id = cubin_find_section(cubin, section);

    return section_bytes(cubin, section_at(cubin, id)->type == SHT_NOTE ? id : 0);
}

static char *tool_text(struct arena *arena, struct span note, size_t field)
{
    const size_t start = TOOL_WORDS * sizeof(uint32_t);
    const size_t at = note.size < start ? note.size : start + load32(note.data + field * sizeof(uint32_t));

    return at < note.size
               ? arena_text(arena, span_of(note.data + at, strnlen((const char *)note.data + at, note.size - at)))
               : arena_strdup(arena, "");
}

/* NULL unless it is a plain word, since it may be given to a compiler. */
static const char *value_of(const text_list *words, const char *option)
{
    for (size_t i = 0; i + 1 < words->count; i++)
        if (text_equal(words->items[i], option))
            return words->items[i + 1][strspn(words->items[i + 1], PLAIN_VALUE "_")] ? NULL : words->items[i + 1];
    return NULL;
}

static const char *options_that_change_code(struct arena *arena, const text_list *words)
{
    static const char *const with_value[] = {"-O",
                                             "-Ofc",
                                             "-maxrregcount",
                                             "-func-maxrregcount",
                                             "-maxntid",
                                             "-minnctapersm",
                                             "-regUsageLevel",
                                             "-fmad",
                                             "-dlcm",
                                             "-dscm",
                                             "-flcm",
                                             "-fscm",
                                             "-allow-expensive-optimizations"};
    static const char *const alone[] = {"-disable-optimizer-consts", "-override-directive-values"};
    struct buffer options = {0};

    for (size_t i = 0; i < COUNT_OF(with_value); i++)
        if (value_of(words, with_value[i]))
            buffer_printf(arena, &options, " %s=%s", with_value[i], value_of(words, with_value[i]));
    for (size_t i = 0; i < COUNT_OF(alone); i++)
        if (text_is_among(alone[i], words))
            buffer_printf(arena, &options, " %s", alone[i]);
    return buffer_text(arena, &options) + (options.size > 0);
}

static void add_assembler_run(struct arena *arena, struct recipe *recipe, const text_list *words, bool first)
{
    const char *options = options_that_change_code(arena, words);

    recipe->debug = text_is_among("-g", words) && (first || recipe->debug);
    recipe->assembler_options = first || text_equal(options, recipe->assembler_options) ? options : "";
    recipe->separate |= text_is_among("-c", words);
    recipe->extensible |= text_is_among("-ewp", words);
}

static void add_tools(struct arena *arena, const struct cubin *cubin, struct recipe *recipe)
{
    struct span rest = notes_in(cubin, ".note.nv.tkinfo");
    size_t assembler_runs = 0;

    for (struct note note; note_next(&rest, &note); recipe->tools_known = true) {
        const text_list words = text_split(arena, tool_text(arena, note.contents, TOOL_ARGUMENTS), " ");
        const char *version = strstr(tool_text(arena, note.contents, TOOL_VERSION), ", V"),
                   *name = value_of(&words, "-arch");
        struct arch arch;

        if (version && !assembler_runs)
            recipe->toolkit = version + strlen(", V");
        if (name && !recipe->arch.suffix && arch_parse(name, &arch) && arch.sm == recipe->arch.sm && arch.suffix == 'f')
            recipe->arch = arch;
        if (text_equal(tool_text(arena, note.contents, TOOL_NAME), "nvlink"))
            recipe->separate = true;
        else
            add_assembler_run(arena, recipe, &words, assembler_runs++ == 0);
    }
}

static unsigned virtual_sm(const struct cubin *cubin)
{
    struct span notes = notes_in(cubin, ".note.nv.cuinfo");
    struct note note;

    if (cubin_abi(cubin) == ABI_OLD)
        return (cubin->header.e_flags >> OLD_FLAG_VIRTUAL_SM_SHIFT) & FLAG_SM_MASK;
    if (!notes.size)
        notes = notes_in(cubin, ".note.nv.cuver");
    return note_next(&notes, &note) && note.contents.size > VIRTUAL_SM_OFFSET ? note.contents.data[VIRTUAL_SM_OFFSET]
                                                                              : 0;
}

struct recipe cubin_recipe(struct arena *arena, const struct cubin *cubin)
{
    const unsigned release = cubin_toolkit(cubin);
    struct recipe recipe = {.arch = cubin->arch, .virtual_sm = virtual_sm(cubin), .assembler_options = ""};

    add_tools(arena, cubin, &recipe);
    if (!recipe.toolkit && release)
        recipe.toolkit = arena_printf(arena, "%u.%u", release / 10, release % 10);
    if (!recipe.tools_known) {
        recipe.debug = cubin_find_section(cubin, ".nv_debug_info_reg_sass");
        /* Under -G a whole program has device functions too. From sm_90 on, only nvlink lists actions. */
        recipe.separate = cubin_is_relocatable(cubin) || cubin->module[SASS][ROLE_PROTOTYPES] ||
                          (!recipe.debug && cubin_has_device_functions(cubin)) ||
                          (cubin->arch.sm >= 90 && cubin_find_section(cubin, RELOCATION_ACTIONS_NAME));
    }
    return recipe;
}
