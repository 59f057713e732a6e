#include "host/objects.h"

#include "host/lock.h"

#include <errno.h>

/* glibc leaves the walk's own lock held in a forked child, whose next dlopen would hang. A fork waits for ours. */
int objects_visit(int (*visit)(struct dl_phdr_info *object, size_t size, void *context), void *context)
{
    lock_take(LOCK_OBJECTS);

    const int result = dl_iterate_phdr(visit, context);
    lock_drop(LOCK_OBJECTS);
    return result;
}

struct mapped_file {
    uintptr_t address;
    const char *name;
};

static int find_mapping(struct dl_phdr_info *object, size_t size, void *context)
{
    struct mapped_file *file = context;

    (void)size;
    for (const Elf64_Phdr *segment = object->dlpi_phdr; segment < object->dlpi_phdr + object->dlpi_phnum; segment++)
        if (segment->p_type == PT_LOAD && file->address - (object->dlpi_addr + segment->p_vaddr) < segment->p_memsz)
            file->name = object->dlpi_name[0] ? object->dlpi_name : program_invocation_name;
    return file->name != NULL;
}

/* Not dladdr(), whose lock is held while constructors run. */
const char *object_file_at(struct arena *arena, const void *address)
{
    struct mapped_file file = {(uintptr_t)address, NULL};

    return objects_visit(find_mapping, &file) ? arena_strdup(arena, file.name) : NULL;
}
