/*
 * Makes the device files seem to exist, by standing before the libc calls that libcuda makes. It touches nothing in
 * /dev.
 */
#include "simgpu.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

/* Defines libc's `name` under another, since libc's header promises that no path is null, and programs pass one. */
#define REPLACES(name) __asm__(#name) EXPORT
#define ALSO_REPLACES(name, other) __asm__(#name) __attribute__((alias(#other))) EXPORT

int our_open(const char *path, int flags, ...) REPLACES(open);
int our_open64(const char *path, int flags, ...) ALSO_REPLACES(open64, open);
int our_stat(int version, const char *path, struct stat *status) REPLACES(__xstat);
int our_stat64(int version, const char *path, struct stat *status) ALSO_REPLACES(__xstat64, __xstat);
int our_mknod(int version, const char *path, mode_t mode, const dev_t *device) REPLACES(__xmknod);
int our_access(const char *path, int mode) REPLACES(access);
int our_symlink(const char *target, const char *path) REPLACES(symlink);
int our_remove(const char *path) REPLACES(remove);
FILE *our_fopen(const char *path, const char *mode) REPLACES(fopen);
EXPORT void *mmap64(void *at, size_t size, int protection, int flags, int fd, off64_t offset)
    __attribute__((alias("mmap")));

struct open_file open_files[MAX_FDS];

static const struct node {
    const char *path, *link;
    enum device_file file;
    unsigned major, minor;
} nodes[] = {
    {"/dev/nvidiactl", "/dev/char/195:255", CONTROL_FILE, 195, 255},
    {"/dev/nvidia0", "/dev/char/195:0", GPU_FILE, 195, 0},
    {"/dev/nvidia-uvm", "/dev/char/510:0", UVM_FILE, 510, 0},
    {"/dev/nvidia-uvm-tools", "/dev/char/510:1", UVM_FILE, 510, 1},
};

static const struct node *node_at(const char *path)
{
    for (size_t i = 0; path && i < COUNT(nodes); i++)
        if (!strcmp(path, nodes[i].path) || !strcmp(path, nodes[i].link))
            return &nodes[i];
    return NULL;
}

static bool starts_with(const char *path, const char *prefix)
{
    return path && !strncmp(path, prefix, strlen(prefix));
}

static enum device_file file_of(int fd)
{
    return fd >= 0 && fd < MAX_FDS ? open_files[fd].file : NOT_OURS;
}

void interrupt(void)
{
    for (int fd = 0; fd < MAX_FDS; fd++)
        if (open_files[fd].wants_events)
            eventfd_write(fd, 1);
}

int our_open(const char *path, int flags, ...)
{
    const struct node *node = node_at(path);
    va_list more;

    va_start(more, flags);
    const int mode = va_arg(more, int);
    va_end(more);
    if (!node)
        return (int)syscall(SYS_openat, AT_FDCWD, path, flags, mode);

    gpu_lock();
    gpu_start();
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); /* the driver polls it for interrupts */
    if (fd >= MAX_FDS)
        stop("the program has more than %d files open", MAX_FDS);
    if (fd >= 0)
        open_files[fd] = (struct open_file){.file = node->file};
    gpu_unlock();
    return fd;
}

/* Takes no lock, since a child closes what it has inherited, and the lock's holder is not in the child. */
EXPORT int close(int fd)
{
    if (file_of(fd))
        open_files[fd] = (struct open_file){0};
    return (int)syscall(SYS_close, fd);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list more;

    va_start(more, request);
    void *parameters = va_arg(more, void *);
    va_end(more);
    if (!file_of(fd))
        return (int)syscall(SYS_ioctl, fd, request, parameters);

    gpu_lock();
    if (file_of(fd) == UVM_FILE)
        uvm_ioctl(request, parameters);
    else
        resource_ioctl(fd, request, parameters);
    gpu_unlock();
    return 0;
}

EXPORT void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    const enum device_file file = flags & MAP_ANONYMOUS ? NOT_OURS : file_of(fd);

    if (flags & MAP_FIXED)
        managed_forget((u64)at, size);
    if (file == NOT_OURS)
        return (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset);
    if (file != UVM_FILE)
        return (void *)syscall(SYS_mmap, at, size, protection, flags, memory_file, open_files[fd].map_offset);

    void *made =
        (void *)syscall(SYS_mmap, at, size, protection, (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (made != MAP_FAILED) {
        gpu_lock();
        managed_add((u64)made, size);
        gpu_unlock();
    }
    return made;
}

EXPORT int munmap(void *at, size_t size)
{
    managed_forget((u64)at, size);
    return (int)syscall(SYS_munmap, at, size);
}

/* Python's os._exit, for one, runs no destructor. */
EXPORT void _exit(int status)
{
    gpu_drain();
    for (;;)
        syscall(SYS_exit_group, status);
}

int our_stat(int version, const char *path, struct stat *status)
{
    const struct node *node = node_at(path);

    (void)version;
    if (!node)
        return (int)syscall(SYS_newfstatat, AT_FDCWD, path, status, 0);
    *status = (struct stat){.st_mode = S_IFCHR | DEFFILEMODE, .st_rdev = makedev(node->major, node->minor)};
    return 0;
}

int our_access(const char *path, int mode)
{
    if (node_at(path) || starts_with(path, "/sys/module/nvidia"))
        return 0;
    return (int)syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

/* As root, libcuda would make the nodes and their links. */
int our_mknod(int version, const char *path, mode_t mode, const dev_t *device)
{
    (void)version;
    if (!starts_with(path, "/dev/"))
        return (int)syscall(SYS_mknodat, AT_FDCWD, path, mode, *device);
    errno = EPERM;
    return -1;
}

int our_symlink(const char *target, const char *path)
{
    return node_at(path) ? 0 : (int)syscall(SYS_symlinkat, target, AT_FDCWD, path);
}

int our_remove(const char *path)
{
    if (node_at(path) || !syscall(SYS_unlinkat, AT_FDCWD, path, 0))
        return 0;
    return errno == EISDIR ? (int)syscall(SYS_unlinkat, AT_FDCWD, path, AT_REMOVEDIR) : -1;
}

/* Goes on under libc's other name for it: dlsym would take the dynamic loader's lock inside the driver's calls. */
FILE *our_fopen(const char *path, const char *mode)
{
    static char *const texts[][2] = {
        {"/proc/modules", "nvidia_uvm 1 0 - Live 0x0\nnvidia 1 0 - Live 0x0\n"},
        {"/proc/devices", "Character devices:\n195 nvidia\n195 nvidiactl\n510 nvidia-uvm\n\nBlock devices:\n"},
        {"/proc/driver/nvidia/params",
         "ModifyDeviceFiles: 0\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n"},
    };

    for (size_t i = 0; path && i < COUNT(texts); i++)
        if (!strcmp(path, texts[i][0]))
            return fmemopen(texts[i][1], strlen(texts[i][1]), "r");
    return fopen64(path, mode);
}
