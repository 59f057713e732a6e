/* What in a replacement (the donor) stands for what in a target, and whether the two differ. */
#pragma once

#include "cubin/records.h"
#include "splice/scopes.h"

#define AMBIGUOUS UINT32_MAX /* in the place of an id: the target has several that could be meant */

/* From least to most different. */
enum likeness {
    LIKENESS_UNKNOWN,
    LIKENESS_SAME,  /* in code, attributes, relocation targets, data and callees */
    LIKENESS_MOVED, /* the same, but compiled for other slots of bank 4 */
    LIKENESS_CHANGED,
};

struct comparison {
    uint32_t namesake; /* target function, 0 or AMBIGUOUS */
    bool namesake_known;
    uint32_t stand_in; /* without a namesake: what the target's copy of a caller calls in its place */
    enum likeness likeness;
    const char *difference; /* the first that was found, as "code" or "attributes" */
};

/* One entry of bank 4, which the loader fills with an address. */
struct slot {
    uint32_t symbol; /* 0 if no relocation fills it */
    int64_t addend;
};

typedef LIST(struct slot) slot_list;

struct realignment {
    uint32_t symbol; /* the donor's */
    uint64_t alignment;
};

typedef LIST(struct realignment) realignment_list;

struct pairing {
    struct arena *arena;
    const struct cubin *target; /* with its names indexed */
    const struct cubin *donor;
    struct comparison *comparisons; /* by donor function id */
    struct scopes scopes;
    const bool *unedited; /* by donor symbol, as its link hints say; made by pairing_compare() on first need */
    realignment_list realigned;
    bool carrier_sought; /* pairing_compare() has looked for a kernel whose splice applies those */
    slot_list target_slots, donor_slots;
    uint32_t misplaced_constant; /* a donor symbol whose place in bank 3 the target uses for something else */
};

struct pairing pairing_begin(struct arena *arena, const struct cubin *target, const struct cubin *donor);

/* ---- pairing.c: names and data ---- */

/* The target function of the same name or key, unless it is another file's static; 0 or AMBIGUOUS. */
uint32_t pairing_namesake(struct pairing *pairing, uint32_t donor_function);

/* Likewise for a module-level variable or an undefined symbol. */
uint32_t pairing_namesake_symbol(const struct pairing *pairing, uint32_t donor_symbol);

/* A string or table in the target with the same contents, or 0. */
uint32_t pairing_equal_data(const struct pairing *pairing, uint32_t donor_symbol);

/* Whether the two name the same thing. Functions go by name; their bodies are not compared. */
bool pairing_same_referent(const struct pairing *pairing, uint32_t target_symbol, uint32_t donor_symbol);

bool pairing_same_slot(const struct pairing *pairing, size_t target_slot, size_t donor_slot);

/* Refuses a variable that both modules define, but with another size, memory space or initialiser. */
bool pairing_check_variable(const struct pairing *pairing, uint32_t target_symbol, uint32_t donor_symbol,
                            struct error *err);
bool pairing_check_variables(const struct pairing *pairing, struct error *err);

/* What pairing_check_variables() would refuse, without the way out; NULL if nothing. */
const char *pairing_variable_difference(const struct pairing *pairing);

/* Defined at module level, in global, constant or shared memory. */
bool symbol_is_variable(const struct cubin *cubin, const struct symbol *symbol);

/* The most that code compiled with it can rely on. */
uint64_t variable_alignment(const struct cubin *cubin, const struct symbol *symbol);

/* Its initialiser; no data, but its size, if it starts as zeros. False if it lies outside its section. */
bool variable_bytes(const struct cubin *cubin, const struct symbol *symbol, struct span *bytes);

/* ---- compare.c: functions ---- */

/* How the donor's function compares with its namesake. Without one it is LIKENESS_CHANGED. */
const struct comparison *pairing_compare(struct pairing *pairing, uint32_t donor_function);
