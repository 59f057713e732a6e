/* Finding functions without meeting our own wrappers. All of these take the dynamic loader's lock. */
#pragma once

#if defined(__x86_64__)
#define FIRST_DLSYM_VERSION "GLIBC_2.2.5"
#else
#define FIRST_DLSYM_VERSION "GLIBC_2.17"
#endif

typedef void *dlsym_function(void *handle, const char *name);

/* glibc's own dlsym on a handle, past any other preload's. */
void *plain_dlsym(void *handle, const char *name);

/* The export of libcuda.so.1; NULL if it is not loaded or lacks the name. */
void *driver_export(const char *name);

/* What a call of this name would have reached without us: a later preload's definition, or the driver's. */
void *next_definition(const char *name);
