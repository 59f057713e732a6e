/*
 * nvlink records no file names, but its order shows the files. It writes their unwind records and their local symbols
 * file by file, with each file's functions before its variables. In .nv.info it lists the files from last to first, and
 * the functions of each as their unwind records are.
 */
#include "cubin/source_files.h"

#include "cubin/names.h"
#include "cubin/records.h"

/* ptxas gives a function's registers before its frame, and nvlink turns each file's records around. */
bool cubin_joins_files(const struct cubin *cubin)
{
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, cubin, cubin->module[SASS][ROLE_INFO])
        if (attribute.id == ATTR_FRAME_SIZE || attribute.id == ATTR_REGCOUNT)
            return attribute.id == ATTR_FRAME_SIZE;
    return false;
}

/* The kernels' totals end the linker's list. What follows them was added by a splice. */
static id_list functions_as_listed(struct arena *arena, const struct cubin *cubin)
{
    id_list functions = {0};
    struct attribute attribute;

    FOR_EACH_ATTRIBUTE (attribute, cubin, cubin->module[SASS][ROLE_INFO]) {
        if (attribute.id == ATTR_MIN_STACK_SIZE)
            break;

        const uint32_t id = attribute.id == ATTR_REGCOUNT ? symbol_function(cubin, attribute_word(&attribute, 0)) : 0;
        if (id)
            LIST_PUSH(arena, functions, id);
    }
    return functions;
}

/* Where a later file's copy of a weak function wins, it has two records, and its symbols stay with the first file. */
struct frame {
    uint64_t offset; /* of its last record in .debug_frame, or 0 */
    bool superseded;
};

static const struct frame *find_frames(struct arena *arena, const struct cubin *cubin)
{
    struct frame *frames = ARENA_NEW(arena, struct frame, cubin->functions.count);
    struct relocation relocation;

    FOR_EACH_RELOCATION (relocation, cubin, cubin->module[SASS][ROLE_FRAMES]) {
        struct frame *frame = &frames[symbol_function(cubin, relocation.symbol)];

        if (relocation.type != R_CUDA_UNUSED_CLEAR64)
            *frame = (struct frame){max64(frame->offset, relocation.offset), frame->offset != 0};
    }
    return frames;
}

/* A file ends where the records of all the functions listed so far lie after those of all that are to come. */
static void place_functions(struct arena *arena, const struct cubin *cubin, const struct frame *frames,
                            struct source_files *files)
{
    const id_list listed = functions_as_listed(arena, cubin);
    uint64_t *last_to_come = ARENA_NEW(arena, uint64_t, listed.count + 1), first_so_far = UINT64_MAX;

    for (size_t i = listed.count; i-- > 0;)
        last_to_come[i] = max64(last_to_come[i + 1], frames[listed.items[i]].offset);
    for (size_t i = 0; i < listed.count; i++) {
        if (!frames[listed.items[i]].offset)
            continue;
        files->count += first_so_far > last_to_come[i];
        files->of_symbol[function_at(cubin, listed.items[i])->symbol] = files->count;
        first_so_far = min64(first_so_far, frames[listed.items[i]].offset);
    }
}

/* Only its own file can refer to a local symbol. */
static void place_by_use(struct arena *arena, const struct cubin *cubin, struct source_files *files)
{
    id_list users = {0};
    struct relocation relocation;

    for (uint32_t id = 1; id < cubin->functions.count; id++)
        if (files->of_symbol[function_at(cubin, id)->symbol])
            LIST_PUSH(arena, users, id);
    for (size_t i = 0; i < users.count; i++) {
        const struct function *user = function_at(cubin, users.items[i]);

        FOR_EACH_RELOCATION (relocation, cubin, user->own[SASS][ROLE_CODE]) {
            if (!relocation.symbol || files->of_symbol[relocation.symbol] ||
                !symbol_is_local(symbol_at(cubin, relocation.symbol)))
                continue;
            files->of_symbol[relocation.symbol] = files->of_symbol[user->symbol];
            if (symbol_function(cubin, relocation.symbol))
                LIST_PUSH(arena, users, symbol_function(cubin, relocation.symbol));
        }
    }
}

/* The rest, such as constants: with the other names that carry the same file's mark, or else with the code before. */
static void place_by_mark_and_order(struct arena *arena, const struct cubin *cubin, const struct frame *frames,
                                    struct source_files *files)
{
    bool *marked = ARENA_NEW(arena, bool, files->count + cubin->symbols.count + 1), past_locals = false;
    struct table by_mark = {0};
    uint32_t current = 0;

    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct span mark = name_file_mark(symbol_at(cubin, id)->name).whole;

        if (mark.size && files->of_symbol[id]) {
            *table_slot(arena, &by_mark, mark) = &files->of_symbol[id];
            marked[files->of_symbol[id]] = true;
        }
    }
    for (uint32_t id = 1; id < cubin->symbols.count; id++) {
        const struct symbol *symbol = symbol_at(cubin, id);
        const struct span mark = name_file_mark(symbol->name).whole;

        past_locals |= ELF64_ST_BIND(symbol->entry[SASS].info) == STB_GLOBAL;
        if (symbol_type(symbol) == STT_SECTION && symbol_section(cubin, symbol)->role == ROLE_CODE &&
            !frames[symbol->owner].superseded)
            current = files->of_symbol[function_at(cubin, symbol->owner)->symbol];
        if (files->of_symbol[id] || symbol_type(symbol) == STT_SECTION || !(symbol_is_local(symbol) || mark.size))
            continue;

        const uint32_t *known = mark.size ? table_get(&by_mark, mark) : NULL;
        if (known)
            files->of_symbol[id] = *known;
        else if (!past_locals)
            files->of_symbol[id] = current;
        if (known || !mark.size)
            continue;
        /* A second mark is that of a file with no code of its own. */
        if (!files->of_symbol[id] || marked[files->of_symbol[id]])
            files->of_symbol[id] = ++files->count;
        marked[files->of_symbol[id]] = true;
        *table_slot(arena, &by_mark, mark) = &files->of_symbol[id];
    }
}

struct source_files source_files_find(struct arena *arena, const struct cubin *cubin)
{
    struct source_files files = {0, ARENA_NEW(arena, uint32_t, cubin->symbols.count)};

    if (!cubin_joins_files(cubin)) {
        for (uint32_t id = 1; id < cubin->symbols.count; id++)
            files.of_symbol[id] = 1;
        files.count = 1;
        return files;
    }

    const struct frame *frames = find_frames(arena, cubin);
    place_functions(arena, cubin, frames, &files);
    place_by_use(arena, cubin, &files);
    place_by_mark_and_order(arena, cubin, frames, &files);
    return files;
}
