/* Describes cubins, PTX, Tile IR and their functions, as text or as JSON. */
#pragma once

#include "base/json.h"
#include "code/input.h"

struct listing {
    struct filter *filter;
    struct json cubins, ptx, tile_ir; /* the arrays that listing_add_unit() fills */
    size_t units;
};

/* Visitors for a walk whose context is the listing. */
bool listing_print_unit(struct arena *arena, const struct unit *unit, void *context, struct error *err);
bool listing_add_unit(struct arena *arena, const struct unit *unit, void *context, struct error *err);
