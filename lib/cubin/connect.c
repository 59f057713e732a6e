/* Works out what each section is and which function owns it, and checks every index that the records hold. */
#include "cubin/names.h"
#include "cubin/records.h"

static enum role role_by_name(const char *name)
{
#define NAMED(text, whole, role)               \
    {                                          \
        text, sizeof(text) - 1 + (whole), role \
    }
    static const struct {
        const char *name;
        size_t compared;
        enum role role;
    } roles[] = {
        NAMED(".nv.constant0.", false, ROLE_PARAMETERS),  NAMED(RESERVED_SECTION_NAME, true, ROLE_RESERVED_SHARED),
        NAMED(".nv.shared.", false, ROLE_SHARED),         NAMED(".debug_frame", true, ROLE_FRAMES),
        NAMED(".nv.constant2.", false, ROLE_LITERALS),    NAMED(".nv.constant.optimizer.", false, ROLE_LITERALS),
        NAMED(".nv.constant3", true, ROLE_CONSTANTS),     NAMED(".nv.constant.user", true, ROLE_CONSTANTS),
        NAMED(".nv.constant4", true, ROLE_ADDRESSES),     NAMED(".nv.constant.pic", true, ROLE_ADDRESSES),
        NAMED(".nv.global.init", true, ROLE_GLOBAL_INIT), NAMED(".nv.global", true, ROLE_GLOBAL),
        NAMED(".nv_debug.shared", true, ROLE_SHARED),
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

static bool file_section(struct cubin *cubin, uint32_t id, struct error *err)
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

static bool file_sections(struct cubin *cubin, struct error *err)
{
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if (section->role != ROLE_CODE && section->role != ROLE_RELOCATIONS && !file_section(cubin, id, err))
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

static void file_symbols(struct cubin *cubin)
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

static void note_resource(struct cubin *cubin, const struct attribute *attribute)
{
    const uint32_t id = symbol_function(cubin, attribute_word(attribute, 0)), value = attribute_word(attribute, 1);
    struct function *function = function_at(cubin, id);

    if (id && attribute->id == ATTR_REGCOUNT)
        function->registers = value;
    else if (id && attribute->id == ATTR_FRAME_SIZE)
        function->frame = value;
    else if (id && attribute->id == ATTR_MIN_STACK_SIZE)
        function->stack = value;
}

static bool check_attributes(struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);
    struct span rest = section_bytes(cubin, id);
    struct attribute attribute;

    while (attribute_next(&rest, &attribute)) {
        const size_t symbols = section->role == ROLE_INFO ? attribute_symbol_count(&attribute) : 0;

        if (attribute.format < FORMAT_NONE || attribute.format > FORMAT_SIZED)
            return false;
        for (size_t i = 0; i < symbols; i++)
            if (attribute_word(&attribute, i) >= cubin->symbols.count)
                return false;
        if (symbols && id == cubin->module[SASS][ROLE_INFO])
            note_resource(cubin, &attribute);
    }
    return rest.size == 0;
}

bool relocation_points_to_copy(const struct cubin *cubin, const struct section *section,
                               const struct relocation *relocation)
{
    const struct symbol *symbol = symbol_at(cubin, relocation->symbol);

    return (section->role == ROLE_GLOBAL_INIT || section->role == ROLE_CONSTANTS) && section->side == MERCURY &&
           relocation->type == R_MERCURY_PROG_REL64 && symbol->owner && symbol_type(symbol) == STT_FUNC &&
           !symbol_function(cubin, relocation->symbol);
}

static bool check_relocations(struct cubin *cubin, uint32_t id)
{
    const struct section *section = section_at(cubin, id);
    const bool loaded = (section->flags & SHF_ALLOC) || section->role == ROLE_CODE;
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, id) {
        if (relocation.symbol >= cubin->symbols.count)
            return false;

        /* A pointer from outside into the middle of a function would dangle once that is replaced. */
        const uint32_t owner = symbol_at(cubin, relocation.symbol)->owner;
        if (loaded && owner && owner != section->owner && !symbol_function(cubin, relocation.symbol) &&
            !relocation_points_to_copy(cubin, section, &relocation))
            function_at(cubin, owner)->foreign_section = id;
    }
    return true;
}

static bool check_call_graph(const struct cubin *cubin)
{
    const struct span prototypes = section_bytes(cubin, cubin->module[SASS][ROLE_PROTOTYPES]);
    struct call_row row;

    FOR_EACH_CALL_ROW (row, cubin)
        if (row.group < CALLS || row.group >= CALL_GROUPS || row.function >= cubin->symbols.count ||
            (call_row_names_symbol(&row) && row.other >= cubin->symbols.count))
            return false;
    if (prototypes.size % CALL_ROW_BYTES)
        return false;
    for (size_t at = 0; at < prototypes.size; at += CALL_ROW_BYTES)
        if (load32(prototypes.data + at) >= cubin->symbols.count)
            return false;
    return true;
}

static bool check_records(struct cubin *cubin, struct error *err)
{
    for (uint32_t id = 1; id < cubin->sections.count; id++) {
        const struct section *section = section_at(cubin, id);

        if ((section->role == ROLE_INFO || section->role == ROLE_COMPAT) && !check_attributes(cubin, id))
            return invalid(err, "section " NAME_FORMAT " holds a malformed attribute", section->name);
        if ((section->relocations[FORM_REL] || section->relocations[FORM_RELA]) && !check_relocations(cubin, id))
            return invalid(err, "a relocation of " NAME_FORMAT " names a symbol that does not exist", section->name);
    }
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);
        const struct section *home = symbol_section(cubin, symbol);

        if (home->side == MERCURY && symbol_type(symbol) != STT_SECTION && home->role >= ROLE_CONSTANTS &&
            home->role <= ROLE_GLOBAL)
            return invalid(err, "variable " NAME_FORMAT " lies in the Mercury section " NAME_FORMAT, symbol->name,
                           home->name);
    }
    return check_call_graph(cubin) || invalid(err, "its call graph is malformed");
}

static struct arch find_arch(const struct cubin *cubin)
{
    const uint32_t flags = cubin->header.e_flags;

    if (cubin_abi(cubin) == ABI_OLD) {
        /* cuBLAS's assembled code uses wgmma without the flag. No other GPU runs sm_90 code, so it loses none. */
        const bool specific = (flags & OLD_FLAG_ARCH_SPECIFIC) || (cubin->assembled && (flags & 0xff) == 90);

        return (struct arch){flags & 0xff, specific ? 'a' : '\0'};
    }

    const bool specific = (flags & NEW_FLAG_ARCH_SPECIFIC) ||
                          attribute_number(cubin, cubin->module[SASS][ROLE_COMPAT], COMPAT_ARCH_SPECIFIC);
    return (struct arch){(flags >> NEW_FLAG_SM_SHIFT) & 0xff, specific ? 'a' : '\0'};
}

bool cubin_connect(struct cubin *cubin, struct error *err)
{
    if (!find_functions(cubin, err) || !file_sections(cubin, err))
        return false;
    file_symbols(cubin);
    if (!check_records(cubin, err))
        return false;
    cubin->arch = find_arch(cubin);
    return true;
}
