/* The GPU's memory, which lies in one sparse file, and its address space. */
#include "simgpu.h"

#include <errno.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <unistd.h>

#define FILE_SIZE (1ull << 40)
#define FILE_ADDRESS (1ull << 44) /* far from where the driver reserves addresses */

enum { PAGE = 2 << 20, MAX_MANAGED = 4096, NOT_FOUND = 0x57 };
enum uvm_request {
    UVM_MAP_EXTERNAL = 33,
    UVM_FREE = 34,
    UVM_REGISTER_GPU = 37,
    UVM_MIGRATE = 51,
    UVM_MAP_LAUNCH_REGION = 65,
    UVM_UNMAP_EXTERNAL = 66
};

struct uvm_mapping { /* UVM_MAP_EXTERNAL_ALLOCATION_PARAMS. The requests that unmap begin likewise. */
    u64 address, size, offset;
    u32 attributes[256][9];
    u64 attribute_count;
    u32 fd, client, memory, status;
};

struct uvm_gpu { /* UVM_REGISTER_GPU_PARAMS */
    u32 uuid[4], has_numa_node;
    s32 numa_node;
};

struct uvm_migration { /* UVM_MIGRATE_PARAMS */
    u64 address, size;
    u32 uuid[4], flags;
    u64 semaphore;
    u32 payload;
};

int memory_file;
static u8 *memory;
static struct region launch_region; /* a kernel starts another grid by writing there */

static struct mapping {
    struct region region;
    struct mapping *next;
} * mappings;

/*
 * Managed memory is the host's, at the same addresses. An allocator may call munmap() under its own lock, so these are
 * removed without taking ours.
 */
static struct {
    _Atomic u64 address, size;
} managed[MAX_MANAGED];
static atomic_size_t managed_count;

void memory_start(void)
{
    memory_file = memfd_create("simgpu", MFD_CLOEXEC);
    if (ftruncate(memory_file, FILE_SIZE) || (memory = mmap((void *)FILE_ADDRESS, FILE_SIZE, PROT_READ | PROT_WRITE,
                                                            MAP_SHARED, memory_file, 0)) == MAP_FAILED)
        stop("cannot reserve addresses for the GPU's memory: %s", strerror(errno));
}

void memory_give(struct object *o, u64 size)
{
    static u64 used;

    if (size > FILE_SIZE - used)
        stop("the program has allocated more than %llu GiB in all", FILE_SIZE >> 30);
    o->offset = used;
    o->size = size;
    o->bytes = memory + used;
    used += (size + PAGE - 1) / PAGE * PAGE;
}

void memory_take_back(const struct object *o)
{
    if (o->size)
        fallocate(memory_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)o->offset, (off_t)o->size);
}

void managed_add(u64 address, u64 size)
{
    size_t i = 0;

    while (i < managed_count && managed[i].size)
        i++;
    if (i == MAX_MANAGED)
        stop("the program has more than %d ranges of managed memory", MAX_MANAGED);
    managed[i].address = address;
    managed[i].size = size;
    managed_count += i == managed_count;
}

void managed_forget(u64 address, u64 size)
{
    for (size_t i = 0; i < managed_count; i++)
        if (managed[i].size && managed[i].address - address < size)
            managed[i].size = 0;
}

struct region region_at(u64 address)
{
    for (const struct mapping *m = mappings; m; m = m->next)
        if (address - m->region.address < m->region.size)
            return m->region;
    for (size_t i = 0; i < managed_count; i++) {
        const struct region region = {managed[i].address, managed[i].size, (u8 *)managed[i].address};

        if (address - region.address < region.size)
            return region;
    }
    if (address - launch_region.address < launch_region.size)
        stop("launches from the device are not simulated; the driver also uses them for some graphs");
    return (struct region){0};
}

/* For the addresses in the driver's commands. Those in a kernel are the program's, and may be wrong. */
void *gpu_address(u64 address)
{
    const struct region region = region_at(address);

    return region.size ? region.bytes + (address - region.address) : (void *)address;
}

static void map(struct uvm_mapping *call)
{
    const struct object *o = object_find(call->client, call->memory);

    call->status = o ? 0 : NOT_FOUND;
    TRACE(TRACE_OBJECTS, "object %x is mapped at %lx, %lx bytes\n", call->memory, call->address, call->size);
    if (o) {
        struct mapping *m = allocate(sizeof *m);

        *m = (struct mapping){{call->address, call->size, o->bytes + call->offset}, mappings};
        mappings = m;
    }
}

/* Removes the mappings that start in the range. */
static void unmap(u64 address, u64 size)
{
    for (struct mapping **link = &mappings, *m; (m = *link);) {
        if (m->region.address - address < size) {
            *link = m->next;
            free(m);
        } else {
            link = &m->next;
        }
    }
}

void uvm_ioctl(unsigned long request, void *parameters)
{
    struct uvm_mapping *mapping = parameters;
    struct uvm_gpu *gpu = parameters;
    const struct uvm_migration *migration = parameters;

    if (request == UVM_MAP_EXTERNAL) {
        map(mapping);
    } else if (request == UVM_FREE || request == UVM_UNMAP_EXTERNAL) {
        unmap(mapping->address, request == UVM_FREE ? 1 : mapping->size);
    } else if (request == UVM_REGISTER_GPU) {
        gpu->has_numa_node = false;
        gpu->numa_node = -1;
    } else if (request == UVM_MAP_LAUNCH_REGION) {
        launch_region = (struct region){mapping->address, mapping->size, NULL};
    } else if (request == UVM_MIGRATE && migration->semaphore) { /* a prefetch, with nothing to move */
        semaphore_release(migration->semaphore, migration->payload, false, false);
    } else {
        TRACE(TRACE_OBJECTS, "UVM request %lu left as it is\n", request);
    }
}
