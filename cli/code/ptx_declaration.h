/* The start of a declaration in PTX, up to its name, as in ".visible .const .align 4 .b8 table". */
#pragma once

#include "base/arena.h"

struct ptx_declaration {
    struct span name;
    struct span previous; /* the last token before the name, which is a variable's type */
    uint64_t alignment;   /* or 0 */
    uint64_t lanes;       /* of a vector type, as 4 for .v4; or 0 */
    bool function, kernel, variable, shared, visible, external;
    int depth; /* in parentheses */
};

/*
 * Takes the tokens one by one; `d` starts as zeros. True once the token is the name: the first word outside parentheses
 * that is no directive or number.
 */
bool ptx_declaration_take(struct arena *arena, struct ptx_declaration *d, struct span token);

/* Takes a declaration such as `.align 4 .b8 table` or `.func (.param .b32 result) f` off `rest`, up to its name. */
struct ptx_declaration ptx_declaration_read(struct arena *arena, struct span *rest);

/* `rest` is as ptx_declaration_read() left it for a variable. */
uint64_t ptx_variable_bytes(struct arena *arena, const struct ptx_declaration *d, struct span rest);
