#include "base/writers.h"

#include "base/span.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <signal.h>
#include <unistd.h>

#define ZFS_MAGIC 0x2fc12fc1
#define BCACHEFS_MAGIC 0xca451a4e

/* Linux sends it for nothing else, so one that is pending is ours to take. */
#define LEASE_SIGNAL SIGSTKFLT

bool file_system_is_local(const struct statfs *system)
{
    static const uint32_t local[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC, BTRFS_SUPER_MAGIC,
                                     F2FS_SUPER_MAGIC, ZFS_MAGIC,       BCACHEFS_MAGIC,
                                     TMPFS_MAGIC,      RAMFS_MAGIC,     OVERLAYFS_SUPER_MAGIC};

    for (size_t i = 0; i < COUNT_OF(local); i++)
        if ((uint32_t)system->f_type == local[i])
            return true;
    return false;
}

/*
 * A read lease is denied while the file has a writer. It is given up at once, since a writer's open() waits for that.
 * Such an open() also raises a signal, which is therefore aimed at this thread alone, blocked, and taken.
 */
static enum writers try_lease(int fd)
{
    const struct f_owner_ex this_thread = {F_OWNER_TID, gettid()};
    sigset_t all, before, ours;

    if (fcntl(fd, F_SETOWN_EX, &this_thread) != 0 || fcntl(fd, F_SETSIG, LEASE_SIGNAL) != 0)
        return WRITERS_UNKNOWN;
    sigfillset(&all);
    sigemptyset(&ours);
    sigaddset(&ours, LEASE_SIGNAL);
    pthread_sigmask(SIG_BLOCK, &all, &before);

    enum writers writers = WRITERS_UNKNOWN;
    if (fcntl(fd, F_SETLEASE, F_RDLCK) == 0) {
        writers = WRITERS_NONE;
        fcntl(fd, F_SETLEASE, F_UNLCK);
        sigtimedwait(&ours, NULL, &(struct timespec){0});
    } else if (errno == EAGAIN) {
        writers = WRITERS_SOME;
    }
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return writers;
}

enum writers file_writers(int fd)
{
    struct statfs system;

    /* NFS and SMB deny leases for reasons of their own, and FUSE grants them without knowing of remote writers. */
    return fstatfs(fd, &system) == 0 && file_system_is_local(&system) ? try_lease(fd) : WRITERS_UNKNOWN;
}
