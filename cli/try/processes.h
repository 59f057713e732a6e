/*
 * `try` works as two processes, so that whichever is killed, the other cleans up. The front one stays with the program
 * in the terminal's group, and passes signals on. The keeper starts the program and the jobs, and adopts their orphans.
 */
#pragma once

#include "base/arena.h"

#include <sys/types.h>

/* Comes first, so that no signal can leave a file behind. */
void processes_block_signals(void);

/* True in the keeper. In the front process it returns once everything has ended, with the keeper's wait status. */
bool processes_split(int *wait_status);

struct child {
    pid_t pid; /* 0 unless it runs */
    int status;
};

/* `prepare` runs in the child, and may change its environment. `exit_status` is set on failure. */
bool program_start(struct arena *arena, const text_list *words, arena_work *prepare, void *context,
                   struct child *program, int *exit_status, struct error *err);

/* Runs this command again, with those arguments. Its streams go to the two files. */
bool job_start(struct arena *arena, const text_list *arguments, const char *output, const char *messages,
               const char *temporary_directory, struct child *job, struct error *err);
void job_cancel(struct child *job);

/* Waits a moment. It passes signals on to the program, and notes the end of either child. Gives a signal, or 0. */
int processes_wait(struct child *program, struct child *job);

/* Ends every descendant, kindly at first. */
void processes_end_all(void);
