#include "build/compiler_flags.h"

#include "base/buffer.h"
#include "base/file.h"
#include "base/limits.h"
#include "base/text.h"

#include <libiberty/libiberty.h>

#define DEEPEST_RESPONSE_FILE 8u
#define HIGHEST_SM 255u

enum meaning {
    DROPPED, /* about the output, the phase, warnings or the host's optimiser, all of which are ours to set */
    PASSED,
    PATH,
    HOST_COMPILER,
    RESPONSE_FILES,
    ARCHITECTURE,
    CODE,
    GENCODE,
    SEPARATE,
    DEBUG,
};

static const struct known_flag {
    const char *name, *long_name;
    bool has_value;
    enum meaning meaning;
} known_flags[] = {
    {"-c", "--compile", false, DROPPED},
    {"-dw", "--device-w", false, DROPPED},
    {"-cubin", "--cubin", false, DROPPED},
    {"-ptx", "--ptx", false, DROPPED},
    {"-fatbin", "--fatbin", false, DROPPED},
    {"-o", "--output-file", true, DROPPED},
    {"-odir", "--output-directory", true, DROPPED},
    {"-x", "--x", true, DROPPED},
    {"-MD", "--generate-dependencies-with-compile", false, DROPPED},
    {"-MMD", "--generate-nonsystem-dependencies-with-compile", false, DROPPED},
    {"-MP", "--generate-dependency-targets", false, DROPPED},
    {"-MF", "--dependency-output", true, DROPPED},
    {"-MT", "--dependency-target-name", true, DROPPED},
    {"-keep", "--keep", false, DROPPED},
    {"-save-temps", "--save-temps", false, DROPPED},
    {"-keep-dir", "--keep-dir", true, DROPPED},
    {"-objtemp", "--objdir-as-tempdir", false, DROPPED},
    {"-t", "--threads", true, DROPPED},
    {"-w", "--disable-warnings", false, DROPPED},
    {"-Werror", "--Werror", true, DROPPED},
    {"-g", "--debug", false, DROPPED},
    {"-O", "--optimize", true, DROPPED},
    {"-Xcompiler", "--compiler-options", true, PASSED},
    {"-Xptxas", "--ptxas-options", true, PASSED},
    {"-Xnvlink", "--nvlink-options", true, PASSED},
    {"-Xlinker", "--linker-options", true, PASSED},
    {"-Xcudafe", "-Xcudafe", true, PASSED},
    {"-Xcicc", "-Xcicc", true, PASSED},
    {"-Xfatbin", "-Xfatbin", true, PASSED},
    {"-D", "--define-macro", true, PASSED},
    {"-I", "--include-path", true, PATH},
    {"-isystem", "--system-include", true, PATH},
    {"-include", "--pre-include", true, PATH},
    {"-ccbin", "--compiler-bindir", true, HOST_COMPILER},
    {"-optf", "--options-file", true, RESPONSE_FILES},
    {"-arch", "--gpu-architecture", true, ARCHITECTURE},
    {"-code", "--gpu-code", true, CODE},
    {"-gencode", "--generate-code", true, GENCODE},
    {"-rdc", "--relocatable-device-code", true, SEPARATE},
    {"-dc", "--device-c", false, SEPARATE},
    {"-dlto", "--dlink-time-opt", false, SEPARATE},
    {"-lto", "--lto", false, SEPARATE},
    {"-G", "--device-debug", false, DEBUG},
};

struct reading {
    struct arena *arena;
    struct compiler_flags *flags;
    const char *directory;
    struct error *err;
    struct arch arch; /* of -arch */
    bool arch_is_virtual;
    const char *code; /* of -code */
};

static text_list split_response_file(struct arena *arena, const char *text)
{
    char **argv = buildargv(text);
    text_list words = {0};

    for (size_t i = 0; argv[i]; i++)
        if (argv[i][0])
            LIST_PUSH(arena, words, arena_strdup(arena, argv[i]));
    freeargv(argv);
    return words;
}

/* `*value` is NULL unless it is part of the word. */
static bool is_spelling(const char *word, const char *name, bool has_value, const char **value)
{
    if (!text_starts_with(word, name))
        return false;

    const char *rest = word + strlen(name);
    const bool joins = text_equal(name, "-I") || text_equal(name, "-D") || is_digit(*rest);
    *value = *rest ? rest + (*rest == '=') : NULL;
    return !*rest || (has_value && (*rest == '=' || joins));
}

static const struct known_flag *find_flag(const char *word, const char **value)
{
    for (const struct known_flag *flag = known_flags; flag < known_flags + COUNT_OF(known_flags); flag++)
        if (is_spelling(word, flag->name, flag->has_value, value) ||
            is_spelling(word, flag->long_name, flag->has_value, value))
            return flag;
    return NULL;
}

/* Takes "compute_90" and then the code made of it, in any of nvcc's punctuation. */
static void add_gencodes(struct reading *r, struct arch virtual_arch, const char *text)
{
    char *rest = arena_strdup(r->arena, text);
    struct arch arch;

    for (const char *word; (word = strsep(&rest, "=,[]\"\\"));) {
        if (!arch_parse(text_starts_with(word, "lto_") ? word + strlen("lto_") : word, &arch))
            continue;
        if (virtual_arch.sm)
            LIST_PUSH(r->arena, r->flags->gencodes, (struct gencode){virtual_arch, arch});
        else
            virtual_arch = arch;
    }
}

/* A path stays as the project spells it where it can, since __FILE__ shows that. */
static const char *usable_path(const struct reading *r, const char *path)
{
    return !r->flags->directory || text_equal(r->flags->directory, r->directory)
               ? path
               : path_join(r->arena, r->directory, path);
}

static void pass_on(struct reading *r, const char *name, const char *value)
{
    LIST_PUSH(r->arena, r->flags->words, name);
    LIST_PUSH(r->arena, r->flags->words, value);
}

static bool read_words(struct reading *r, const text_list *words, unsigned depth);

static bool read_response_file(struct reading *r, const char *path, unsigned depth)
{
    struct span text;

    if (depth == DEEPEST_RESPONSE_FILE)
        return invalid(r->err, "%s: response files are nested more than %u deep", path, DEEPEST_RESPONSE_FILE);
    if (!file_read(r->arena, path_join(r->arena, r->directory, path), LIMIT_CONFIG_BYTES, &text, NULL, r->err))
        return false;

    const text_list words = split_response_file(r->arena, (const char *)text_without_byte_order_mark(text).data);
    return read_words(r, &words, depth + 1);
}

static bool take_flag(struct reading *r, const struct known_flag *flag, const char *value, unsigned depth)
{
    char *list = arena_strdup(r->arena, value);

    switch (flag->meaning) {
    case DROPPED:
        break;
    case PASSED:
        pass_on(r, flag->name, value);
        break;
    case PATH:
        for (const char *path; (path = strsep(&list, ","));)
            pass_on(r, flag->name, usable_path(r, path));
        break;
    case HOST_COMPILER:
        r->flags->host_compiler = strchr(value, '/') ? usable_path(r, value) : value;
        pass_on(r, flag->name, r->flags->host_compiler);
        break;
    case RESPONSE_FILES:
        for (const char *path; (path = strsep(&list, ","));)
            if (!read_response_file(r, path, depth))
                return false;
        break;
    case ARCHITECTURE:
        r->arch_is_virtual = text_starts_with(value, "compute_");
        if (!arch_parse(value, &r->arch))
            r->arch = (struct arch){0};
        break;
    case CODE:
        r->code = value;
        break;
    case GENCODE:
        add_gencodes(r, (struct arch){0}, value);
        break;
    case SEPARATE:
        r->flags->separate = !text_equal(value, "false");
        break;
    case DEBUG:
        r->flags->debug = true;
        break;
    }
    return true;
}

static bool is_compiler_or_input(const char *word)
{
    static const char *const endings[] = {".cu", ".c", ".cc", ".cpp", ".cxx", ".o", ".a", ".so"};
    bool found = text_equal(path_base_name(word), "nvcc");

    for (size_t i = 0; i < COUNT_OF(endings); i++)
        found |= text_ends_with_any_case(word, endings[i]);
    return found && word[0] != '-';
}

static bool read_words(struct reading *r, const text_list *words, unsigned depth)
{
    for (size_t i = 0; i < words->count; i++) {
        const char *word = words->items[i], *value = NULL;
        const struct known_flag *flag = find_flag(word, &value);

        if (flag && flag->has_value && !value && i + 1 < words->count &&
            (flag->meaning != DROPPED || words->items[i + 1][0] != '-'))
            value = words->items[++i];
        if (flag) {
            if (!take_flag(r, flag, value ? value : "", depth))
                return false;
        } else if (word[0] == '@') {
            if (!read_response_file(r, word + 1, depth))
                return false;
        } else if (!is_compiler_or_input(word)) {
            LIST_PUSH(r->arena, r->flags->words, word);
        }
    }
    return true;
}

bool compiler_flags_add(struct arena *arena, struct compiler_flags *flags, const text_list *words,
                        const char *directory, struct error *err)
{
    struct reading r = {arena, flags, directory, .err = err};

    if (!read_words(&r, words, 0))
        return false;
    if (r.arch.sm && r.arch_is_virtual && !r.code)
        flags->virtual_arch = r.arch;
    else if (r.arch.sm)
        add_gencodes(&r, r.arch, r.code ? r.code : arch_name(r.arch).text);
    return true;
}

text_list compiler_flags_include_directories(struct arena *arena, const struct compiler_flags *flags)
{
    text_list directories = {0};

    for (size_t i = 1; i < flags->words.count; i++) {
        if (!text_equal(flags->words.items[i - 1], "-I") && !text_equal(flags->words.items[i - 1], "-isystem"))
            continue;

        const char *directory =
            path_resolve(arena, path_join(arena, flags->directory ? flags->directory : ".", flags->words.items[i]));
        if (directory)
            LIST_PUSH(arena, directories, directory);
    }
    return directories;
}

struct arch compiler_flags_virtual_arch(const struct compiler_flags *flags, struct arch real)
{
    for (size_t i = flags->gencodes.count; i-- > 0;) {
        const struct gencode *gencode = &flags->gencodes.items[i];
        const bool family = gencode->virtual_arch.suffix == 'f' && gencode->real.suffix != 'a';

        if (arch_rank(gencode->real) == arch_rank(real) && family == (real.suffix == 'f'))
            return gencode->virtual_arch;
    }
    return (struct arch){0};
}

const char *compiler_flags_arch_list(struct arena *arena, const struct compiler_flags *flags, unsigned virtual_sm)
{
    bool listed[HIGHEST_SM + 1] = {0};
    struct buffer list = {0};

    for (size_t i = 0; i < flags->gencodes.count; i++)
        listed[flags->gencodes.items[i].virtual_arch.sm] = true;
    for (unsigned sm = 0; sm <= HIGHEST_SM; sm++)
        if (listed[sm])
            buffer_printf(arena, &list, "%s%u0", list.size ? "," : "", sm);
    return virtual_sm <= HIGHEST_SM && listed[virtual_sm] ? buffer_text(arena, &list) : NULL;
}
