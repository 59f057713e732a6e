#include "code/input.h"

#include "base/command.h"
#include "base/file.h"
#include "base/hash.h"
#include "base/limits.h"
#include "base/output.h"
#include "cubin/names.h"
#include "fatbin/embedded.h"
#include "fatbin/scan.h"

#include <fcntl.h>
#include <libelf.h>
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

static void unmap(void *object)
{
    const struct span *mapped = object;

    if (mapped->size)
        munmap((void *)mapped->data, mapped->size);
}

static void on_truncation(int signal_number)
{
    static const char message[] = "cubinshim: an input file was truncated while it was being read\n";
    const ssize_t written = write(STDERR_FILENO, message, sizeof message - 1);

    (void)signal_number, (void)written;
    _exit(EXIT_BAD_INPUT);
}

/* Mapped, since a library runs to a gigabyte and most of it is never looked at. */
bool input_map_file(struct arena *arena, const char *path, struct span *bytes, struct error *err)
{
    struct span *mapped = arena_defer(arena, unmap, sizeof *mapped);
    const int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    struct stat status;
    bool ok = (fd >= 0 && fstat(fd, &status) == 0) || invalid(err, "%s: %m", path);

    ok = ok && (S_ISREG(status.st_mode) || invalid(err, "%s: not a regular file", path));
    if (ok && status.st_size) {
        const void *data = mmap(NULL, (size_t)status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);

        if ((ok = data != MAP_FAILED || invalid(err, "%s: %m", path)))
            *mapped = span_of(data, (size_t)status.st_size);
    }
    if (fd >= 0)
        close(fd);
    signal(SIGBUS, on_truncation);
    *bytes = *mapped;
    return ok;
}

bool is_host_file(struct span bytes)
{
    static const char archive[] = "!<arch>\n";

    return bytes.size > sizeof archive && !is_cubin(bytes) &&
           (memcmp(bytes.data, ELFMAG, SELFMAG) == 0 || memcmp(bytes.data, archive, strlen(archive)) == 0);
}

/* The bare cubins are sought between the fatbins, and numbered after them. */
static void add_host_file(struct arena *arena, const char *path, struct span bytes, struct input *input)
{
    struct located_image located = {.path = path};
    const uint8_t *gap = bytes.data;
    struct arena *scratch = arena_child(arena);
    struct error unreadable;
    span_list gaps = {0};

    for (struct span rest = bytes; fatbin_find_next(arena, &rest, &located.image); gap = rest.data) {
        LIST_PUSH(arena, gaps, span_of(gap, (size_t)(located.image.bytes.data - gap)));
        located.number++;
        if (located.image.entries.count)
            LIST_PUSH(arena, input->images, located);
    }
    LIST_PUSH(arena, gaps, span_of(gap, (size_t)(bytes.data + bytes.size - gap)));
    for (size_t i = 0; i < gaps.count; i++)
        while (cubin_find_next(arena, &gaps.items[i], &located.image)) {
            located.number++;
            if (cubin_read(scratch, located.image.bytes, &unreadable))
                LIST_PUSH(arena, input->images, located);
            else
                LIST_PUSH(arena, input->unreadable, located);
            arena_release(scratch);
        }
}

static bool add_bytes(struct arena *arena, const char *path, struct span bytes, struct input *input, struct error *err)
{
    struct located_image located = {.path = path};

    if (is_host_file(bytes)) {
        add_host_file(arena, path, bytes, input);
        return true;
    }
    if (!image_open(arena, bytes, &located.image, err))
        return failed_in(err, "%s", path);
    LIST_PUSH(arena, input->images, located);
    return true;
}

bool input_from_bytes(struct arena *arena, const char *path, struct span bytes, struct input *input, struct error *err)
{
    *input = (struct input){.path = path, .bytes = bytes};
    return add_bytes(arena, path, bytes, input, err);
}

static bool add_file(struct arena *arena, const char *path, struct input *input, struct span *bytes, struct error *err)
{
    return input_map_file(arena, path, bytes, err) && add_bytes(arena, path, *bytes, input, err);
}

static bool add_directory(struct arena *arena, const char *path, struct input *input, struct error *err)
{
    text_list names = {0};
    struct span unused;

    if (!file_list_directory(arena, path, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        if ((text_ends_with_any_case(names.items[i], ".cubin") || text_ends_with_any_case(names.items[i], ".fatbin") ||
             text_ends_with_any_case(names.items[i], ".ptx")) &&
            !add_file(arena, path_join(arena, path, names.items[i]), input, &unused, err))
            return false;
    return true;
}

bool input_open(struct arena *arena, const char *path, bool may_be_empty, struct input *input, struct error *err)
{
    struct stat status;
    const bool directory = stat(path, &status) == 0 && S_ISDIR(status.st_mode);

    *input = (struct input){.path = path};
    if (!(directory ? add_directory(arena, path, input, err) : add_file(arena, path, input, &input->bytes, err)))
        return false;
    if (input->images.count || may_be_empty)
        return true;
    if (directory)
        return invalid(err,
                       "%s: no .cubin, .fatbin or .ptx file lies in it; its libraries and subdirectories were not "
                       "searched, so name one of them, or see which hold code with `cubinshim doctor`",
                       path);
    return invalid(err,
                   "%s: no GPU code was found in it as a fatbin or a readable cubin; `cubinshim run --dump DIR` saves "
                   "what a program unpacks, compiles or loads from elsewhere",
                   path);
}

/* Empty if the file has none. libelf may write to what it is given, but not for these calls. */
static struct span host_section(struct span file, const char *wanted)
{
    Elf *elf = elf_version(EV_CURRENT) ? elf_memory((char *)file.data, file.size) : NULL;
    struct span bytes = {0};
    size_t names;

    for (Elf_Scn *section = NULL; elf_getshdrstrndx(elf, &names) == 0 && (section = elf_nextscn(elf, section));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        const char *name = header ? elf_strptr(elf, names, header->sh_name) : NULL;

        if (name && text_equal(name, wanted))
            span_slice(file, header->sh_offset, header->sh_size, &bytes);
    }
    elf_end(elf);
    return bytes;
}

struct span input_unlinked_parts(const struct input *input)
{
    const bool linked = is_host_file(input->bytes) && host_section(input->bytes, ".nv_fatbin").size;

    return linked ? host_section(input->bytes, "__nv_relfatbin") : (struct span){0};
}

bool input_open_running_code(struct arena *arena, const char *path, struct input *input, struct error *err)
{
    if (!input_open(arena, path, false, input, err))
        return false;

    const struct span unlinked = input_unlinked_parts(input);
    size_t kept = 0;
    for (size_t i = 0; i < input->images.count; i++)
        if (!image_lies_in(&input->images.items[i].image, unlinked))
            input->images.items[kept++] = input->images.items[i];
    input->images.count = kept;
    return true;
}

const char *located_name(struct arena *arena, const struct located_image *located)
{
    return located->number ? arena_printf(arena, "%s#%zu", located->path, located->number) : located->path;
}

bool entry_is_for(const struct image *image, const struct entry *entry, struct arch arch)
{
    return !arch.sm || arch.sm == entry->arch.sm || (!arch.suffix && entry == image_entry_for_device(image, arch.sm));
}

/* A bare cubin's suffix shows only once it is read. */
static bool unit_is_for(const struct unit *unit, struct arch arch)
{
    if (arch.suffix)
        return arch.suffix == unit->arch.suffix;
    return !arch.sm || !unit->cubin || arch_cubin_runs_on(unit->arch, arch.sm);
}

static bool has_selected_name(struct arena *scratch, const struct entry *entry, struct filter *filter, bool *selected,
                              struct error *err)
{
    text_list names = {0};

    *selected = filter_selects_all(filter);
    if (*selected)
        return true;
    if (!entry_function_names(scratch, entry, false, &names, err))
        return false;
    for (size_t i = 0; i < names.count; i++)
        *selected |= filter_selects(filter, names.items[i]);
    return true;
}

static bool visit_entry(struct arena *scratch, struct unit unit, const struct walk *walk, struct error *err)
{
    const bool is_ptx = unit.entry->header.kind == ENTRY_PTX;
    const bool by_hash = !is_ptx && walk->filter && walk->filter->has_hashes;
    bool selected;

    if (is_ptx ? !walk->with_ptx : unit.entry->header.kind != ENTRY_CUBIN)
        return true;
    if (!has_selected_name(scratch, unit.entry, walk->filter, &selected, err) ||
        ((selected || by_hash) && (!entry_unpack(scratch, unit.entry, &unit.contents, err) ||
                                   (!is_ptx && !(unit.cubin = cubin_read(scratch, unit.contents, err))))))
        return failed_in(err, "%s", located_name(scratch, unit.located));
    if (unit.cubin && unit.cubin->arch.suffix)
        unit.arch.suffix = unit.cubin->arch.suffix;
    if (!unit_is_for(&unit, walk->arch))
        return true;
    for (uint32_t id = 1; by_hash && id < unit.cubin->functions.count; id++)
        selected |= filter_selects_function(walk->filter, unit.cubin, id);
    return !selected || walk->visit(scratch, &unit, walk->context, err);
}

/* The same for the cubins of one source, whatever their architecture. 0 if it cannot be read, which the walk says. */
static uint64_t hash_of_names(struct arena *scratch, const struct entry *entry)
{
    text_list names = {0};
    struct table seen = {0};
    struct error unreadable;
    uint64_t sum = 0;

    if (!entry_function_names(scratch, entry, false, &names, &unreadable))
        return 0;
    for (size_t i = 0; i < names.count; i++) {
        const struct span key = span_of_text(name_key(scratch, names.items[i]));

        if (!text_starts_with(names.items[i], "__cuda_") && table_add(scratch, &seen, key))
            sum += hash_bytes(key);
    }
    return sum;
}

const bool *input_find_outranked(struct arena *arena, const struct input *input, struct arch device)
{
    const size_t count = input->images.count;
    bool *outranked = ARENA_NEW(arena, bool, count);

    if (input->bytes.data || !device.sm || device.suffix)
        return outranked;

    struct arena *scratch = arena_child(arena);
    uint64_t *sources = ARENA_NEW(arena, uint64_t, count);
    struct table newest = {0}; /* source -> SM */
    for (size_t i = 0; i < count; i++) {
        const struct image *image = &input->images.items[i].image;

        if (image->kind != IMAGE_CUBIN || !entry_is_for(image, image->entries.items, device))
            continue;
        sources[i] = hash_of_names(scratch, image->entries.items);
        arena_release(scratch);

        void **sm = table_slot(arena, &newest, span_of(&sources[i], sizeof sources[i]));
        *sm = (void *)(uintptr_t)max64((uintptr_t)*sm, image->entries.items->arch.sm);
    }
    for (size_t i = 0; i < count; i++)
        outranked[i] = sources[i] && input->images.items[i].image.entries.items->arch.sm <
                                         (uintptr_t)table_get(&newest, span_of(&sources[i], sizeof sources[i]));
    return outranked;
}

bool input_walk(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err)
{
    struct arena *scratch = arena_child(arena);
    const bool *outranked = input_find_outranked(arena, input, walk->arch);

    for (size_t i = 0; i < input->images.count; i++) {
        const struct located_image *located = &input->images.items[i];

        FOR_EACH_ENTRY (entry, &located->image) {
            if (!outranked[i] && entry_is_for(&located->image, entry, walk->arch) &&
                !visit_entry(scratch, (struct unit){located, entry, .arch = entry->arch}, walk, err))
                return false;
            arena_release(scratch);
        }
        show_progress("reading", i + 1, input->images.count);
    }
    return true;
}

bool input_walk_tile_ir(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err)
{
    struct arena *scratch = arena_child(arena);

    for (size_t i = 0; filter_selects_all(walk->filter) && i < input->images.count; i++) {
        const struct located_image *located = &input->images.items[i];

        FOR_EACH_ENTRY (entry, &located->image) {
            struct unit unit = {located, entry, .arch = entry->arch};

            if (entry->header.kind != ENTRY_TILE_IR || (walk->arch.sm && walk->arch.sm < entry->arch.sm))
                continue;
            if (!entry_unpack(scratch, entry, &unit.contents, err))
                return failed_in(err, "%s", located_name(scratch, located));
            if (!walk->visit(scratch, &unit, walk->context, err))
                return false;
            arena_release(scratch);
        }
    }
    return true;
}

struct naming {
    struct arena *arena;
    struct filter filter;
    struct table seen;
    text_list *names;
};

static bool collect_names(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct naming *n = context;

    (void)scratch, (void)err;
    for (uint32_t id = 1; id < unit->cubin->functions.count; id++) {
        if (!filter_selects_function(&n->filter, unit->cubin, id))
            continue;

        const char *name = arena_strdup(n->arena, function_at(unit->cubin, id)->name);
        if (table_add(n->arena, &n->seen, span_of_text(name)))
            LIST_PUSH(n->arena, *n->names, name);
    }
    return true;
}

bool input_names_for_hashes(struct arena *arena, const struct input *input, struct arch arch, const text_list *patterns,
                            text_list *names, struct error *err)
{
    text_list hashes = {0};

    *names = (text_list){0};
    patterns_split(arena, patterns, &hashes, names);

    struct naming n = {arena, filter_new(arena, &hashes), .names = names};
    n.filter.replaces = true;
    return !hashes.count || (input_walk(arena, input, &(struct walk){arch, &n.filter, false, collect_names, &n}, err) &&
                             filter_check_all_matched(&n.filter, input->path, err));
}

static bool pass_over(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    (void)scratch, (void)unit, (void)context, (void)err;
    return true;
}

bool input_check_handles(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err)
{
    return !walk->filter->has_hashes ||
           (input_walk(arena, input, &(struct walk){walk->arch, walk->filter, .visit = pass_over}, err) &&
            filter_check_handles(walk->filter, input->path, err));
}

struct unit unit_keep(struct arena *arena, const struct unit *unit)
{
    struct unit kept = *unit;
    struct error read_before;

    kept.contents.data = arena_copy(arena, unit->contents);
    kept.cubin = cubin_read(arena, kept.contents, &read_before);
    cubin_index_names(kept.cubin);
    return kept;
}

struct cubin *input_read_cubin(struct arena *arena, const char *path, struct span *bytes, struct error *err)
{
    if (!file_read(arena, path, LIMIT_IMAGE_BYTES, bytes, NULL, err))
        return NULL;

    struct cubin *cubin = cubin_read(arena, *bytes, err);
    if (!cubin && (is_host_file(*bytes) || image_classify(*bytes) == IMAGE_FATBIN))
        error_set(err, ERROR_INVALID, "not a single cubin; `cubinshim extract` takes them out of it");
    if (!cubin)
        error_prefix(err, "%s", path);
    return cubin;
}

bool write_output(struct arena *arena, const char *path, struct span contents, struct error *err)
{
    return file_make_directory(arena, path_directory(arena, path), 0777, err) &&
           file_replace(arena, path, contents, 0644, err);
}
