/*
 * libcubinsplice: replaces functions in a cubin, in memory, as a rebuild or a relink would have.
 *
 * It needs no driver, reads no environment, prints nothing and keeps no global state. Any number of threads may use
 * one cubin through const pointers at once. Every `error` may be NULL.
 */
#ifndef CUBINSPLICE_H
#define CUBINSPLICE_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

typedef enum cubinsplice_status {
    CUBINSPLICE_OK,
    CUBINSPLICE_REFUSED, /* the result could not be shown to be right */
    CUBINSPLICE_INVALID, /* a malformed cubin or argument */
    CUBINSPLICE_NO_MEMORY,
    CUBINSPLICE_NOT_FOUND, /* no function of that name, or no item at that index */
    CUBINSPLICE_TOO_SMALL  /* the output's `size` says how much room is needed */
} cubinsplice_status;

typedef struct cubinsplice_error {
    char message[1024]; /* what, why, and the way out */
} cubinsplice_error;

const char *cubinsplice_status_name(cubinsplice_status status);
const char *cubinsplice_version(void);

/*
 * Blocks must be aligned to 16 bytes. `release` may be NULL, for an allocator that is reset as a whole. A NULL
 * allocator means malloc. libelf, which reads the section table, uses malloc regardless and frees before we return.
 */
typedef struct cubinsplice_allocator {
    void *(*allocate)(void *context, size_t size);
    void (*release)(void *context, void *block);
    void *context;
} cubinsplice_allocator;

/*
 * With `data` set, the result goes there, and nothing is written unless all of it is right and fits. It must not
 * overlap an input. With `data` NULL, it is set to a block from the call's allocator, which the caller releases.
 */
typedef struct cubinsplice_output {
    void *data;
    size_t capacity;
    size_t size;
} cubinsplice_output;

/* ---- Opening and reading ---- */

typedef struct cubinsplice_cubin cubinsplice_cubin;

/* Checks and indexes a cubin, once for any number of splices. `image` must stay as it is until cubinsplice_close(). */
cubinsplice_status cubinsplice_open(const void *image, size_t size, const cubinsplice_allocator *allocator,
                                    cubinsplice_cubin **cubin, cubinsplice_error *error);
void cubinsplice_close(cubinsplice_cubin *cubin);

typedef struct cubinsplice_info {
    unsigned sm;       /* 90 for sm_90 and sm_90a */
    int arch_specific; /* the `a` suffix */
    unsigned abi;      /* 7 or 8 */
    int relocatable;
    int has_mercury;
    size_t size;
    size_t function_count, section_count, symbol_count, note_count;
} cubinsplice_info;

typedef struct cubinsplice_function {
    const char *name;
    int is_kernel;
    uint64_t code_hash; /* of its instructions; the first half of a pin */
    size_t code_size;
    unsigned registers, stack, shared;
} cubinsplice_function;

typedef struct cubinsplice_section {
    const char *name;
    uint32_t type;
    uint64_t flags;
    uint32_t link, info, alignment;
    const void *data; /* NULL if it takes no room in the file */
    size_t size;
} cubinsplice_section;

typedef struct cubinsplice_symbol {
    const char *name;
    uint64_t value, size;
    uint32_t section; /* an index, SHN_UNDEF or SHN_ABS; the driver refuses .nv.reservedSmem.* in SHN_ABS */
    unsigned char binding, type, other;
} cubinsplice_symbol;

typedef struct cubinsplice_note {
    const char *section;
    const char *owner;
    uint32_t type;
    const void *data;
    size_t size;
} cubinsplice_note;

/* Sections and symbols have their ELF indices. The pointers last until the cubin is changed or closed. */
cubinsplice_info cubinsplice_get_info(const cubinsplice_cubin *cubin);
cubinsplice_status cubinsplice_get_function(const cubinsplice_cubin *cubin, size_t index,
                                            cubinsplice_function *function);
cubinsplice_status cubinsplice_find_function(const cubinsplice_cubin *cubin, const char *name,
                                             cubinsplice_function *function);
cubinsplice_status cubinsplice_get_section(const cubinsplice_cubin *cubin, size_t index, cubinsplice_section *section);
cubinsplice_status cubinsplice_get_symbol(const cubinsplice_cubin *cubin, size_t index, cubinsplice_symbol *symbol);
cubinsplice_status cubinsplice_get_note(const cubinsplice_cubin *cubin, size_t index, cubinsplice_note *note);

/* ---- Splicing ---- */

enum {
    CUBINSPLICE_EXACT_SIZE = 1, /* refuse a body of another length */
    CUBINSPLICE_SEPARATE = 2    /* the device functions' callers were compiled in other files */
};

typedef struct cubinsplice_report {
    const char *name; /* the target's; lasts as long as the target */
    size_t old_size, new_size;
    unsigned old_registers, new_registers;
    unsigned old_stack, new_stack;
    unsigned old_shared, new_shared;
} cubinsplice_report;

typedef struct cubinsplice_replacement {
    const void *image; /* a cubin: whole-program, relocatable or linked */
    size_t size;
    const char *const *names; /* of its functions to take; NULL takes each that the target has too */
    size_t name_count;
    unsigned flags;
    cubinsplice_report *reports; /* may be NULL; filled in the order of `names`, or else of the replacement */
    size_t report_capacity;
    size_t spliced; /* set to the number of functions taken */
} cubinsplice_replacement;

/* Applies the replacements in order, all or none. The target does not change. */
cubinsplice_status cubinsplice_splice(const cubinsplice_cubin *target, cubinsplice_replacement *replacements,
                                      size_t count, const cubinsplice_allocator *allocator, cubinsplice_output *output,
                                      cubinsplice_error *error);

/* ---- Editing ---- */

/*
 * Each copies what it is given, and on failure changes nothing. No other thread may use the cubin meanwhile. A new
 * section goes among its kind, so later sections' indices rise. `index` may be NULL.
 */
cubinsplice_status cubinsplice_add_section(cubinsplice_cubin *cubin, const cubinsplice_section *section, size_t *index,
                                           cubinsplice_error *error);
cubinsplice_status cubinsplice_add_symbol(cubinsplice_cubin *cubin, const cubinsplice_symbol *symbol, size_t *index,
                                          cubinsplice_error *error);
cubinsplice_status cubinsplice_add_note(cubinsplice_cubin *cubin, const cubinsplice_note *note,
                                        cubinsplice_error *error);

cubinsplice_status cubinsplice_write(const cubinsplice_cubin *cubin, const cubinsplice_allocator *allocator,
                                     cubinsplice_output *output, cubinsplice_error *error);

#pragma GCC visibility pop

#ifdef __cplusplus
}
#endif

#endif
