/* Makes the device files seem to exist, by standing before the libc calls that libcuda makes. Touches nothing in /dev.
 */
#include "simgpu.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <unistd.h>

struct descriptor descriptors[MAX_FDS];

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
    for (size_t i = 0; path && i < sizeof nodes / sizeof *nodes; i++)
        if (!strcmp(path, nodes[i].path) || !strcmp(path, nodes[i].link))
            return &nodes[i];
    return NULL;
}

static enum device_file file_of(int fd)
{
    return fd >= 0 && fd < MAX_FDS ? descriptors[fd].file : NOT_OURS;
}

EXPORT int open(const char *path, int flags, ...)
{
    const struct node *node = node_at(path);
    va_list more;

    va_start(more, flags);
    const int mode = va_arg(more, int);
    va_end(more);
    if (!node)
        return syscall(SYS_openat, AT_FDCWD, path, flags, mode);

    pthread_mutex_lock(&gpu_lock);
    gpu_start();
    const int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK); /* the driver polls it for interrupts */
    if (fd >= 0 && fd < MAX_FDS)
        descriptors[fd] = (struct descriptor){.file = node->file};
    pthread_mutex_unlock(&gpu_lock);
    return fd;
}
EXPORT int open64(const char *, int, ...) __attribute__((alias("open")));

EXPORT int close(int fd)
{
    if (file_of(fd))
        descriptors[fd] = (struct descriptor){0};
    return syscall(SYS_close, fd);
}

EXPORT int ioctl(int fd, unsigned long request, ...)
{
    va_list more;

    va_start(more, request);
    void *parameters = va_arg(more, void *);
    va_end(more);
    if (!file_of(fd))
        return syscall(SYS_ioctl, fd, request, parameters);

    pthread_mutex_lock(&gpu_lock);
    if (file_of(fd) == UVM_FILE)
        uvm_ioctl(request, parameters);
    else
        resource_ioctl(fd, request, parameters);
    pthread_mutex_unlock(&gpu_lock);
    return 0;
}

EXPORT void *mmap(void *at, size_t size, int protection, int flags, int fd, off_t offset)
{
    const enum device_file file = flags & MAP_ANONYMOUS ? NOT_OURS : file_of(fd);

    if (file == UVM_FILE) /* managed memory: the GPU uses the same addresses */
        return (void *)syscall(SYS_mmap, at, size, protection, (flags & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS, -1,
                               0);
    if (file)
        return (void *)syscall(SYS_mmap, at, size, protection, flags, memory_file, descriptors[fd].map_offset);
    return (void *)syscall(SYS_mmap, at, size, protection, flags, fd, offset);
}
EXPORT void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

EXPORT int __xstat(int version, const char *path, struct stat *status)
{
    const struct node *node = node_at(path);

    (void)version;
    if (!node)
        return stat(path, status);
    *status = (struct stat){.st_mode = S_IFCHR | 0666, .st_rdev = makedev(node->major, node->minor)};
    return 0;
}
EXPORT int __xstat64(int, const char *, struct stat *) __attribute__((alias("__xstat")));

EXPORT int access(const char *path, int mode)
{
    return node_at(path) || !strncmp(path, "/sys/module/nvidia", 18) ? 0 : syscall(SYS_faccessat, AT_FDCWD, path, mode);
}

/* As root, libcuda would make the nodes and their links. */
EXPORT int __xmknod(int version, const char *path, mode_t mode, dev_t *device)
{
    (void)version;
    return strncmp(path, "/dev/", 5) ? mknod(path, mode, *device) : (errno = EPERM, -1);
}

EXPORT int symlink(const char *target, const char *path)
{
    return node_at(path) ? 0 : symlinkat(target, AT_FDCWD, path);
}

EXPORT int remove(const char *path)
{
    return node_at(path) ? 0 : ((int (*)(const char *))dlsym(RTLD_NEXT, "remove"))(path);
}

EXPORT FILE *fopen(const char *path, const char *mode)
{
    static char *const texts[][2] = {
        {"/proc/modules", "nvidia_uvm 1 0 - Live 0x0\nnvidia 1 0 - Live 0x0\n"},
        {"/proc/devices", "Character devices:\n195 nvidia\n195 nvidiactl\n510 nvidia-uvm\n\nBlock devices:\n"},
        {"/proc/driver/nvidia/params",
         "ModifyDeviceFiles: 0\nDeviceFileUID: 0\nDeviceFileGID: 0\nDeviceFileMode: 438\n"},
    };

    for (size_t i = 0; path && i < sizeof texts / sizeof *texts; i++)
        if (!strcmp(path, texts[i][0]))
            return fmemopen(texts[i][1], strlen(texts[i][1]), "r");
    return ((FILE * (*)(const char *, const char *)) dlsym(RTLD_NEXT, "fopen"))(path, mode);
}
