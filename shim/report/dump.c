#include "report/dump.h"

#include "base/file.h"
#include "base/hash.h"
#include "base/json.h"
#include "cubin/function.h"
#include "host/counters.h"
#include "host/lock.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define INDEX_NAME "index.jsonl"
#define INDEX_FORMAT_VERSION 1
#define FILE_KEY "\"file\":\""
#define TRIES_TO_LOCK 200
#define PAUSE_US 5000

/* What has been read of the index. LOCK_DUMP_INDEX. */
static struct known_index {
    struct counters listed;
    ino_t inode;
    off_t read;
} known;

struct open_index {
    FILE *file;
    char *line;
    size_t capacity;
    bool ends_in_mid_line;
};

static void close_index(void *object)
{
    struct open_index *index = object;

    free(index->line);
    if (!index->file)
        return;
    /* A child that was forked meanwhile shares the lock, so closing would not end it. */
    flock(fileno(index->file), LOCK_UN);
    fclose(index->file);
}

static bool open_index(struct open_index *index, const char *path)
{
    const int fd = open(path, O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC | O_NONBLOCK | O_NOCTTY, 0600);

    if (fd >= 0 && !(index->file = fdopen(fd, "r")))
        close(fd);
    /* A stopped process must not hold this one up. Without the lock, a cubin is at worst listed twice. */
    for (int tries = 0; index->file && tries < TRIES_TO_LOCK && flock(fd, LOCK_EX | LOCK_NB) && errno == EWOULDBLOCK;
         tries++)
        usleep(PAUSE_US);
    return index->file;
}

static bool read_new_lines(struct open_index *index)
{
    struct stat status;

    if (fstat(fileno(index->file), &status) != 0)
        return false;
    if (status.st_ino != known.inode || status.st_size < known.read) {
        counters_clear(&known.listed);
        known = (struct known_index){.inode = status.st_ino};
    }
    if (fseeko(index->file, known.read, SEEK_SET) != 0)
        return false;
    for (ssize_t size; known.read < status.st_size && (size = getline(&index->line, &index->capacity, index->file)) > 0;
         known.read += size) {
        const char *name = strstr(index->line, FILE_KEY);

        if ((index->ends_in_mid_line = index->line[size - 1] != '\n'))
            break;
        /* A line that was cut off by a kill lists nothing. */
        if (name && size > 3 && strcmp(index->line + size - 3, "]}\n") == 0)
            counters_count_repeat(&known.listed, strtoull(name + strlen(FILE_KEY), NULL, 16), SIZE_MAX);
    }
    return !ferror(index->file);
}

static const char *index_line(struct arena *arena, const struct dumped_cubin *dumped)
{
    const struct json line = json_new(arena);
    const struct cubin *cubin = dumped->cubin;

    json_add_integer(line, "v", INDEX_FORMAT_VERSION);
    json_add_text(line, "file", arena_printf(arena, HASH_FORMAT ".cubin", dumped->hash));
    json_add_text(line, "ptx", dumped->sources.count ? arena_printf(arena, HASH_FORMAT ".ptx", dumped->hash) : NULL);
    json_add_text(line, "arch", arch_name(dumped->arch).text);
    json_add_text(line, "library", dumped->library);

    const struct json functions = json_add_array(line, "functions");
    for (uint32_t id = 1; id < cubin->functions.count; id++) {
        const struct json function = json_add_object(functions, NULL);

        json_add_text(function, "name", function_at(cubin, id)->name);
        json_add_hash(function, "code", function_code_hash(cubin, function_at(cubin, id)));
    }
    return json_format(line, false);
}

/* It goes by the index, and not by who created the file: that process may have been killed in between. */
static bool list_once(struct arena *arena, const char *path, const struct dumped_cubin *dumped, struct error *err)
{
    lock_take_for(arena, LOCK_DUMP_INDEX);

    struct open_index *index = arena_defer(arena, close_index, sizeof *index);
    if (!open_index(index, path) || !read_new_lines(index))
        return invalid(err, "%s: %m", path);
    if (counters_get(&known.listed, dumped->hash))
        return true;

    const char *line = arena_printf(arena, "%s%s", index->ends_in_mid_line ? "\n" : "", index_line(arena, dumped));
    return file_write_all(fileno(index->file), span_of_text(line)) || invalid(err, "%s: %m", path);
}

bool dump_save(struct arena *arena, const char *directory, const struct dumped_cubin *dumped, struct error *err)
{
    const char *stem = arena_printf(arena, "%s/" HASH_FORMAT, directory, dumped->hash);
    bool created;

    if (!file_make_directory(arena, directory, 0700, err))
        return false;
    for (size_t i = 0; i < dumped->sources.count; i++) {
        const struct dumped_source *source = &dumped->sources.items[i];
        const char *name = i ? arena_printf(arena, "%s.%zu", stem, i + 1) : stem;

        if (!file_create(arena, arena_printf(arena, "%s.options", name), span_of_text(source->options), &created,
                         err) ||
            !file_create(arena, arena_printf(arena, "%s.ptx", name), source->ptx, &created, err))
            return false;
    }

    struct arena *locked = arena_child(arena);
    const bool ok = file_create(arena, arena_printf(arena, "%s.cubin", stem), dumped->bytes, &created, err) &&
                    (!dumped->cubin || list_once(locked, path_join(arena, directory, INDEX_NAME), dumped, err));
    arena_release(locked);
    return ok;
}

void dump_forget(void)
{
    known = (struct known_index){0};
}
