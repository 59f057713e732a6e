/* A file that rules are made from, and that its owner may be saving at any moment. */
#pragma once

#include "base/arena.h"
#include "base/clock.h"

#include <sys/stat.h>

#define LONGEST_WAIT_FOR_WRITER_NS MILLISECONDS(1500)

/* How long a file must rest if its writer cannot be seen, or may have closed it between two pieces. */
#define QUIET_NS MILLISECONDS(100)

/* How a path looked when it was read. It need not have existed. */
struct source_file {
    const char *path;
    bool exists;
    bool name_is_free; /* not even a symbolic link that leads nowhere has it */
    int passing_errno; /* if not 0, whether it exists is unknown */
    struct stat status;
    int64_t born;   /* tells a new file from an old one with its inode number; 0 if unknown */
    bool unsettled; /* it was so new that its time stamps could hide another change */

    /* Set if the trust in it rests on its directory. */
    const char *directory;
    uid_t directory_owner;
    mode_t directory_mode;
};

struct source_file source_file_look(const char *path);
bool source_file_changed(const struct source_file *source);

/* Whether its status changed within that time. */
bool source_file_is_newer(const struct source_file *source, int64_t ns);

/* Why a file cannot be taken as it is now. What was read of it earlier then stays in force. */
enum delay {
    DELAY_NONE,
    DELAY_ERROR,   /* a passing one */
    DELAY_CHANGED, /* under the reader */
    DELAY_WRITER,  /* someone has it open for writing */
    DELAY_QUIET,   /* it was written to a moment ago, and more may follow */
    DELAY_MISSING, /* some editors move the old file away before they write the new one */
};

struct source_reading {
    const char *path;
    const struct source_file *earlier; /* or NULL */
    size_t limit;
    bool (*is_wanted)(struct span start); /* if set and false of a large file, only that start is read */

    struct source_file source;
    struct span bytes;
    enum delay delay;
    bool may_be_growing; /* it is new, and there is no telling whether its writer has closed it */
};

/* Takes the first four fields and fills the others. Fails with a delay, or for good without one. */
bool source_read(struct arena *arena, struct source_reading *reading, struct error *err);

/* Sets the delay, and the error for a file that is still being written. False. */
bool source_await(struct source_reading *reading, enum delay delay, struct error *err);

/* Sleeps between two looks at a file that is being written. */
void source_pause(void);
