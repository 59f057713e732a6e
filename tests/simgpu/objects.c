/* The resource manager's objects. A status field that is left as the caller's zero means success. */
#include "simgpu.h"

#include <sys/eventfd.h>
#include <sys/ioctl.h>

#define REGISTERS_ADDRESS 0xf0000000ull
#define APERTURE_ADDRESS (0x20ull << 32)
#define ADDRESSES_END (1ull << 49)
#define FIRST_HANDLE 0xc1d00000u
#define DUPLICATE_BIT 0x80000000u

/* nv_escape.h, nv-ioctl-numbers.h */
enum escape {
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
enum { LAST_ROOT_CLASS = 1, NO_EVENT_DATA = 0x35, NOT_FOUND = 0x57, VERSION_RECOGNISED = 1 };
enum { REGISTER_PAGE_SIZE = 0x10000, REGISTERS_SIZE = 1 << 24, FIRST_ADDRESS = 64 << 20 };

/* The parameters of each escape, from nvos.h, as far as they are used. */
union call {
    struct {
        u32 command, reply;
    } version;
    struct {
        u32 valid, domain, bus, pci_id, gpu_id, interrupt;
        u64 registers, registers_size, aperture, aperture_size;
    } card;
    struct {
        u64 event;
        u32 more, status;
    } event;
    struct allocation { /* FREE begins likewise */
        u32 client, parent, handle, class;
        void *parameters;
    } alloc;
    struct {
        u32 client, handle, command, flags;
        void *parameters;
        u32 size, status;
    } control;
    struct memory_allocation {
        u32 client, parent, handle, class, flags;
        u8 *address;
        u64 limit, status;
        u32 fd;
    } memory;
    struct memory_map {
        u32 client, device, handle;
        u64 offset, size, address;
        u32 status, flags, fd;
    } map;
    struct duplication {
        u32 client, parent, handle, from_client, from_handle;
    } dup;
};

/* The parameters of each class. */
union parameters {
    struct { /* NV_MEMORY_ALLOCATION_PARAMS */
        u64 unused[8], size, alignment, offset, limit;
    } memory;
    struct { /* NV_VASPACE_ALLOCATION_PARAMETERS */
        u64 flags, size, unused[3], base;
    } space;
    struct channel_parameters { /* NV_CHANNEL_ALLOC_PARAMS */
        u32 notifier, buffer;
        u64 ring;
        u32 entries, flags, context_share, space, userd[8];
        u64 userd_offsets[8];
        u32 engine, number;
    } channel;
};

struct object *objects;

struct object *object_find(u32 client, u32 handle)
{
    struct object *o = objects;

    while (o && (o->client != client || o->handle != handle))
        o = o->next;
    return o;
}

static struct object *object_add(u32 client, u32 handle, u32 class)
{
    struct object *o = allocate(sizeof *o);

    *o = (struct object){.client = client, .handle = handle, .class = class, .next = objects};
    TRACE(TRACE_OBJECTS, "object %x of class %x\n", handle, class);
    return objects = o;
}

/* A group's channels go with it. */
static void object_free(u32 client, u32 handle)
{
    const struct object *named = object_find(client, handle);
    const struct group *group = named ? named->group : NULL;
    struct object *gone = NULL;

    for (struct object **link = &objects, *o; (o = *link);) {
        if (o == named || (o->channel && o->channel->group == group)) {
            *link = o->next;
            o->next = gone;
            gone = o;
        } else {
            link = &o->next;
        }
    }
    for (struct object *o; (o = gone); free(o)) {
        gone = o->next;
        if (o->channel)
            grids_drop(o->channel);
        memory_take_back(o);
        free(o->channel);
        free(o->group);
    }
}

static struct channel *make_channel(const struct allocation *call, struct channel_parameters *parameters)
{
    static u32 channels;
    const struct object *parent = object_find(call->client, call->parent);
    const struct object *userd = object_find(call->client, parameters->userd[0]);
    const struct object *notifier = object_find(call->client, parameters->notifier);
    struct channel *c = allocate(sizeof *c);

    if (!parent || !parent->group || !userd)
        stop("the driver asks for a channel without a group or without control memory");
    c->number = parameters->number = ++channels;
    c->ring = parameters->ring;
    c->entries = parameters->entries;
    c->userd = userd->bytes + parameters->userd_offsets[0];
    c->notifier = notifier ? notifier->bytes : NULL;
    c->group = parent->group;
    return c;
}

static void make_object(struct allocation *call)
{
    static u32 handles = FIRST_HANDLE;
    union parameters *p = call->parameters;

    if (!call->handle)
        call->handle = ++handles;
    if (call->class <= LAST_ROOT_CLASS || call->class == ROOT_CLIENT)
        call->client = call->handle;

    struct object *o = object_add(call->client, call->handle, call->class);
    if (o->class == SYSTEM_MEMORY || o->class == VIDEO_MEMORY) {
        memory_give(o, p->memory.size);
        p->memory.offset = o->offset;
        p->memory.limit = p->memory.size - 1;
    } else if (o->class == VIRTUAL_MEMORY) {
        p->memory.limit = p->memory.size - 1;
    } else if (o->class == SHARED_DATA || IS_A(o->class, chip->doorbell_class)) {
        memory_give(o, REGISTER_PAGE_SIZE);
    } else if (o->class == ADDRESS_SPACE) {
        p->space.base = p->space.base ? p->space.base : FIRST_ADDRESS;
        p->space.size = p->space.size ? p->space.size : ADDRESSES_END - p->space.base;
    } else if (o->class == CHANNEL_GROUP) {
        o->group = allocate(sizeof *o->group);
    } else if (IS_A(o->class, chip->channel_class)) {
        o->channel = make_channel(call, &p->channel);
    }
}

static void make_memory(const struct memory_allocation *call)
{
    struct object *o = object_add(call->client, call->handle, call->class);

    if (o->class == CALLERS_MEMORY) {
        o->bytes = call->address;
        return;
    }
    memory_give(o, call->limit + 1);
    if (call->fd < MAX_FDS)
        open_files[call->fd].map_offset = o->offset;
}

static void map_memory(struct memory_map *call)
{
    const struct object *o = object_find(call->client, call->handle);

    if (!o || call->fd >= MAX_FDS) {
        call->status = NOT_FOUND;
        return;
    }
    open_files[call->fd].map_offset = o->offset + call->offset;
    call->address = APERTURE_ADDRESS + o->offset + call->offset;
}

static void duplicate(struct duplication *call)
{
    const struct object *from = object_find(call->from_client, call->from_handle);

    if (!call->handle)
        call->handle = call->from_handle ^ DUPLICATE_BIT;

    struct object *o = object_add(call->client, call->handle, from ? from->class : 0);
    if (from) {
        o->bytes = from->bytes;
        o->offset = from->offset;
    }
}

void resource_ioctl(int fd, unsigned long request, void *parameters)
{
    union call *call = parameters;
    eventfd_t ignored;

    switch (_IOC_NR(request)) {
    case CHECK_VERSION:
        call->version.reply = VERSION_RECOGNISED;
        break;
    case CARD_INFO:
        memset(parameters, 0, _IOC_SIZE(request));
        call->card = (typeof(call->card)){.valid = true,
                                          .bus = 1,
                                          .pci_id = PCI_ID,
                                          .gpu_id = GPU_ID,
                                          .registers = REGISTERS_ADDRESS,
                                          .registers_size = REGISTERS_SIZE,
                                          .aperture = APERTURE_ADDRESS,
                                          .aperture_size = (u64)MEMORY_KIB << 10};
        break;
    case ALLOC_OS_EVENT:
        open_files[fd].wants_events = true;
        break;
    case GET_EVENT_DATA:
        eventfd_read(fd, &ignored);
        call->event.more = false;
        call->event.status = NO_EVENT_DATA;
        break;
    case ALLOC:
        make_object(&call->alloc);
        break;
    case FREE:
        object_free(call->alloc.client, call->alloc.handle);
        break;
    case CONTROL:
        call->control.status = control(call->control.client, call->control.handle, call->control.command,
                                       call->control.parameters, call->control.size);
        break;
    case ALLOC_MEMORY:
        make_memory(&call->memory);
        break;
    case MAP_MEMORY:
        map_memory(&call->map);
        break;
    case DUP_OBJECT:
        duplicate(&call->dup);
        break;
    default:
        TRACE(TRACE_OBJECTS, "ioctl %lx left as it is\n", _IOC_NR(request));
    }
}
