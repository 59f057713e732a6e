/* What the parts of `build` share. */
#pragma once

#include "base/command.h"
#include "build/ptx_outline.h"
#include "build/translation.h"
#include "code/input.h"
#include "cubin/link_hints.h"
#include "cubin/names.h"
#include "cubin/recipe.h"

/* One of the target's cubins. */
struct listed_module {
    struct unit unit; /* without its contents */
    struct recipe recipe;
    text_list functions, kernels;
    bool named; /* by --as, or by a code hash */
};

struct build {
    const struct invocation *call;
    struct arena *arena;
    struct error *err;
    const char *source, *original;          /* the second may be NULL */
    bool finished;                          /* they are compiled already: cubins or fatbins */
    struct replacement files[SOURCE_ROLES]; /* only if `finished` */
    struct toolchain tools;                 /* only if not */
    struct translator translator;

    text_list patterns; /* of -f */
    const char *as;     /* or NULL */
    struct input target;
    struct arch only_arch; /* sm 0 for all */
    LIST(struct listed_module) modules;

    text_list functions;  /* the source's, as picked; under --as, the target's one */
    struct table wanted;  /* their keys */
    struct filter filter; /* that picked them */
    text_list kernels;    /* the source's, all of them */
    bool picked;          /* by the user */
    bool has_kernels;
    const char *stand_in;   /* under --as, the source's name for it */
    struct own_shape shape; /* of the flags */
    bool host_compared, same_captures;
    struct table served_ptx; /* the names of the virtual architectures for which PTX has been stored */
    struct table said;       /* the messages of build_say_once() */
};

/* The target's cubins of one architecture that have most of the functions. */
struct build_site {
    struct arch arch;
    LIST(const struct listed_module *) modules;
    size_t namesakes;
};

typedef LIST(struct build_site) build_site_list;

struct target_module {
    const struct listed_module *listed;
    struct unit unit;    /* what trials are made on */
    struct unit running; /* what is pinned */
    struct compilation how;
    bool virtual_suffix_known;
    bool from_ptx; /* the driver made it */
    bool linked_by_driver;
    uint64_t ptx_hash; /* of the PTX that it runs from, or would on a newer GPU; 0 if there is none */
};

struct reproduction {
    size_t same, total; /* of the wanted functions that both have */
};

/* The work for one site. */
struct job {
    struct build *b;
    struct target_module module;
    const struct translation *sides[SOURCE_ROLES]; /* NULL for finished code, or where there is no original */
    struct ptx_outline outlines[SOURCE_ROLES];
    const struct cubin *edited;
    const struct cubin *original;             /* or NULL */
    const struct cubin *reference;            /* the original, or else the edit */
    struct reproduction reproduced;           /* by `reference` */
    LIST(const struct listed_module *) twins; /* the other modules in which a pin would find its code too */
    bool pins_module;                         /* the pin also names the module, to keep the file out of the twins */
    text_list changed, changed_kernels;
    text_list new_kernels; /* new or changed, and not in the module */
    text_list homeless;    /* device functions that the edit changed, and that the module lacks */
    bool separate;         /* that promise is known to hold */
    struct own_shape shape;
    bool only_reshapes; /* no code changes, and `changed` holds the functions that get the shape */
};

static inline bool build_wants(const struct build *b, const char *function)
{
    return table_get(&b->wanted, span_of_text(name_key(b->arena, function)));
}

/* ---- sources.c ---- */

/* Sets `finished`, and then either `files` or the translator's sources. */
bool build_read_sources(struct build *b);

/* ---- targets.c ---- */

/* Sets `functions`, and finds the modules that have them. */
bool build_find_sites(struct build *b, build_site_list *sites);

/* Adds those that the source has only as it is compiled for this module. */
void build_add_functions(struct build *b, struct span ptx);

/* ---- flags.c ---- */

/* Either name may be NULL. */
bool build_open_toolchain(struct build *b, const char *nvcc, const char *database);

/* ---- module.c ---- */

/* As the program's own source was compiled, as far as the module and the user's flags tell. */
struct compilation build_compilation(const struct build *b, const struct listed_module *listed);

struct unit build_read_module(const struct build *b, const struct listed_module *listed);
struct target_module build_open_module(struct build *b, const struct listed_module *listed);

/* Drops the cubin's Mercury sections if the driver's linker drops the module's. */
bool build_match_mercury(struct arena *arena, const struct target_module *module, struct span *bytes,
                         struct error *err);

/* Does nothing for a module that cannot run from PTX. */
bool build_store_ptx(struct build *b, const struct target_module *module, const struct assembly *assembly,
                     struct cubin *cubin);

/* ---- compile.c ---- */

/* The PTX, with the kernels to compile of it: those of `kernels`, or all if that is NULL or none is left out. */
struct assembly build_assembly(const struct build *b, struct span ptx, struct compilation how,
                               const text_list *kernels);

/* The source as the module's own was compiled, with those kernels of it and its names indexed. NULL on failure. */
const struct cubin *build_compile(struct build *b, enum source_role role, const struct target_module *module,
                                  const text_list *kernels);

/* Starts ptxas on what build_compile() will want, so that two sources compile side by side. */
bool build_start_compile(struct build *b, enum source_role role, const struct target_module *module,
                         const text_list *kernels, struct assembly *assembly);

/* ---- reproduction.c ---- */

struct reproduction build_count_reproduced(const struct build *b, const struct cubin *module,
                                           const struct cubin *compiled);

/* The further functions of a relocatable original that differ from the linked module's only in their offsets. */
size_t build_count_reproduced_but_for_offsets(const struct job *j);

bool build_same_code(const struct build *b, const struct cubin *one, const struct cubin *other);

/* Sets `module`. */
bool build_choose_module(struct job *j, const struct build_site *site);

/* Sets `reproduced`, and may change `module` and `original`. */
void build_settle_virtual_suffix(struct job *j);

/* Why code that nobody edited differs from the target's. */
const char *build_likely_cause(const struct job *j);

/* Tells the user the count. Refuses a finished original that is not the target's code. */
bool build_report_reproduction(const struct job *j);

/* ---- changes.c ---- */

/* Chooses the site's module, and finds the functions that the edit changes in it. */
bool build_find_changes(struct job *j, const struct build_site *site);

/* ---- spared.c ---- */

/* Fails if `path`, the value of `flag`, is a file of the target, or a header that the source has read so far. */
bool build_check_spared(const struct build *b, const char *flag, const char *path);

/* ---- checks.c ---- */

/* Refuses an edit of which a part cannot be applied. */
bool build_check_edit(struct job *j);

/* Refuses a kernel that the module has only with other parameters. */
bool build_check_signatures(struct build *b, const struct listed_module *module);

/* Refuses variables that are not as the edit declares them, given the module as it is after the splice. */
bool build_check_variables(const struct job *j, const struct cubin *result);

/* ---- shape.c ---- */

/* That of the flags, over that which a finished file has already. */
struct own_shape build_given_shape(const struct build *b, struct arch arch);

/* Refuses a shape if it is unclear which kernels it is for. */
bool build_check_shape(const struct job *j);

/* ---- twins.c ---- */

#define MODULES_LISTED 6

/* Whether it is another module than the job's, with kernels for the same architecture. */
bool build_is_other_module(const struct job *j, const struct listed_module *other);

/* Whether a pin to that function of the job's module fits its namesake in `other`. */
bool build_has_same_code(const struct job *j, const struct listed_module *other, const char *name);

/* Sets `twins`, once the changes are known. */
void build_find_twins(struct job *j);

/* Says which of them the file applies to. */
void build_report_twins(const struct job *j);

/* ---- headers.c ---- */

/* Whether the edit is to one source file, so that it must be kept out of the twins, which come from others. */
bool build_must_pin_module(const struct job *j);

/* Says which other modules keep the old code of an edited header. */
void build_report_headers(const struct job *j);

/* ---- capsules.c ---- */

/* For the relocatable `cubin` that was made of `ptx`. A function whose fields cannot all be found has none listed. */
capsule_field_list build_find_capsule_fields(const struct job *j, const struct cubin *cubin, struct span ptx);

/* ---- unedited.c ---- */

/* Whether linking can have made that code of the relocatable function. It says nothing of the data. */
bool build_matches_linked_code(struct arena *arena, const struct cubin *unlinked, const struct function *function,
                               struct span linked);

/* Of the shared variables that the edit leaves as they were. `edited` is relocatable, with its names indexed. */
shared_place_list build_find_shared_places(const struct job *j, const struct cubin *edited);

/* The symbols of the functions that are as in the original, which the job must have. */
id_list build_find_unedited(const struct job *j, const struct cubin *edited);

/* ---- callers.c ---- */

/* Whether the target shows that each caller of a changed device function is replaced too, or from another file. */
bool build_callers_are_separate(const struct job *j, const struct cubin *edited);

/* ---- ways.c ---- */

/* A cubin that has been spliced into the module on trial, with its template as a note. */
bool build_fitting_cubin(const struct job *j, struct span *replacement);

/* ---- sites.c ---- */

bool build_all_sites(struct build *b, const build_site_list *sites, const char *output);

/* ---- messages.c ---- */

/* Prints a message only the first time, though each architecture may give rise to it. */
void build_say_once(struct build *b, const char *format, ...) __attribute__((format(printf, 2, 3)));
