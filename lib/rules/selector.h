/* The state of one call of select_functions(). Functions go by their id in the donor. */
#pragma once

#include "rules/select.h"

struct selector {
    struct arena *arena;
    const struct rule *rule;
    const struct rules *rules;
    const struct plan_host *host;
    const struct site *site;
    struct identifier identifier; /* of the target */
    struct pairing pairing;
    struct selection result;
    bool *taken; /* by donor function id */
};

/* The functions that one template takes up. */
struct candidates {
    struct template template;
    bool given; /* by the configuration, the note or the command */
    /* Donor function ids. */
    id_list changed, same;
    id_list unpinned;       /* they differ, but so does the code that they would replace */
    id_list loosely_pinned; /* those among `changed` of which the pin knows only the code hash */
};

/* The function of the program that this one would replace. */
static inline const struct function *selector_target(struct selector *s, uint32_t donor_function)
{
    return function_at(s->pairing.target, pairing_namesake(&s->pairing, donor_function));
}

/* ---- selector.c ---- */

struct identity selector_target_identity(struct selector *s, uint32_t donor_function);

/* As pin_fit(), for the function that this one would replace. */
enum fit selector_fit_pin(struct selector *s, const struct pin *pin, uint32_t id, bool *met);

/* The first few names, for a message. */
const char *selector_names(struct selector *s, const id_list *functions);

/* Records a verdict, unless an earlier one ranks as high; a refusal always stands. False for a refusal. */
bool selector_conclude(struct selector *s, enum verdict verdict, const char *function, const char *reason);

/* Refuses, and ends the reason with a template for `functions` that the user can paste into the configuration. */
bool selector_refuse_with_template(struct selector *s, const struct candidates *c, const id_list *functions,
                                   const char *function, const char *reason);

/* ---- select_pins.c: each is false if it refuses the file ---- */

/* For changed functions whose pin does not fit: a miss if all are such, and mostly a refusal if only some are. */
bool selector_check_pins(struct selector *s, const struct candidates *c);

/* Refuses functions whose name alone does not say enough, unless the template has the pin or promise for that. */
bool selector_check_names(struct selector *s, const struct candidates *c, const id_list *functions);

/* Refuses a pin that is a code hash alone, once a second body has turned up that it fits too. */
bool selector_check_loose_pins(struct selector *s, const struct candidates *c);
