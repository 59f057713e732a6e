/* Tells the driver that a kernel has gone wrong, as the kernel module does: in the notifier of each of its channels. */
#include "simgpu.h"

enum { GRAPHICS_EXCEPTION = 13, MMU_FAULT = 31 }; /* nverror.h: the numbers known as Xid */
enum { NOTIFIER_ERROR = 0xffff };

struct notification { /* NvNotification */
    u32 time[2], error;
    u16 engine, status;
};

struct sm_errors { /* NV83DE_CTRL_DEBUG_READ_ALL_SM_ERROR_STATES_PARAMS */
    u32 channel, count;
    struct {
        u32 global, warp, pc, global_mask, warp_mask;
        u64 address, whole_pc;
        u32 cluster, cluster_mask;
    } sms[100];
    u32 old_mmu_fault;
    u8 has_mmu_fault;
    u32 mmu_fault;
};

void fault_raise(struct group *group, enum fault fault)
{
    group->fault = fault;
    for (const struct object *o = objects; o; o = o->next) {
        if (o->channel && o->channel->group == group && o->channel->notifier) {
            struct notification *n = (struct notification *)o->channel->notifier;

            n->error = fault == UNMAPPED ? MMU_FAULT : GRAPHICS_EXCEPTION;
            __atomic_store_n(&n->status, NOTIFIER_ERROR, __ATOMIC_RELEASE);
        }
    }
    interrupt();
}

/* The driver then asks for the SMs' error registers, from which it chooses the program's error. */
void fault_describe(u32 client, void *parameters)
{
    static const u32 warp_errors[TRAPPED + 1] = {[MISALIGNED] = 0xf, [OUT_OF_RANGE] = 0xe, [ILLEGAL_INSTRUCTION] = 0x9};
    struct sm_errors *errors = parameters;
    const struct object *o = object_find(client, errors->channel);

    if (!o)
        return;

    const struct group *group = o->channel ? o->channel->group : o->group;
    if (group) {
        errors->sms[0].warp = warp_errors[group->fault];
        errors->has_mmu_fault = group->fault == UNMAPPED;
    }
}
