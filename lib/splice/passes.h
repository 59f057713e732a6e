/*
 * The state of one splice, and the passes that splice.c runs over it. The target is the program's cubin, the donor is
 * the replacement's, and the result starts as a copy of the target. Where code has two of a thing, `ours` is the
 * target's and `theirs` the donor's.
 */
#pragma once

#include "cubin/call_graph.h"
#include "splice/splice.h"

#define LINK_IT "link it first, as `cubinshim build` and `nvcc -dlink -cubin` do, and replace the calling kernels"

/* One function of the donor on its way into the result. */
struct move {
    uint32_t donor;  /* function id there */
    uint32_t result; /* function id in the result; past the target's, it is a new callee */
};

struct splice {
    struct arena *arena;
    struct error *err;
    struct pairing *pairing;
    const struct cubin *target, *donor;
    struct cubin *result;
    bool links; /* relocatable code goes into a finished module */

    const struct splice_pair *pairs;
    size_t pair_count;
    size_t culprit; /* the pair to blame for a refusal, or `pair_count` for none */

    LIST(struct move) moves; /* the pairs come first */
    uint32_t *destination;   /* donor function -> result function, 0 if it stays behind */
    uint32_t *source;        /* result function -> donor function, 0 if it is the target's */
    uint32_t *symbol_map;    /* donor symbol -> result symbol, 0 until bound */
    id_list spare_symbols;   /* blanked, and free for new ones */
    id_list unfilled;        /* donor variables that have a place in the result, but not their pointers yet */
    struct table added_names;
    struct bank_plan *banks; /* made by plan_constant_banks() */

    const bool *real_address_users;              /* by donor function id; made on first need */
    struct call_graph target_calls, donor_calls; /* through splice_target_calls() and splice_donor_calls() */
};

/* ---- moves.c ---- */

void splice_add_move(struct splice *s, uint32_t donor_function, uint32_t result_function);
struct call_graph *splice_target_calls(struct splice *s);
struct call_graph *splice_donor_calls(struct splice *s);

/* Whether a symbol of the target belongs to a function whose old body is gone. */
static inline bool splice_drops_symbol(const struct splice *s, uint32_t target_symbol)
{
    const uint32_t owner = symbol_at(s->target, target_symbol)->owner;

    return s->source[owner] || function_at(s->result, owner)->removed;
}

/* ---- The passes, in order ---- */

bool check_pairs(struct splice *s);
bool check_device_functions(struct splice *s);
bool plan_constant_banks(struct splice *s);
bool check_function_pointers(struct splice *s, const struct move *move);
bool check_content(struct splice *s, const struct move *move);
bool transplant(struct splice *s, const struct move *move);
bool move_bank_offsets(struct splice *s, const struct move *move);
bool fill_constant_banks(struct splice *s);
bool realign_variables(struct splice *s);
bool fill_variable(struct splice *s, uint32_t donor_symbol);
bool repoint_variables(struct splice *s);
bool merge_reserved_shared(struct splice *s);
void remove_unused_callees(struct splice *s);
bool merge_call_graph(struct splice *s);
bool check_waits(struct splice *s);
bool check_copied_addresses(struct splice *s);
bool link_result(struct splice *s);
bool inherit_attributes(struct splice *s, const id_list *reached); /* a kernel, and then all that it can call */
bool reconcile_layouts(struct splice *s, const id_list *reached);
bool resolve_offsets(struct splice *s, struct call_graph *calls, const id_list *kernels);
bool merge_module_attributes(struct splice *s);
bool merge_unwind_records(struct splice *s);
void drop_stale_debug_records(struct splice *s);

/* ---- inherit.c ---- */

/* Sets or, for 0, removes an attribute of the result's function on both sides. */
void splice_set_attribute(struct splice *s, const struct function *function, uint8_t id, uint8_t format,
                          uint32_t value);

/* ---- layouts.c: a kernel's shared memory (ROLE_SHARED) and bank 2 (ROLE_LITERALS) ---- */

/* Whether a finished function may have offsets in it baked in. */
bool depends_on_layout(struct call_graph *calls, uint32_t id, enum role role);

/*
 * For a kernel of the result and all that it can call: the target's kernel for whose section the code that stays was
 * linked, or 0 if none of that uses one. Refuses if no one section serves it all.
 */
bool find_kept_layout(struct splice *s, const id_list *reached, enum role role, uint32_t *lender);

/* Gives the result's kernel that section, or removes it for NULL. */
void set_layout_section(struct splice *s, uint32_t id, enum role role, const struct buffer *bytes, uint32_t alignment);

/* ---- symbols.c ---- */

uint32_t splice_new_symbol(struct splice *s);

/* `name`, or one made from it that no symbol of the result has. */
const char *splice_unique_name(struct splice *s, const char *name);

/* The symbol's entries as the result needs them, in `sections`. */
void splice_convert_symbol(const struct splice *s, const struct symbol *from, const uint32_t sections[SIDES],
                           struct symbol_entry entry[SIDES]);

/* The result's symbol for one of the donor's, with whatever must be added for it. 0 on refusal. */
uint32_t bind_symbol(struct splice *s, uint32_t donor_symbol);

/* ---- sections.c ---- */

/* A section of the result with the header of one of the donor's. `id` is the section to reuse, or 0. */
uint32_t splice_adopt_section(struct splice *s, uint32_t id, uint32_t donor_section, const char *name);

/* Gives the twin sections their section symbol, if they have none. */
uint32_t splice_section_symbol(struct splice *s, const uint32_t sections[SIDES]);

/* The result's module-wide section of that role, made after the donor's if it is missing. */
uint32_t splice_module_section(struct splice *s, enum role role);

/* Copies the relocations in a range of a donor's section, moved by `shift`. */
bool splice_copy_relocations(struct splice *s, uint32_t donor_section, uint64_t start, uint64_t end, uint32_t section,
                             uint64_t shift);

/* ---- variables.c ---- */

uint32_t bind_variable(struct splice *s, uint32_t donor_symbol);
