#include "host/objects.h"

#include "host/caller_memory.h"
#include "host/symbols.h"

#include <errno.h>
#include <sys/auxv.h>

/* A freed link could lead in a circle. */
#define MOST_OBJECTS 8192u

/* glibc's struct dl_find_object, which came with 2.35. */
struct found_object {
    uint64_t flags;
    void *start, *end;
    const struct link_map *map;
    uint64_t others[8];
};

static int (*_Atomic find_object)(const void *address, struct found_object *found);

/* NULL if it has been unmapped. */
static const void *copy_of(struct arena *arena, uintptr_t address, size_t size)
{
    return caller_memory_copy(arena, span_of((const void *)address, size)).data;
}

static const char *name_of(struct arena *arena, const struct link_map *map)
{
    return arena_text(arena, caller_image_copy(arena, map->l_name));
}

/* A library's first segment holds its headers. Only the program may lie at an address of its own choice. */
static void find_segments(struct arena *arena, const struct link_map *map, struct object *object)
{
    const Elf64_Ehdr *header = map->l_prev ? copy_of(arena, map->l_addr, sizeof *header) : NULL;

    if (map->l_prev && (!header || memcmp(header->e_ident, ELFMAG, SELFMAG) != 0))
        return;

    const size_t count = header ? header->e_phnum : getauxval(AT_PHNUM);
    object->segments =
        copy_of(arena, header ? map->l_addr + header->e_phoff : getauxval(AT_PHDR), count * sizeof(Elf64_Phdr));
    object->segment_count = object->segments ? count : 0;
}

object_list objects_list(struct arena *arena)
{
    object_list objects = {0};

    for (const struct link_map *map = _r_debug.r_map;
         map && objects.count < MOST_OBJECTS && (map = copy_of(arena, (uintptr_t)map, sizeof *map));
         map = map->l_next) {
        struct object object = {name_of(arena, map), .base = map->l_addr};

        find_segments(arena, map, &object);
        LIST_PUSH(arena, objects, object);
    }
    return objects;
}

void objects_prepare(void)
{
    find_object = plain_dlsym(RTLD_DEFAULT, "_dl_find_object");
}

const char *object_path(const char *name)
{
    return name[0] ? name : program_invocation_name;
}

static const char *search_for(struct arena *arena, uintptr_t address)
{
    const object_list objects = objects_list(arena);

    for (size_t k = 0; k < objects.count; k++) {
        const struct object *object = &objects.items[k];

        for (size_t i = 0; i < object->segment_count; i++)
            if (object->segments[i].p_type == PT_LOAD &&
                address - (object->base + object->segments[i].p_vaddr) < object->segments[i].p_memsz)
                return object_path(object->name);
    }
    return NULL;
}

/* It is asked twice, since a library that is unloaded in between leaves a freed name. */
static const char *ask_glibc(struct arena *arena, const void *address)
{
    struct found_object found, again;
    const struct link_map *map =
        find_object(address, &found) == 0 ? copy_of(arena, (uintptr_t)found.map, sizeof *map) : NULL;
    const char *name = map ? name_of(arena, map) : NULL;

    return name && find_object(address, &again) == 0 && again.map == found.map ? object_path(name) : NULL;
}

const char *object_file_at(struct arena *arena, const void *address)
{
    struct arena *scratch = arena_child(arena);
    const char *found = find_object ? ask_glibc(scratch, address) : search_for(scratch, (uintptr_t)address);
    const char *kept = found ? arena_strdup(arena, found) : NULL;

    arena_release(scratch);
    return kept;
}
