/* A template says where a replacement applies, and what the user vouches for. */
#pragma once

#include "base/table.h"
#include "cubin/identity.h"
#include "rules/own_shape.h"
#include "rules/yaml_file.h"

/* What the user vouches for, since no cubin shows it. docs/configuration.md explains each under its key. */
enum promise { PROMISE_EXACT_SIZE, PROMISE_SEPARATE, PROMISE_SAME_CAPTURES, PROMISE_INDEPENDENT, PROMISES };

extern const char *const promise_keys[PROMISES];

/* A pin names the code that a replacement is made for, so that a namesake with another body is left alone. */
enum pin_kind {
    PIN_NONE,      /* none is given, so the name must say enough */
    PIN_ANY,       /* `code: any` */
    PIN_HASHES,    /* `code:` with hashes */
    PIN_REFERENCE, /* `cubin:`, a file that holds that code */
};

struct pin {
    enum pin_kind kind;
    identity_list hashes;
    uint64_t module;         /* as cubin_kernels_hash(), where another module has the same code; or 0 */
    const char *path;        /* of the reference */
    struct table reference;  /* name key -> identity_list; filled by template_load_reference() */
    bool reference_unlinked; /* it is relocatable code */
};

/* All zeros sets nothing. */
struct template
{
    const char *name;
    const char *replacement;
    text_list functions; /* globs */
    struct pin pin;
    struct arch arch;
    struct own_shape shape;
    bool promised[PROMISES];
    bool promise_given[PROMISES]; /* the key is there, true or false */
    bool from_build;              /* it is, or lies over, the note that `build` left in the file */
    size_t line;                  /* in the YAML text, from 1 */
};

/* Strings are copied into `arena`. The reference's path is taken from `base`. */
bool template_parse(struct arena *arena, const struct yaml_file *file, const yaml_node_t *node, const char *base,
                    struct template *template);

/* Reads the file of a PIN_REFERENCE. */
bool template_load_reference(struct arena *arena, struct template *template, struct error *err);

/* Adds a function of `module` to the code that the template is pinned to. */
void template_pin_function(struct arena *arena, struct template *template, const struct cubin *module,
                           uint32_t function);

/* From worst to best. */
enum fit {
    FIT_LEFT_OUT, /* the reference has no such function */
    FITS_NOT,
    FITS_CODE_HASH, /* which is all that the pin knows */
    FITS_WHOLLY,    /* or there is no pin */
};

/* Marks each of the pin's `hashes` that fits in `met`, which may be NULL. */
enum fit pin_fit(const struct pin *pin, struct identifier *target, uint32_t function, bool *met);

/* `over` wins key by key. Either may be NULL. */
struct template template_merge(const struct template *under, const struct template *over);

bool template_selects(struct arena *arena, const struct template *template, const char *function);

/* A glob that matches only this name. */
const char *glob_for_name(struct arena *arena, const char *name);

/* Its replacement, functions, hashes, shape and promises, on one line, as an item of `templates:`. */
const char *template_text(struct arena *arena, const struct template *template);

/* The template that `build` left in a cubin; `*template` is NULL if there is none. */
bool template_from_note(struct arena *arena, const struct cubin *cubin, const struct template **template,
                        struct error *err);
bool template_add_note(struct cubin *cubin, const struct template *template, struct error *err);
