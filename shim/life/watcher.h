/* The one thread that we start, and only under `live`. It follows the directory and reports timings. */
#pragma once

/* Also tells it that a module has been loaded, which may have missed a change. */
void watcher_start(void);

/* Waits until it has finished what it is doing. */
void watcher_stop(void);

/* In a forked child, which has no such thread. */
void watcher_forget(void);
