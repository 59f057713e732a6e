#include "rules/source.h"

#include "base/file.h"
#include "base/writers.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* Time stamps move in steps of a few milliseconds, or on some file systems of whole seconds. */
#define SETTLING_NS MILLISECONDS(12)
#define COARSE_SETTLING_NS MILLISECONDS(2000)

#define PAUSE_NS MILLISECONDS(5)
#define START_BYTES 4096u
#define LARGE_FILE_BYTES 65536

static bool changed_near(const struct source_file *source, int64_t time, int64_t ns)
{
    const struct timespec *changed = &source->status.st_ctim;

    /* The seconds are compared first, so that an absurd time stamp cannot overflow the nanoseconds. */
    return source->exists && llabs(time / MILLISECONDS(1000) - changed->tv_sec) < 10 &&
           llabs(time - changed->tv_sec * MILLISECONDS(1000) - changed->tv_nsec) < ns;
}

bool source_file_is_newer(const struct source_file *source, int64_t ns)
{
    return changed_near(source, clock_ns(CLOCK_REALTIME), ns);
}

static bool is_unsettled(const struct source_file *source, int64_t began)
{
    const int64_t settling = source->status.st_ctim.tv_nsec ? SETTLING_NS : COARSE_SETTLING_NS;

    return changed_near(source, began, settling) || source_file_is_newer(source, settling);
}

static struct source_file status_of(const char *path)
{
    struct source_file source = {.path = path};

    source.exists = stat(path, &source.status) == 0;
    source.passing_errno = !source.exists && errno_is_passing(errno) ? errno : 0;
    return source;
}

struct source_file source_file_look(const char *path)
{
    const int64_t began = clock_ns(CLOCK_REALTIME);
    struct source_file source = status_of(path);

    source.unsettled = is_unsettled(&source, began);
    source.name_is_free = !source.exists && lstat(path, &(struct stat){0}) != 0 && errno == ENOENT;
    return source;
}

bool source_file_changed(const struct source_file *source)
{
    const struct source_file now = status_of(source->path);
    struct stat directory;

    if (now.passing_errno || now.exists != source->exists)
        return true;
    if (source->directory && (stat(source->directory, &directory) != 0 || directory.st_uid != source->directory_owner ||
                              directory.st_mode != source->directory_mode))
        return true;
    return now.exists && !file_status_equal(&now.status, &source->status);
}

static int64_t birth_time(int fd)
{
    struct statx status;

    if (statx(fd, "", AT_EMPTY_PATH, STATX_BTIME, &status) != 0 || !(status.stx_mask & STATX_BTIME))
        return 0;
    return (int64_t)((uint64_t)status.stx_btime.tv_sec * MILLISECONDS(1000) + status.stx_btime.tv_nsec);
}

/* Renaming a file, or setting its mode or times, moves only one of the stamps. A writer does those last. */
static bool was_just_written(const struct source_file *source)
{
    return !file_time_is_before(source->status.st_mtim, source->status.st_ctim) &&
           source_file_is_newer(source, QUIET_NS);
}

static bool was_overwritten(const struct source_file *source, const struct source_file *earlier)
{
    return earlier && earlier->exists && source->status.st_dev == earlier->status.st_dev &&
           source->status.st_ino == earlier->status.st_ino && source->born == earlier->born &&
           !file_status_equal(&source->status, &earlier->status);
}

bool source_await(struct source_reading *reading, enum delay delay, struct error *err)
{
    reading->delay = delay;
    return failed_for_now(err, "%s: it is still being written", reading->path);
}

static bool read_bytes(struct arena *arena, struct source_reading *reading, const struct open_file *file,
                       struct error *err)
{
    if (reading->is_wanted && file->status.st_size > LARGE_FILE_BYTES) {
        if (!file_read_start(arena, file, START_BYTES, &reading->bytes, err))
            return false;
        if (!reading->is_wanted(reading->bytes))
            return true;
        if (lseek(*file->fd, 0, SEEK_SET) != 0)
            return failed_by_errno(err, "%s: %m", file->path);
    }
    return file_read_whole(arena, file, reading->limit, &reading->bytes, err);
}

static bool read_if_at_rest(struct arena *arena, struct source_reading *reading, const struct open_file *file,
                            struct error *err)
{
    const struct source_file *source = &reading->source;
    const bool just_written = was_just_written(source);
    const enum writers writers = file_writers(*file->fd);

    if (writers == WRITERS_SOME)
        return source_await(reading, DELAY_WRITER, err);
    /* A file that open() creates is there a moment before it counts as open. */
    if (just_written && (!source->status.st_size || was_overwritten(source, reading->earlier)))
        return source_await(reading, DELAY_QUIET, err);
    reading->may_be_growing = just_written && writers == WRITERS_UNKNOWN;
    if (!read_bytes(arena, reading, file, err))
        return false;
    /* A writer that came during the read shows in the time stamps, unless they were still in the same step. */
    return !source->unsettled || file_writers(*file->fd) != WRITERS_SOME || source_await(reading, DELAY_WRITER, err);
}

bool source_read(struct arena *arena, struct source_reading *reading, struct error *err)
{
    const int64_t began = clock_ns(CLOCK_REALTIME);
    struct source_file *source = &reading->source;
    struct open_file file;

    if (!file_open(arena, reading->path, &file, err)) {
        file_close(&file);
        *source = source_file_look(reading->path);
        source->unsettled |= is_unsettled(source, began);
        reading->delay = err->passing ? DELAY_ERROR : DELAY_NONE;
        return false;
    }
    *source = (struct source_file){
        .path = reading->path, .exists = true, .status = file.status, .born = birth_time(*file.fd)};
    source->unsettled = is_unsettled(source, began);

    const bool ok = read_if_at_rest(arena, reading, &file, err);
    file_close(&file);
    if (!ok && err->passing && !reading->delay)
        reading->delay = source_file_changed(source) ? DELAY_CHANGED : DELAY_ERROR;
    return ok;
}

void source_pause(void)
{
    nanosleep(&(struct timespec){0, PAUSE_NS}, NULL);
}
