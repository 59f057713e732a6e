/* Works out what each section is, and which function owns it. */
#include "cubin/names.h"
#include "cubin/records.h"

#define IS(name) name, sizeof(name)
#define STARTS(prefix) prefix, (sizeof(prefix) - 1)

static enum role role_by_name(const char *name)
{
    static const struct {
        const char *name;
        size_t compared; /* with the NUL where the whole name must be the same */
        enum role role;
    } roles[] = {
        {STARTS(".nv.constant0."), ROLE_PARAMETERS}, {IS(RESERVED_SECTION_NAME), ROLE_RESERVED_SHARED},
        {STARTS(".nv.shared."), ROLE_SHARED},        {IS(".debug_frame"), ROLE_FRAMES},
        {STARTS(".nv.constant2."), ROLE_LITERALS},   {STARTS(".nv.constant.optimizer."), ROLE_LITERALS},
        {IS(".nv.constant3"), ROLE_CONSTANTS},       {IS(".nv.constant.user"), ROLE_CONSTANTS},
        {IS(".nv.constant4"), ROLE_ADDRESSES},       {IS(".nv.constant.pic"), ROLE_ADDRESSES},
        {IS(".nv.global.init"), ROLE_GLOBAL_INIT},   {IS(".nv.global"), ROLE_GLOBAL},
        {IS(".nv_debug.shared"), ROLE_SHARED},
    };

    name = name_without_twin_prefix(name);
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (strncmp(name, roles[i].name, roles[i].compared) == 0)
            return roles[i].role;
    return ROLE_OTHER;
}

static enum role role_of(const struct section *section)
{
    switch (section->type) {
    case SHT_SYMTAB:
    case SHT_MERCURY_SYMTAB:
        return ROLE_SYMBOLS;
    case SHT_SYMTAB_SHNDX:
        return ROLE_SYMBOL_SECTIONS;
    case SHT_REL:
    case SHT_RELA:
    case SHT_MERCURY_RELA:
        return ROLE_RELOCATIONS;
    case SHT_CUDA_INFO:
    case SHT_MERCURY_INFO:
        return ROLE_INFO;
    case SHT_CUDA_COMPAT:
        return ROLE_COMPAT;
    case SHT_CUDA_CALLGRAPH:
    case SHT_MERCURY_CALLGRAPH:
        return ROLE_CALLGRAPH;
    case SHT_CUDA_PROTOTYPE:
        return ROLE_PROTOTYPES;
    case SHT_STRTAB:
    case SHT_NOTE:
        return ROLE_OTHER;
    default:
        break;
    }

    /* Later passes read or resize a section by its role, so one with the wrong kind of storage gets none. */
    const enum role role = section_holds_code(section) ? ROLE_CODE : role_by_name(section->name);
    const bool memory_only =
        role == ROLE_SHARED || role == ROLE_GLOBAL || (role == ROLE_RESERVED_SHARED && !(section->flags & SHF_MERCURY));
    return memory_only == section_is_memory_only(section) ? role : ROLE_OTHER;
}

static enum side side_of(const struct cubin *cubin, const struct section *section)
{
    const uint32_t type = section->type == SHT_SYMTAB_SHNDX ? section_at(cubin, section->link)->type : section->type;

    if (type == SHT_SYMTAB || type == SHT_MERCURY_SYMTAB)
        return type == SHT_SYMTAB ? SASS : MERCURY;
    return (section->flags & SHF_MERCURY) || type == SHT_CUDA_CAPSULE ? MERCURY : SASS;
}

/* By section id: the one function symbol that starts there, or UINT32_MAX if several do. */
static const uint32_t *find_starting_symbols(const struct cubin *cubin)
{
    uint32_t *starting = ARENA_NEW(cubin->arena, uint32_t, cubin->sections.count);

    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);
        const uint32_t section = symbol->entry[SASS].section;

        if (symbol_type(symbol) == STT_FUNC && symbol->entry[SASS].value == 0 && section < cubin->sections.count)
            starting[section] = starting[section] ? UINT32_MAX : id;
    }
    return starting;
}

/* The cubins that cuBLAS assembles leave sh_info's symbol 0. `starting` is made on first need. */
static uint32_t symbol_of_code(struct cubin *cubin, uint32_t id, const uint32_t **starting)
{
    const uint32_t named = section_at(cubin, id)->info & CODE_INFO_SYMBOL_MASK;

    if (named)
        return named;
    if (!*starting)
        *starting = find_starting_symbols(cubin);
    cubin->assembled = true;
    return (*starting)[id];
}

static bool claim_code(struct cubin *cubin, uint32_t id, uint32_t symbol_id, struct error *err)
{
    struct section *code = section_at(cubin, id);

    if (symbol_id == 0 || symbol_id >= cubin->symbols.count ||
        symbol_at(cubin, symbol_id)->entry[code->side].section != id)
        return invalid(err, "section " NAME_FORMAT " names no symbol of its own", code->name);

    struct symbol *symbol = symbol_at(cubin, symbol_id);
    if (code->side == SASS) {
        symbol->owner = (uint32_t)cubin->functions.count++;
        *function_at(cubin, symbol->owner) = (struct function){
            .name = symbol->name,
            .symbol = symbol_id,
            .registers = code->info >> CODE_INFO_REGISTERS_SHIFT,
            .kernel = symbol->entry[SASS].other & STO_CUDA_ENTRY,
        };
    } else if (!symbol->owner || code->bytes.size < sizeof(uint32_t)) {
        return invalid(err, "capsule " NAME_FORMAT " belongs to no function", code->name);
    }
    code->owner = symbol->owner;
    function_at(cubin, code->owner)->own[code->side][ROLE_CODE] = id;
    return true;
}

static bool find_functions(struct cubin *cubin, struct error *err)
{
    const uint32_t *starting = NULL;
    size_t count = 1;

    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        struct section *section = section_at(cubin, id);

        section->role = (uint8_t)role_of(section);
        section->side = (uint8_t)side_of(cubin, section);
        cubin->assembled |= section->position != 0;
        /* The flag decides what sh_info means, and so which checks that has had. */
        if (section_holds_code(section) && section->role != ROLE_CODE)
            return invalid(err, "section " NAME_FORMAT " is marked as code, but its type is another", section->name);
        count += section->role == ROLE_CODE && section->side == SASS;
    }
    cubin->functions.items = arena_alloc(cubin->arena, count * sizeof(struct function));
    cubin->functions.capacity = count;
    cubin->functions.count = 1;
    *function_at(cubin, 0) = (struct function){.name = ""};
    for (uint32_t id = 1; id < cubin->sections.count; id++)
        if (section_at(cubin, id)->role == ROLE_CODE &&
            !claim_code(cubin, id, symbol_of_code(cubin, id, &starting), err))
            return false;
    return true;
}

/* Enters a section in its function's `own`, or in the module's. One that fits neither gets ROLE_OTHER. */
static bool assign_section(struct cubin *cubin, uint32_t id, struct error *err)
{
    struct section *section = section_at(cubin, id);
    const struct section *parent = section_at(cubin, section_info_is_section(section) ? section->info : 0);

    if (parent->role == ROLE_CODE) {
        struct function *function = function_at(cubin, parent->owner);

        section->owner = parent->owner;
        if (section->role < OWNED_ROLES && !function->own[section->side][section->role] && !section->alias_of) {
            function->own[section->side][section->role] = id;
            return true;
        }
        function->foreign_section = id;
    } else if (section->role < MODULE_ROLES && section->role != ROLE_PARAMETERS && section->role != ROLE_LITERALS &&
               !cubin->module[section->side][section->role]) {
        cubin->module[section->side][section->role] = id;
        return true;
    }
    if (section->role == ROLE_SYMBOLS || section->role == ROLE_SYMBOL_SECTIONS)
        return invalid(err, "section " NAME_FORMAT " is a second or misplaced symbol table", section->name);
    section->role = ROLE_OTHER;
    return true;
}

static bool attach_relocations(struct cubin *cubin, uint32_t id, struct error *err)
{
    struct section *records = section_at(cubin, id), *subject = section_at(cubin, records->info);
    const enum relocation_form form = records->type == SHT_REL ? FORM_REL : FORM_RELA;

    if (!records->info || subject->role == ROLE_RELOCATIONS || subject->relocations[form] || records->alias_of ||
        records->bytes.size % relocation_size(form))
        return invalid(err, "relocation section " NAME_FORMAT " is malformed", records->name);
    subject->relocations[form] = id;
    records->owner = subject->owner;
    return true;
}

static bool assign_sections(struct cubin *cubin, struct error *err)
{
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if (section->role != ROLE_CODE && section->role != ROLE_RELOCATIONS && !assign_section(cubin, id, err))
            return false;
    }
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id), *original = section_at(cubin, section->alias_of);

        if (section->role == ROLE_RELOCATIONS && !attach_relocations(cubin, id, err))
            return false;
        /* Only twins of plain data share their bytes, and the empty unwind tables of a module with no code. */
        const bool plain = section->role == ROLE_OTHER || section->role == ROLE_CONSTANTS ||
                           (section->role == ROLE_FRAMES && cubin->functions.count == 1) ||
                           section->role == ROLE_ADDRESSES || section->role == ROLE_GLOBAL_INIT;
        if (section->alias_of && (!plain || original->owner || original->role != section->role))
            return invalid(err, "section " NAME_FORMAT " overlaps " NAME_FORMAT, section->name, original->name);
    }
    return cubin->module[SASS][ROLE_SYMBOLS] || invalid(err, "it has no symbol table");
}

static void assign_symbols(struct cubin *cubin)
{
    for (uint32_t id = (uint32_t)cubin->symbols.count - 1; id > 0; id--) {
        struct symbol *symbol = symbol_at(cubin, id);

        symbol->owner = symbol_section(cubin, symbol)->owner;
        if (symbol_type(symbol) == STT_SECTION)
            FOR_EACH_SIDE (side)
                if (symbol->entry[side].section && symbol->entry[side].section < cubin->sections.count)
                    section_at(cubin, symbol->entry[side].section)->symbol = id;

        struct function *function = function_at(cubin, symbol->owner);
        if (symbol->owner && function->symbol != id) {
            symbol->next_owned = function->first_owned;
            function->first_owned = id;
        }
    }
}

static struct arch find_arch(const struct cubin *cubin)
{
    const uint32_t flags = cubin->header.e_flags;

    if (cubin_abi(cubin) == ABI_OLD) {
        /* cuBLAS's assembled code uses wgmma without the flag. No other GPU runs sm_90 code, so it loses none. */
        const bool specific = (flags & OLD_FLAG_ARCH_SPECIFIC) || (cubin->assembled && (flags & FLAG_SM_MASK) == 90);

        return (struct arch){flags & FLAG_SM_MASK, specific ? 'a' : '\0'};
    }

    const bool specific = (flags & NEW_FLAG_ARCH_SPECIFIC) ||
                          attribute_number(cubin, cubin->module[SASS][ROLE_COMPAT], COMPAT_ARCH_SPECIFIC);
    return (struct arch){(flags >> NEW_FLAG_SM_SHIFT) & FLAG_SM_MASK, specific ? 'a' : '\0'};
}

bool cubin_connect(struct cubin *cubin, struct error *err)
{
    if (!find_functions(cubin, err) || !assign_sections(cubin, err))
        return false;
    assign_symbols(cubin);
    if (!cubin_check_records(cubin, err))
        return false;
    cubin->arch = find_arch(cubin);
    return true;
}
