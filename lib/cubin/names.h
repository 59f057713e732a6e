/* Symbol names: what they tell, and finding one module's names in another. */
#pragma once

#include "cubin/cubin.h"

/*
 * The name without the parts that change from build to build: the identifiers of anonymous namespaces, the prefix of
 * statics under -rdc, and the architecture list in CUB's and Thrust's namespaces. Returns `name` if it has none.
 */
const char *name_key(struct arena *arena, const char *name);

/* The identifier that a person would call the function by: `scale` for void ns::scale<float>(float *). */
struct span name_base(const char *name);

/* Under -rdc a static name gets a prefix that identifies its file. */
const char *name_without_static_prefix(const char *name);

/* What a static or anonymous name says of its source file: <path's hash>_<length>_<base name>_<tail>. */
struct file_mark {
    struct span whole; /* empty if the name has none */
    struct span path;  /* all but the tail */
    struct span base_name;
    struct span tail; /* from the file's first external definition, if it has one */
};

struct file_mark name_file_mark(const char *name);

/* ".nv.constant.user" for ".nv.merc.nv.constant.user". */
const char *name_without_twin_prefix(const char *section_name);

bool name_is_mangled(const char *name);
bool name_holds_closure(const char *name);
bool name_is_static(const char *name); /* whatever its binding, which -rdc makes global */

/* ptxas names a clone of f `f$1`, and the copy of f inside kernel k `$k$f`. Returns f, or NULL for other names. */
const char *name_copied_from(struct arena *arena, const char *name);

/* Strings and tables, which are told apart by their contents, and hold no state. */
bool name_is_compiler_data(const char *name);

/* The functions that the compiler adds by itself, such as the slow path of a division. */
bool name_is_compiler_helper(const char *name);

/* The variables with which `build` fills the places that the target's own variables take. */
#define PADDING_PREFIX "__cubinshim_pad"
bool name_is_padding(const char *name);

struct namesake {
    uint32_t symbol;
    struct namesake *next;
};

/* Must come before any look-up by name, and again after symbols have changed. */
void cubin_index_names(struct cubin *cubin);

/* The symbols of exactly this name, or else those of the same key. More than one is an ambiguity. */
const struct namesake *cubin_namesakes(struct arena *arena, const struct cubin *cubin, const char *name);

/* The symbol that cubin_namesakes() finds, if it finds exactly one; or else 0. */
uint32_t cubin_sole_namesake(struct arena *arena, const struct cubin *cubin, const char *name);
