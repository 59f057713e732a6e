#include "host_code.h"

#include "base/hash.h"
#include "base/table.h"
#include "base/text.h"
#include "cubin/names.h"

#include <gelf.h>
#include <stdlib.h>

#define INITIALISER "_GLOBAL__sub_I"
#define STUB "__device_stub_"
#define ANONYMOUS_NAMESPACE "_GLOBAL__N_"

struct reference {
    uint64_t offset, hash; /* the hash is of its kind and its target */
    struct part *target;   /* NULL outside the compared sections */
};

/* A section that holds one function or variable, or else unnamed tables. */
struct part {
    const char *name, *key; /* NULL unless it is compared */
    struct span bytes;      /* no data if they are zeros */
    bool is_code, strong, weak, runs_at_start;
    bool calls_exit;
    LIST(struct reference) references;
    bool is_read;       /* it holds a lambda's entry point, and the host reaches code that loads it */
    bool behind_lambda; /* a lambda's entry point reaches it */
    bool reached;
};

struct object {
    struct arena *arena;
    Elf *elf;
    size_t section_names, count;
    struct part *parts; /* by section index */
    struct table by_key;
};

static const char *section_name(const struct object *o, const GElf_Shdr *header)
{
    const char *name = elf_strptr(o->elf, o->section_names, header->sh_name);

    return name ? name : "";
}

/* nvcc's own code, which lists the file's kernels and variables and so changes when the edit adds one. */
static bool is_registration(const char *name)
{
    static const char *const marks[] = {"__cudaRegister",       "__cudaUnregister",       "__nv_cudaEntityRegister",
                                        "__nv_dummy_param_ref", "__nv_save_fatbinhandle", "__nv_init_managed",
                                        "__fatDeviceText",      "__cudaFatCubinHandle",   "__module_id"};

    for (size_t i = 0; i < COUNT_OF(marks); i++)
        if (strstr(name, marks[i]))
            return true;
    return false;
}

static bool is_compared(const GElf_Shdr *header, const char *name)
{
    static const char *const kinds[] = {".text", ".rodata",  ".data",  ".bss", ".tdata",
                                        ".tbss", ".lrodata", ".ldata", ".lbss"};

    /* A type's name is all that such a section holds, and references to it go by its key. */
    if (text_starts_with(name, ".rodata._ZTS"))
        return false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (text_starts_with(name, kinds[i]))
            return !(header->sh_flags & SHF_MERGE) && !is_registration(name);
    return false;
}

/* A launch stub's identifier holds its kernel's whole mangled name, with the parts that vary. */
static const char *key_of_stub(struct arena *arena, const char *name, const char *stub)
{
    const char *digits = stub;

    while (digits > name && is_digit(digits[-1]))
        digits--;

    const size_t length = strnlen(stub, digits < stub ? strtoul(digits, NULL, 10) : 0);
    if (length <= strlen(STUB))
        return name_key(arena, name);
    return arena_printf(arena, "%.*s" STUB "%s%s", (int)(digits - name), name,
                        name_key(arena, arena_text(arena, span_of(stub + strlen(STUB), length - strlen(STUB)))),
                        name_key(arena, arena_printf(arena, "_Z%s", stub + length)));
}

/* The file's first symbol, which may be one that the edit adds, goes into the names of its initialiser and namespace.
 */
static const char *key_of(struct arena *arena, const char *name)
{
    const char *stub = strstr(name, STUB "_");

    return strstr(name, INITIALISER) ? INITIALISER : stub ? key_of_stub(arena, name, stub) : name_key(arena, name);
}

/* __PRETTY_FUNCTION__ spells an anonymous namespace's name. */
static uint64_t hash_string(struct span text)
{
    uint64_t hash = 0;

    for (const uint8_t *name, *end;
         (name = memmem(text.data, text.size, ANONYMOUS_NAMESPACE, strlen(ANONYMOUS_NAMESPACE))) &&
         (end = memchr(name, ':', text.size - (size_t)(name - text.data)));
         text = span_of(end, text.size - (size_t)(end - text.data)))
        hash = hash_more(hash, span_of(text.data, (size_t)(name - text.data)));
    return hash_more(hash, text);
}

static void add_part(struct object *o, Elf_Scn *section, const GElf_Shdr *header)
{
    const char *name = section_name(o, header);
    const Elf_Data *data = is_compared(header, name) ? elf_getdata(section, NULL) : NULL;
    struct part *part = &o->parts[elf_ndxscn(section)];

    if (!data)
        return;
    *part = (struct part){name, key_of(o->arena, name), span_of(data->d_buf, data->d_size),
                          .is_code = header->sh_flags & SHF_EXECINSTR};
    *table_slot(o->arena, &o->by_key, span_of_text(part->key)) = part;
}

/* A template's instances can outnumber what a symbol's own field holds. */
struct symbols {
    Elf_Data *entries, *section_indices;
    size_t names;
};

static bool read_symbol(const struct object *o, const struct symbols *symbols, size_t index, GElf_Sym *symbol,
                        size_t *section)
{
    Elf32_Word extended = 0;

    if (!gelf_getsymshndx(symbols->entries, symbols->section_indices, (int)index, symbol, &extended))
        return false;
    *section = symbol->st_shndx == SHN_XINDEX ? extended : symbol->st_shndx < SHN_LORESERVE ? symbol->st_shndx : 0;
    return *section < o->count;
}

/* Literals share a section, where one more moves the rest. So they go by their contents, and all else by its name. */
static uint64_t hash_target(const struct object *o, const char *name, const GElf_Sym *symbol, size_t index,
                            int64_t addend)
{
    Elf_Scn *section = elf_getscn(o->elf, index);
    const bool is_section = GELF_ST_TYPE(symbol->st_info) == STT_SECTION;
    GElf_Shdr header = {0};

    gelf_getshdr(section, &header);

    const Elf_Data *data = (header.sh_flags & SHF_MERGE) ? elf_getdata(section, NULL) : NULL;
    const uint64_t at = symbol->st_value + (is_section ? (uint64_t)addend : 0);
    if (data && at < data->d_size) {
        const char *literal = (const char *)data->d_buf + at;

        if (!(header.sh_flags & SHF_STRINGS))
            return hash_bytes(span_of(literal, min64(header.sh_entsize, data->d_size - at)));
        /* A string of wide characters is taken with those after it. */
        return hash_string(
            span_of(literal, header.sh_entsize == 1 ? strnlen(literal, data->d_size - at) : data->d_size - at));
    }
    if (is_section || text_starts_with(name, ".L"))
        return hash_more(symbol->st_value + (uint64_t)addend, span_of_text(key_of(o->arena, section_name(o, &header))));
    return hash_more((uint64_t)addend, span_of_text(key_of(o->arena, name)));
}

static void add_references(struct object *o, Elf_Scn *section, const GElf_Shdr *header, const struct symbols *symbols)
{
    struct part *part = &o->parts[header->sh_info];
    GElf_Rela relocation;
    GElf_Shdr subject;
    GElf_Sym symbol;
    size_t home;

    gelf_getshdr(elf_getscn(o->elf, header->sh_info), &subject);
    for (int i = 0; gelf_getrela(elf_getdata(section, NULL), i, &relocation); i++) {
        const char *name = read_symbol(o, symbols, GELF_R_SYM(relocation.r_info), &symbol, &home)
                               ? elf_strptr(o->elf, symbols->names, symbol.st_name)
                               : NULL;

        if (name && (subject.sh_type == SHT_INIT_ARRAY || subject.sh_type == SHT_FINI_ARRAY))
            o->parts[home].runs_at_start = true;
        part->calls_exit |= name && text_equal(name, "exit");
        if (name && part->name)
            LIST_PUSH(o->arena, part->references,
                      (struct reference){relocation.r_offset,
                                         GELF_R_TYPE(relocation.r_info) +
                                             hash_target(o, name, &symbol, home, relocation.r_addend),
                                         o->parts[home].name ? &o->parts[home] : NULL});
    }
}

static void end_elf(void *elf)
{
    elf_end(*(Elf **)elf);
}

static bool read_object(struct object *o, struct span bytes)
{
    Elf **elf = arena_defer(o->arena, end_elf, sizeof(Elf *));
    struct symbols symbols = {0};
    GElf_Shdr header;
    GElf_Sym symbol;

    elf_version(EV_CURRENT);
    o->elf = *elf = elf_memory(arena_copy(o->arena, bytes), bytes.size);
    if (!o->elf || elf_getshdrstrndx(o->elf, &o->section_names) != 0 || elf_getshdrnum(o->elf, &o->count) != 0)
        return false;
    o->parts = ARENA_NEW(o->arena, struct part, o->count);
    for (Elf_Scn *section = NULL; (section = elf_nextscn(o->elf, section)) && gelf_getshdr(section, &header);) {
        add_part(o, section, &header);
        if (header.sh_type == SHT_SYMTAB_SHNDX)
            symbols.section_indices = elf_getdata(section, NULL);
        if (header.sh_type == SHT_SYMTAB) {
            symbols.entries = elf_getdata(section, NULL);
            symbols.names = header.sh_link;
        }
    }
    for (size_t i = 0, home; read_symbol(o, &symbols, i, &symbol, &home); i++) {
        o->parts[home].strong |= GELF_ST_BIND(symbol.st_info) == STB_GLOBAL;
        o->parts[home].weak |=
            GELF_ST_BIND(symbol.st_info) == STB_WEAK || GELF_ST_BIND(symbol.st_info) == STB_GNU_UNIQUE;
    }
    for (Elf_Scn *section = NULL; (section = elf_nextscn(o->elf, section)) && gelf_getshdr(section, &header);)
        if (header.sh_type == SHT_RELA && header.sh_info < o->count)
            add_references(o, section, &header, &symbols);
    return true;
}

/*
 * nvcc wraps a `__host__ __device__` lambda. The wrapper's constructor stores the lambda's entry point in a variable,
 * and the host can call the lambda only through that.
 */
static bool is_entry_point(const struct part *part)
{
    return part && part->name &&
           ((strstr(part->name, "__nv_hdl_wrapper_t") && strstr(part->name, "7do_callE")) ||
            (strstr(part->name, "Ul") && strstr(part->name, "_cvPF")));
}

static bool holds_entry_point(const struct part *part)
{
    return part && (strstr(part->name, "9fp_callerE") || strstr(part->name, "18fp_noobject_callerE"));
}

static bool sets_entry_point(const struct part *part)
{
    for (size_t i = 0; i < part->references.count; i++)
        if (is_entry_point(part->references.items[i].target))
            return text_starts_with(part->name, ".text._ZN18__nv_hdl_wrapper_t");
    return false;
}

static bool wraps_called_lambda(const struct part *part)
{
    for (size_t i = 0; i < part->references.count; i++)
        if (holds_entry_point(part->references.items[i].target) && part->references.items[i].target->is_read)
            return sets_entry_point(part);
    return false;
}

typedef LIST(struct part *) part_list;

static void mark_behind_lambdas(struct object *o)
{
    part_list pending = {0};

    for (struct part *part = o->parts; part < o->parts + o->count; part++)
        if (is_entry_point(part))
            LIST_PUSH(o->arena, pending, part);
    while (pending.count) {
        struct part *part = pending.items[--pending.count];

        for (size_t i = 0; !part->behind_lambda && i < part->references.count; i++)
            if (part->references.items[i].target)
                LIST_PUSH(o->arena, pending, part->references.items[i].target);
        part->behind_lambda = true;
    }
}

/* These parts and all that they refer to, apart from entry points that are only stored. */
static void mark_reached(struct arena *arena, part_list *pending)
{
    while (pending->count) {
        struct part *part = pending->items[--pending->count];
        const bool sets = !part->reached && sets_entry_point(part);

        for (size_t i = 0; !part->reached && i < part->references.count; i++) {
            struct part *target = part->references.items[i].target;

            if (!sets && holds_entry_point(target))
                target->is_read = true;
            if (target && !(sets && is_entry_point(target)))
                LIST_PUSH(arena, *pending, target);
        }
        part->reached = true;
    }
}

/* One lambda often calls another, as in PyTorch's loops. That counts only if the host calls the first. */
static void find_what_the_host_reaches(struct object *o)
{
    part_list pending = {0};

    mark_behind_lambdas(o);
    for (struct part *part = o->parts; part < o->parts + o->count; part++)
        if (part->name && (part->strong || part->runs_at_start || (part->weak && !part->behind_lambda)))
            LIST_PUSH(o->arena, pending, part);
    while (pending.count) {
        mark_reached(o->arena, &pending);
        for (const struct part *part = o->parts; part < o->parts + o->count; part++) {
            if (!part->reached || !wraps_called_lambda(part))
                continue;
            for (size_t i = 0; i < part->references.count; i++)
                if (is_entry_point(part->references.items[i].target) && !part->references.items[i].target->reached)
                    LIST_PUSH(o->arena, pending, part->references.items[i].target);
        }
    }
}

/* UINT64_MAX if there is none. */
static uint64_t first_difference(const struct part *a, const struct part *b)
{
    const size_t common = min64(a->bytes.size, b->bytes.size);
    uint64_t at = a->bytes.data && b->bytes.data ? 0 : common;

    while (at < common && a->bytes.data[at] == b->bytes.data[at])
        at++;
    if (at == a->bytes.size && at == b->bytes.size)
        at = UINT64_MAX;
    for (size_t i = 0; i < max64(a->references.count, b->references.count); i++) {
        const struct reference *x = i < a->references.count ? &a->references.items[i] : NULL,
                               *y = i < b->references.count ? &b->references.items[i] : NULL;

        if (!x || !y || x->offset != y->offset || x->hash != y->hash)
            return min64(at, min64(x ? x->offset : UINT64_MAX, y ? y->offset : UINT64_MAX));
    }
    return at;
}

static void add_difference(struct arena *arena, struct host_difference *difference, const struct part *before,
                           const struct part *after)
{
    const struct part *part = before ? before : after;
    const uint64_t offset = before && after ? first_difference(before, after) : 0;
    const char *symbol = strstr(part->name, "._Z"), *last = strrchr(part->name, '.');

    if (offset == UINT64_MAX)
        return;
    /* One that both have shows most. */
    if (!difference->names.count || (before && after && !(difference->sections[0] && difference->sections[1])))
        *difference = (struct host_difference){
            difference->names, {before ? before->name : NULL, after ? after->name : NULL}, offset, part->is_code};
    LIST_PUSH(arena, difference->names,
              strstr(part->name, INITIALISER) || strstr(part->name, "__static_initialization")
                  ? "the initialisers of its variables"
              : last == part->name ? "a table of constants"
              : symbol             ? arena_text(arena, span_of(symbol + 1, strcspn(symbol + 1, ".")))
                                   : last + 1);
}

/*
 * A device function has a body on the host that only exits, and a device variable has a shadow there. If other code
 * used what is gone, that code differs too. A variable whose initialiser became zero, or stopped being so, only moves.
 */
static bool may_be_removed(const struct part *part, const struct object *after)
{
    if (part->is_code)
        return part->calls_exit && part->references.count == 1;
    for (const struct part *other = after->parts; other < after->parts + after->count; other++)
        if (other->name && !other->is_code && text_equal(strrchr(other->key, '.'), strrchr(part->key, '.')))
            return false;
    return true;
}

bool host_code_compare(struct arena *arena, struct span original, struct span edited,
                       struct host_difference *difference, struct error *err)
{
    struct object before = {.arena = arena}, after = {.arena = arena};

    if (!read_object(&before, original) || !read_object(&after, edited))
        return invalid(err, "the host compiler's output is not an ELF object");
    find_what_the_host_reaches(&before);
    *difference = (struct host_difference){0};
    for (const struct part *part = before.parts; part < before.parts + before.count; part++)
        if (part->reached && (table_get(&after.by_key, span_of_text(part->key)) || !may_be_removed(part, &after)))
            add_difference(arena, difference, part, table_get(&after.by_key, span_of_text(part->key)));
    for (const struct part *part = after.parts; part < after.parts + after.count; part++)
        if (part->name && part->runs_at_start && !table_get(&before.by_key, span_of_text(part->key)))
            add_difference(arena, difference, NULL, part);
    return true;
}
