/* The resource manager's objects, and the GPU's address space. All memory lies in one sparse file. */
#include "simgpu.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum escape { /* nv_escape.h, nv-ioctl-numbers.h */
              ALLOC_MEMORY = 0x27,
              FREE = 0x29,
              CONTROL = 0x2a,
              ALLOC = 0x2b,
              DUP_OBJECT = 0x34,
              MAP_MEMORY = 0x4e,
              GET_EVENT_DATA = 0x52,
              CARD_INFO = 200,
              ALLOC_OS_EVENT = 206,
              CHECK_VERSION = 210,
};
enum uvm_request { UVM_MAP_EXTERNAL = 33, UVM_FREE = 34, UVM_REGISTER_GPU = 37, UVM_UNMAP_EXTERNAL = 66 };
enum class {
    SYSTEM_MEMORY = 0x3e,
    VIDEO_MEMORY = 0x40,
    ROOT_CLIENT = 0x41,
    CALLERS_MEMORY = 0x71,
    SHARED_DATA = 0xde,
    VIRTUAL_MEMORY = 0x50a0,
    ADDRESS_SPACE = 0x90f1,
};
enum { PAGE = 2 << 20, BAR1 = 0x20 /* in units of 4 GiB */, NO_EVENT_DATA = 0x35, NOT_FOUND = 0x57 };

static const struct chip chips[] = {
    {90, "GH100", 0x180, 0, 0x900, 64, 0xcbc0, 0xc8b5, 0xc86f, 0xc661},
    {100, "GB100", 0x1a0, 0, 0xa00, 64, 0xcdc0, 0xc9b5, 0xc96f, 0xc661},
    {120, "GB202", 0x1b0, 2, 0xa04, 48, 0xcec0, 0xcab5, 0xca6f, 0xc761},
    {121, "GB10", 0x1b0, 11, 0xc01, 48, 0xcec0, 0xcab5, 0xca6f, 0xc761},
};

pthread_mutex_t gpu_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
const struct chip *chip;
int trace_level, memory_file;
struct object *objects;

static u8 *memory;
static struct mapping {
    u64 address, size;
    u8 *bytes;
    struct mapping *next;
} * mappings;

void gpu_start(void)
{
    const u64 size = 1ull << 40;
    const int sm = atoi(getenv("SIMGPU_SM") ?: "121");
    sigset_t all, before;
    pthread_t thread;

    if (chip)
        return;
    for (size_t i = 0; i < sizeof chips / sizeof *chips; i++)
        chip = chips[i].sm == sm ? &chips[i] : chip;
    if (!chip) {
        dprintf(2, "simgpu: SIMGPU_SM must be 90, 100, 120 or 121\n");
        abort();
    }
    trace_level = atoi(getenv("SIMGPU_TRACE") ?: "0");
    memory_file = memfd_create("simgpu", MFD_CLOEXEC);
    if (ftruncate(memory_file, size) ||
        (memory = mmap((void *)(1ull << 44), size, PROT_READ | PROT_WRITE, MAP_SHARED, memory_file, 0)) == MAP_FAILED)
        abort();
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    pthread_create(&thread, NULL, run_channels, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

/* An address that nothing maps is managed or pageable memory. */
void *gpu_address(u64 address)
{
    for (const struct mapping *m = mappings; m; m = m->next)
        if (address - m->address < m->size)
            return m->bytes + (address - m->address);
    return (void *)address;
}

struct object *object_find(u32 client, u32 handle)
{
    struct object *o = objects;

    while (o && (o->client != client || o->handle != handle))
        o = o->next;
    return o;
}

static struct object *object_add(u32 client, u32 handle, u32 class)
{
    struct object *o = malloc(sizeof *o);

    *o = (struct object){.client = client, .handle = handle, .class = class, .next = objects};
    TRACE(1, "simgpu: object %x of class %x\n", handle, class);
    return objects = o;
}

static void object_free(u32 client, u32 handle)
{
    for (struct object **link = &objects, *o; (o = *link); link = &o->next)
        if (o->client == client && o->handle == handle) {
            *link = o->next;
            if (o->size)
                fallocate(memory_file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, o->offset, o->size);
            free(o->channel);
            free(o);
            return;
        }
}

static void give_memory(struct object *o, u64 size)
{
    static u64 used;

    o->offset = used, o->size = size, o->bytes = memory + used;
    used += (size + PAGE - 1) & -(u64)PAGE;
}

static void allocate(u32 *call) /* NVOS21_PARAMETERS: client, parent, handle, class, parameters */
{
    static u32 handles = 0xc1d00000, channels;
    const u32 class = call[3];
    u32 *words = *(u32 **)(call + 4);
    u64 *longs = (u64 *)words;

    call[2] = call[2] ?: ++handles;
    if (class <= 1 || class == ROOT_CLIENT)
        call[0] = call[2];

    struct object *o = object_add(call[0], call[2], class);
    if (class == SYSTEM_MEMORY || class == VIDEO_MEMORY || class == VIRTUAL_MEMORY) {
        if (class != VIRTUAL_MEMORY) /* NV_MEMORY_ALLOCATION_PARAMS: [8] size, [10] offset, [11] limit */
            give_memory(o, longs[8]), longs[10] = o->offset;
        longs[11] = longs[8] - 1;
    } else if (class == SHARED_DATA || (class & 0xff) == (chip->doorbell_class & 0xff)) {
        give_memory(o, 0x10000);
    } else if (class == ADDRESS_SPACE) { /* NV_VASPACE_ALLOCATION_PARAMETERS: [1] size, [5] base */
        longs[5] = longs[5] ?: 64 << 20;
        longs[1] = longs[1] ?: (1ull << 49) - longs[5];
    } else if ((class & 0xff) == (chip->channel_class & 0xff)) { /* NV_CHANNEL_ALLOC_PARAMS */
        struct channel *c = o->channel = calloc(1, sizeof *c);

        c->number = words[33] = ++channels;
        c->ring = longs[1], c->entries = words[4];
        c->userd = object_find(call[0], words[8])->bytes + longs[8];
    }
}

/* Each status field is left as the caller's zero, which means success. */
void resource_ioctl(int fd, unsigned long request, void *parameters)
{
    u32 *words = parameters;
    u64 *longs = parameters;
    struct object *o;
    eventfd_t ignored;

    switch (_IOC_NR(request)) {
    case CHECK_VERSION:
        words[1] = 1;
        break;
    case CARD_INFO: /* valid; bus 1; vendor and device; id; the two register ranges */
        memset(parameters, 0, _IOC_SIZE(request));
        words[0] = words[2] = 1, words[3] = 0x233010de, words[4] = GPU_ID;
        longs[3] = 0xf0000000, longs[4] = 1 << 24, longs[5] = (u64)BAR1 << 32, longs[6] = (u64)MEMORY_KIB << 10;
        break;
    case ALLOC_OS_EVENT:
        descriptors[fd].wants_events = true;
        break;
    case GET_EVENT_DATA:
        eventfd_read(fd, &ignored);
        words[2] = 0, words[3] = NO_EVENT_DATA;
        break;
    case ALLOC:
        allocate(words);
        break;
    case FREE:
        object_free(words[0], words[2]);
        break;
    case CONTROL: /* NVOS54_PARAMETERS */
        words[7] = control(words[0], words[1], words[2], (void *)longs[2], words[6]);
        break;
    case ALLOC_MEMORY: /* NVOS02_PARAMETERS: [3] address, [4] limit; then a descriptor */
        o = object_add(words[0], words[2], words[3]);
        if (o->class == CALLERS_MEMORY)
            o->bytes = (u8 *)longs[3];
        else if (give_memory(o, longs[4] + 1), words[12] < MAX_FDS)
            descriptors[words[12]].map_offset = o->offset;
        break;
    case MAP_MEMORY: /* NVOS33_PARAMETERS: [2] offset, [4] address; then a descriptor */
        o = object_find(words[0], words[2]);
        descriptors[words[12]].map_offset = o->offset + longs[2];
        longs[4] = ((u64)BAR1 << 32) + o->offset + longs[2];
        break;
    case DUP_OBJECT: /* NVOS55_PARAMETERS */
        o = object_find(words[3], words[4]);
        words[2] = words[2] ?: words[4] ^ 0x80000000;
        object_add(words[0], words[2], o ? o->class : 0)->bytes = o ? o->bytes : NULL;
        objects->offset = o ? o->offset : 0;
        break;
    default:
        TRACE(1, "simgpu: ioctl %lx left as it is\n", _IOC_NR(request));
    }
}

static void unmap(u64 address, u64 size)
{
    for (struct mapping **link = &mappings, *m; (m = *link);)
        if (m->address - address < size)
            *link = m->next, free(m);
        else
            link = &m->next;
}

void uvm_ioctl(unsigned long request, void *parameters)
{
    u32 *words = parameters;
    const u64 *longs = parameters; /* base, length, offset */

    if (request == UVM_MAP_EXTERNAL) {
        u32 *tail = words + 6 + 9 * 256 + 2; /* after the attributes: descriptor, client, memory, status */
        const struct object *o = object_find(tail[1], tail[2]);
        struct mapping *m = o ? malloc(sizeof *m) : NULL;

        tail[3] = o ? 0 : NOT_FOUND;
        if (m)
            *m = (struct mapping){longs[0], longs[1], o->bytes + longs[2], mappings}, mappings = m;
    } else if (request == UVM_FREE || request == UVM_UNMAP_EXTERNAL) {
        unmap(longs[0], request == UVM_FREE ? 1 : longs[1]);
    } else if (request == UVM_REGISTER_GPU) {
        words[4] = 0, words[5] = -1u; /* no NUMA node */
    }
}
