/*
 * A stand-in for NVIDIA's kernel module and one GPU, so that the real libcuda runs on a machine without either.
 * The numbers and layouts are those that NVIDIA publishes in open-gpu-kernel-modules 595.45.04 and open-gpu-doc.
 */
#pragma once

#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))
#define TRACE(level, ...) (trace_level >= (level) ? dprintf(2, __VA_ARGS__) : 0)

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;

enum { GPU_ID = 0x100, GPCS = 4, TPCS_PER_GPC = 4, MEMORY_KIB = 16 << 20, MAX_FDS = 4096 };

struct chip {
    int sm;
    const char *name;
    u32 architecture, implementation, sm_version, warps_per_sm;
    u32 compute_class, copy_class, channel_class, doorbell_class;
};

struct channel {
    u32 number, entries, get;
    u64 ring;
    u8 *userd; /* where the driver keeps its put pointer */
    u64 upper_address;
    u32 word, left, method, subchannel, mode; /* where decoding stands, so that a wait can be resumed */
    u32 inline_done;
    u32 host[64], copy[512], compute[4096]; /* the last value of each method */
};

struct object {
    u32 client, handle, class;
    u64 offset, size; /* in the memory file */
    u8 *bytes;
    struct channel *channel;
    struct object *next;
};

enum device_file { NOT_OURS, CONTROL_FILE, GPU_FILE, UVM_FILE };

struct descriptor {
    enum device_file file;
    u64 map_offset; /* what the next mmap of it shows */
    bool wants_events;
};

extern pthread_mutex_t gpu_lock;
extern const struct chip *chip;
extern int trace_level, memory_file;
extern struct descriptor descriptors[MAX_FDS];
extern struct object *objects;
extern u64 clock_ns;

/* objects.c */
void gpu_start(void);
struct object *object_find(u32 client, u32 handle);
void resource_ioctl(int fd, unsigned long request, void *parameters);
void uvm_ioctl(unsigned long request, void *parameters);
void *gpu_address(u64 address);

/* controls.c */
u32 control(u32 client, u32 handle, u32 command, void *parameters, u32 size);

/* channels.c */
void *run_channels(void *unused);
void semaphore_release(u64 address, u64 value, bool wide, bool with_time);
void interrupt(void);

/* grids.c */
enum grid_signal { GRID_SCHEDULE = 2, GRID_LOAD = 3, GRID_DECREMENT = 7 };
void grid_signal(u64 address, u32 signal);
