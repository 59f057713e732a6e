/*
 * A cubin as an object graph.
 *
 * Sections, symbols and functions refer to each other by id: a position in their array, with 0 for none. Ids never
 * change, so a copy of the arrays is a copy of the graph. Section indices are given out only when writing. A symbol's
 * id is its index: dead symbols are blanked, so the records of untouched functions need no rewriting.
 */
#pragma once

#include "base/buffer.h"
#include "base/table.h"
#include "cubin/arch.h"
#include "cubin/format.h"

/* From sm_100 on, most sections and every symbol have a twin that describes the Mercury form of the code. */
enum side { SASS, MERCURY, SIDES };
#define FOR_EACH_SIDE(side) for (enum side side = SASS; side < SIDES; side++)

enum role {
    /* What a function can own. */
    ROLE_CODE,       /* .text.F, or its capsule */
    ROLE_INFO,       /* also module-wide */
    ROLE_PARAMETERS, /* bank 0 */
    ROLE_LITERALS,   /* bank 2 */
    ROLE_SHARED,     /* also module-wide, before linking */
    OWNED_ROLES,

    ROLE_CONSTANTS = OWNED_ROLES, /* bank 3 */
    ROLE_ADDRESSES,               /* bank 4 */
    ROLE_GLOBAL_INIT,
    ROLE_GLOBAL,
    ROLE_RESERVED_SHARED,
    ROLE_SYMBOLS,
    ROLE_SYMBOL_SECTIONS, /* under extended numbering */
    ROLE_COMPAT,
    ROLE_CALLGRAPH,
    ROLE_PROTOTYPES,
    ROLE_FRAMES,
    MODULE_ROLES,

    ROLE_RELOCATIONS = MODULE_ROLES,
    ROLE_OTHER,
};

enum relocation_form { FORM_REL, FORM_RELA, RELOCATION_FORMS };

struct section {
    const char *name;
    struct buffer bytes; /* a memory-only section has a size and no data */
    uint64_t flags;
    uint64_t address;
    uint32_t name_offset;
    uint32_t type;
    uint32_t link; /* section id */
    uint32_t info; /* section id where section_info_is_section(), else as in the file */
    uint32_t alignment;
    uint32_t entry_size;
    uint32_t slack;                         /* unused file bytes before it */
    uint32_t position;                      /* its turn in a file that keeps neither index order nor alignment; or 0 */
    uint32_t alias_of;                      /* section whose file bytes it shares */
    uint32_t owner;                         /* function id */
    uint32_t symbol;                        /* its section symbol */
    uint32_t relocations[RELOCATION_FORMS]; /* sections that apply to it */
    uint8_t role;
    uint8_t side;
    bool unplaced; /* memory-only, with file offset 0 */
    bool removed;
};

/* Stands in a symbol's section id for SHN_ABS and its like, which could be real ids in a very large cubin. */
#define SPECIAL_SECTION(index) (0xffff0000u | (index))

struct symbol_entry {
    uint64_t value;
    uint64_t size;
    uint32_t name_offset;
    uint32_t section; /* id, 0 if undefined, or SPECIAL_SECTION() */
    uint8_t info;
    uint8_t other;
};

struct symbol {
    const char *name;
    struct symbol_entry entry[SIDES];
    uint32_t owner;      /* function in whose sections it lies */
    uint32_t next_owned; /* that function's next symbol */
};

struct function {
    const char *name;
    uint32_t symbol;
    uint32_t first_owned; /* its other symbols: sections, private copies of callees, shared variables */
    uint32_t own[SIDES][OWNED_ROLES];
    uint32_t foreign_section; /* one that it owns, or that points into it, and that we do not understand */
    uint32_t registers;
    uint32_t frame;
    uint32_t stack; /* with its callees' */
    bool kernel;
    bool removed;
};

/* How the file is arranged around its sections. */
struct file_style {
    enum { SEGMENTS_NONE, SEGMENTS_WITHOUT_TABLE, SEGMENTS_TABLE_LAST, SEGMENTS_SPLIT } segments;
    bool section_table_first;
    bool tables_unaligned; /* as CUDA 13.5 writes them */
    uint32_t table_slack;  /* unused bytes before the section table */
    uint32_t end_slack;
};

struct cubin {
    struct arena *arena;
    Elf64_Ehdr header; /* offsets and counts are recomputed when writing */
    struct file_style style;
    struct arch arch;
    bool layout_understood; /* writing it untouched puts everything where the file had it */
    bool assembled;         /* by no tool of the toolkit: its code names no symbol, or its sections have positions */

    LIST(struct section) sections;
    LIST(struct symbol) symbols;
    LIST(struct function) functions;
    uint32_t ordered_sections; /* sections from this id on were added, and are placed by their kind */
    uint32_t mercury_symbols;  /* that table may stop short */
    uint32_t section_names;    /* section id */
    uint32_t flagged_note;     /* section id that e_flags names */
    uint32_t module[SIDES][MODULE_ROLES];

    /* Filled by cubin_index_names(), for the symbols of that moment. */
    struct table names, keys;
};

/* The graph borrows `image`. Every index and record in it is checked, so other code may trust them. */
struct cubin *cubin_read(struct arena *arena, struct span image, struct error *err);

/* Derives roles, functions and the architecture from sections and symbols, and checks their records. */
bool cubin_connect(struct cubin *cubin, struct error *err);

/* Whether it is a function pointer in a variable's initialiser, to a kernel's private copy of the function. */
struct relocation;
bool relocation_points_to_copy(const struct cubin *cubin, const struct section *section,
                               const struct relocation *relocation);

bool is_cubin(struct span image);

/* The copy borrows the original's bytes. Adding up to `spare` sections, symbols and functions each moves nothing. */
struct cubin *cubin_clone(struct arena *arena, const struct cubin *original, size_t spare);

uint32_t cubin_add_section(struct cubin *cubin, const char *name, struct section section);
void cubin_remove_section(struct cubin *cubin, uint32_t id); /* with its relocations and its symbol */
uint32_t cubin_find_section(const struct cubin *cubin, const char *name);

/* Returns the offset of `text` in the symbols' string table. */
uint32_t cubin_add_string(struct cubin *cubin, const char *text);
const char *cubin_string(const struct cubin *cubin, uint32_t offset);

uint32_t cubin_add_symbol(struct cubin *cubin);
void cubin_set_symbol(struct cubin *cubin, uint32_t id, const char *name, const struct symbol_entry entry[SIDES]);
void cubin_blank_symbol(struct cubin *cubin, uint32_t id);

/* After symbols have changed: keeps the tables' sh_info to the convention that `original` follows. */
void cubin_close_symbol_tables(struct cubin *cubin, const struct cubin *original);

/* One past the last local symbol. */
uint32_t cubin_end_of_locals(const struct cubin *cubin, enum side side);

/* Leaves plain SASS, which runs on the exact architecture only. */
void cubin_drop_mercury(struct cubin *cubin);

static inline struct section *section_at(const struct cubin *cubin, uint32_t id)
{
    return &cubin->sections.items[id];
}

static inline struct symbol *symbol_at(const struct cubin *cubin, uint32_t id)
{
    return &cubin->symbols.items[id];
}

static inline struct function *function_at(const struct cubin *cubin, uint32_t id)
{
    return &cubin->functions.items[id];
}

/* Empty for id 0. Not for memory-only sections. */
static inline struct span section_bytes(const struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);

    return buffer_span((section->alias_of ? section_at(cubin, section->alias_of) : section)->bytes);
}

static inline uint64_t section_size(const struct cubin *cubin, uint32_t id)
{
    return section_bytes(cubin, id).size;
}

/* The id of the string table that holds the symbols' names. */
static inline uint32_t cubin_symbol_names(const struct cubin *cubin)
{
    return section_at(cubin, cubin->module[SASS][ROLE_SYMBOLS])->link;
}

static inline bool section_is_memory_only(const struct section *section)
{
    return section->type == SHT_NOBITS || section->type == SHT_CUDA_GLOBAL || section->type == SHT_CUDA_SHARED ||
           section->type == SHT_CUDA_LOCAL ||
           (section->type == SHT_CUDA_RESERVED_SHARED && !(section->flags & SHF_MERCURY));
}

static inline bool section_holds_relocations(const struct section *section)
{
    return section->type == SHT_REL || section->type == SHT_RELA || section->type == SHT_MERCURY_RELA;
}

static inline bool section_holds_code(const struct section *section)
{
    return (section->flags & SHF_EXECINSTR) || section->type == SHT_CUDA_CAPSULE;
}

/* Toolkits before CUDA 12 link a function's sections to its code without setting SHF_INFO_LINK. */
static inline bool section_info_is_section(const struct section *section)
{
    if (section_holds_code(section))
        return false;
    return (section->flags & (SHF_INFO_LINK | SHF_ALLOC)) || section_holds_relocations(section) ||
           section->type == SHT_CUDA_INFO || section->type == SHT_NOBITS;
}

static inline bool cubin_is_relocatable(const struct cubin *cubin)
{
    return cubin->header.e_type == ET_REL;
}

static inline unsigned cubin_abi(const struct cubin *cubin)
{
    return cubin->header.e_ident[EI_ABIVERSION];
}

static inline bool cubin_has_mercury(const struct cubin *cubin)
{
    return cubin->module[MERCURY][ROLE_SYMBOLS] != 0;
}

static inline unsigned symbol_type(const struct symbol *symbol)
{
    return ELF64_ST_TYPE(symbol->entry[SASS].info);
}

static inline bool symbol_is_local(const struct symbol *symbol)
{
    return ELF64_ST_BIND(symbol->entry[SASS].info) == STB_LOCAL;
}

static inline bool symbol_is_undefined(const struct symbol *symbol)
{
    return symbol->entry[SASS].section == 0 && symbol->name[0];
}

/* The null section for a symbol that lies in none. */
static inline const struct section *symbol_section(const struct cubin *cubin, const struct symbol *symbol)
{
    const uint32_t id = symbol->entry[SASS].section;

    return section_at(cubin, id < cubin->sections.count ? id : 0);
}

/* The function that this symbol names, or 0. */
static inline uint32_t symbol_function(const struct cubin *cubin, uint32_t id)
{
    const uint32_t owner = symbol_at(cubin, id)->owner;

    return function_at(cubin, owner)->symbol == id ? owner : 0;
}
