/*
 * A stand-in for NVIDIA's kernel module and one GPU, so that the real libcuda runs on a machine without either.
 * The numbers and layouts are those that NVIDIA publishes in open-gpu-kernel-modules 595.45.04 and open-gpu-doc.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define TRACE(level, ...) (trace_level >= (level) ? dprintf(2, "simgpu: " __VA_ARGS__) : 0)
#define COUNT(array) (sizeof(array) / sizeof *(array))

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef int32_t s32;
typedef int64_t s64;

enum { GPU_ID = 0x100, PCI_ID = 0x233010de, GPCS = 4, TPCS_PER_GPC = 4, SMS = 2 * GPCS * TPCS_PER_GPC };
enum { MEMORY_KIB = 16 << 20, MAX_FDS = 4096, BANKS = 8, INSTRUCTION_SIZE = 16, DESCRIPTOR_WORDS = 96 };
enum { NS_PER_INSTRUCTION = 10 };
enum trace { TRACE_OBJECTS = 1, TRACE_GRIDS, TRACE_COMMANDS, TRACE_INSTRUCTIONS };

struct chip {
    int sm;
    const char *name;
    u32 architecture, implementation, sm_version, warps_per_sm;
    u32 compute_class, copy_class, channel_class, doorbell_class;
    u32 parameters_at, entry_at; /* offsets in constant bank 0: the kernel's parameters, and its own address */
};

/* How a kernel can go wrong. */
enum fault { NO_FAULT, UNMAPPED, MISALIGNED, OUT_OF_RANGE, ILLEGAL_INSTRUCTION, TRAPPED };

/* What the channels of one context have in common. */
struct group {
    u64 shared_window, local_window; /* where those spaces lie among generic addresses */
    enum fault fault;                /* after one, the group's channels stand still for good */
};

enum { HOST_METHODS_END = 0x100, COPY_METHODS_END = 0x800, COMPUTE_METHODS_END = 0x4000 };

struct channel {
    u32 number, entries, get;
    u64 ring, upper_address;
    u8 *userd;    /* where the driver keeps its put pointer */
    u8 *notifier; /* where it looks for errors */
    struct group *group;
    struct grid *grids, *last_grid;           /* started and not finished; no command overtakes them */
    u32 word, left, method, subchannel, mode; /* where decoding stands, so that a wait can be resumed */
    u32 inline_done;
    u64 fetch_from; /* 0 until that macro has its address */
    u32 host[HOST_METHODS_END / 4], copy[COPY_METHODS_END / 4], compute[COMPUTE_METHODS_END / 4]; /* the last values */
};

struct object {
    u32 client, handle, class;
    u64 offset, size; /* in the memory file */
    u8 *bytes;
    struct channel *channel;
    struct group *group;
    struct object *next;
};

enum class {
    SYSTEM_MEMORY = 0x3e,
    VIDEO_MEMORY = 0x40,
    ROOT_CLIENT = 0x41,
    CALLERS_MEMORY = 0x71,
    SHARED_DATA = 0xde,
    VIRTUAL_MEMORY = 0x50a0,
    ADDRESS_SPACE = 0x90f1,
    CHANNEL_GROUP = 0xa06c,
};

/* The low byte of a class is the same for every generation. */
#define IS_A(class, other) ((u8)(class) == (u8)(other))

enum device_file { NOT_OURS, CONTROL_FILE, GPU_FILE, UVM_FILE };

struct open_file {
    enum device_file file;
    u64 map_offset; /* what the next mmap of it shows */
    bool wants_events;
};

/* Addresses of the GPU's, and the host's bytes behind them. */
struct region {
    u64 address, size;
    u8 *bytes;
};

/* What a launch descriptor asks for. */
struct launch {
    u64 program;                       /* where threads start */
    u64 kernel;                        /* the same, unless the driver has put a prologue of its own before the kernel */
    u32 grid[3], cluster[3], block[3]; /* the first two count blocks */
    u32 registers, barriers, shared, stack, low_local;
    struct region banks[BANKS];
};

/* gpu.c. The lock guards everything that changes, unless a comment says otherwise. */
extern const struct chip *chip;
extern int trace_level;
extern u64 clock_ns;
extern bool executes;
void gpu_lock(void);
void gpu_unlock(void);
bool gpu_is_wanted(void); /* whether another thread waits for the lock */
void gpu_start(void);
void gpu_drain(void);
__attribute__((format(printf, 1, 2), noreturn)) void stop(const char *format, ...);
void *allocate(size_t size); /* zeroed; never null */
u64 hash_of(const void *bytes, size_t size);

/* files.c */
extern struct open_file open_files[MAX_FDS];
void interrupt(void);

/* memory.c */
extern int memory_file;
void memory_start(void);
void memory_give(struct object *o, u64 size);
void memory_take_back(const struct object *o);
void managed_add(u64 address, u64 size);
void managed_forget(u64 address, u64 size); /* needs no lock */
struct region region_at(u64 address);       /* of size 0 if nothing is mapped there */
void *gpu_address(u64 address);
void uvm_ioctl(unsigned long request, void *parameters);

/* objects.c */
extern struct object *objects;
struct object *object_find(u32 client, u32 handle);
void resource_ioctl(int fd, unsigned long request, void *parameters);

/* controls.c */
u32 control(u32 client, u32 handle, u32 command, void *parameters, u32 size);

/* channels.c */
bool channels_advance(void); /* false if there was nothing to do */
void semaphore_release(u64 address, u64 value, bool wide, bool with_time);

/* faults.c */
void fault_raise(struct group *group, enum fault fault);
void fault_describe(u32 client, void *parameters);

/* grids.c */
enum grid_signal { GRID_SCHEDULE = 2, GRID_LOAD = 3, GRID_DECREMENT = 7 };
void grid_signal(struct channel *c, u64 address, u32 signal);
void grids_advance(struct channel *c);
void grids_drop(struct channel *c);

/* descriptors.c */
struct dependence {
    int waits;
    bool needs_schedule;
};
struct dependence descriptor_dependence(const u32 *qmd);
bool descriptor_launch(const u32 *qmd, struct launch *launch); /* false for a queue or an empty grid */
void descriptor_complete(struct channel *c, const u32 *qmd);
size_t code_size(u64 address);

/* log.c */
void log_launch(const struct launch *launch, const u32 *qmd);

/* interpreter/blocks.c */
struct progress {
    bool finished;
    enum fault fault;
    u64 instructions; /* as warps count them */
};
struct execution *execution_start(const struct launch *launch, const struct group *group);
struct progress execution_continue(struct execution *e);
void execution_free(struct execution *e);
