/*
 * inotify is used for one thing: while its queue is empty, the files that it watches need no look. Whatever it cannot
 * vouch for is looked at every time, so losing it costs only speed.
 */
#include "replacements/overwrites.h"

#include "base/file.h"
#include "base/writers.h"

#include <fcntl.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/inotify.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define MOST_FILES_WITHOUT_QUEUE 16u

/* A write through a mapping shows only when that is closed. */
#define CHANGES (IN_MODIFY | IN_ATTRIB | IN_CLOSE_WRITE | IN_MOVE_SELF | IN_DELETE_SELF | IN_DONT_FOLLOW)

/*
 * A host may close our descriptor and get its number for something else, and fstat() cannot tell one inotify queue from
 * another. So ours is marked with the signal that it would send under O_ASYNC, which it never has.
 */
#define QUEUE_MARK SIGWINCH

/* The process in which a thread is using `watch`, or 0. A forked child does not wait for its parent's threads. */
static _Atomic pid_t used_in;

static struct {
    int queue;                          /* or -1 */
    pid_t owner;                        /* a child shares the queue, and must not empty it */
    uint64_t serial;                    /* of the snapshot that the rest is about, or 0 */
    size_t *unwatched, unwatched_count; /* positions among its files */
} watch = {.queue = -1};

static bool queue_is_open(void)
{
    return watch.queue >= 0 && fcntl(watch.queue, F_GETSIG) == QUEUE_MARK;
}

static bool queue_is_empty(void)
{
    int bytes;

    return queue_is_open() && ioctl(watch.queue, FIONREAD, &bytes) == 0 && bytes == 0;
}

static void close_queue(void)
{
    if (queue_is_open())
        close(watch.queue);
    watch.queue = -1;
}

static void open_queue(void)
{
    const int first = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);

    /* Not on a standard descriptor that the host has closed, and means to fill. */
    watch.queue = first < 0 ? -1 : fcntl(first, F_DUPFD_CLOEXEC, STDERR_FILENO + 1);
    if (first >= 0)
        close(first);
    if (watch.queue >= 0 && fcntl(watch.queue, F_SETSIG, QUEUE_MARK) != 0) {
        close(watch.queue);
        watch.queue = -1;
    }
}

static void empty_queue(void)
{
    char events[1024];

    while (queue_is_open() && read(watch.queue, events, sizeof events) > 0)
        continue;
}

struct device {
    bool known, local;
    dev_t number;
};

static bool is_local(const struct source_file *source, struct device *last)
{
    struct statfs system;

    if (!last->known || last->number != source->status.st_dev)
        *last = (struct device){true, statfs(source->path, &system) == 0 && file_system_is_local(&system),
                                source->status.st_dev};
    return last->local;
}

/*
 * The status is compared after the watch is set, so that no change falls between. A symbolic link never passes, which
 * is right: it can be pointed elsewhere without an event.
 */
static bool watch_file(const struct source_file *source, struct device *last, bool *out_of_watches)
{
    struct stat status;

    if (watch.queue < 0 || !source->exists || !is_local(source, last))
        return false;
    if (inotify_add_watch(watch.queue, source->path, CHANGES) < 0) {
        *out_of_watches |= errno == ENOSPC;
        return false;
    }
    return lstat(source->path, &status) == 0 && file_status_equal(&status, &source->status);
}

static bool watch_files(const struct snapshot *snapshot, pid_t self)
{
    struct device last = {0};
    bool out_of_watches = false;

    watch.serial = watch.unwatched_count = 0;

    size_t *old = watch.unwatched;
    watch.unwatched = calloc(snapshot->files.count, sizeof *watch.unwatched);
    free(old);
    if (!watch.unwatched)
        return false;
    if (watch.owner != self)
        close_queue();
    if (!queue_is_open())
        open_queue();
    watch.owner = self;
    empty_queue();
    for (size_t i = 0; i < snapshot->files.count; i++)
        if (!watch_file(&snapshot->files.items[i]->source, &last, &out_of_watches))
            watch.unwatched[watch.unwatched_count++] = i;
    /* The user's other programs draw on the same allowance. */
    if (out_of_watches)
        close_queue();
    watch.serial = snapshot->serial;
    return true;
}

static bool look_with_queue(const struct snapshot *snapshot, pid_t self)
{
    const bool holds = watch.serial == snapshot->serial && watch.owner == self && (watch.queue < 0 || queue_is_empty());

    if ((!holds && !watch_files(snapshot, self)) || watch.queue < 0)
        return snapshot_files_changed(snapshot);
    for (size_t i = 0; i < watch.unwatched_count; i++)
        if (source_file_changed(&snapshot->files.items[watch.unwatched[i]]->source))
            return true;
    return false;
}

bool overwrites_found(const struct snapshot *snapshot)
{
    if (snapshot->files.count <= MOST_FILES_WITHOUT_QUEUE)
        return snapshot_files_changed(snapshot);

    const pid_t self = getpid();
    if (atomic_exchange(&used_in, self) == self)
        return snapshot_files_changed(snapshot);

    const bool found = look_with_queue(snapshot, self);
    used_in = 0;
    return found;
}
