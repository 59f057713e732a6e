#include "build/source_flags.h"

bool source_flags_read_shape(const struct invocation *call, struct own_shape *shape)
{
    for (enum shape_key key = 0; key < SHAPE_KEYS; key++) {
        const char *text = flag_value(call, FIRST_SHAPE_FLAG + (int)key);

        if (text && !own_shape_parse(shape, key, text, call->err))
            return false;
    }
    return true;
}
