/* The launch shape that a built file brings: from the flags, from Triton's metadata, or from its earlier note. */
#include "build/build.h"

#include "cubin/kinship.h"

struct own_shape build_given_shape(const struct build *b, struct arch arch)
{
    const struct donor *donor = b->finished ? replacement_donor_for(&b->files[EDITED], arch) : NULL;

    return donor && donor->note ? own_shape_merge(donor->note->shape, &b->shape) : b->shape;
}

bool build_check_shape(const struct job *j)
{
    struct build *b = j->b;

    if (!own_shape_is_given(&j->shape) || j->changed_kernels.count < 2)
        return true;
    if (!b->picked && j->only_reshapes && count_definitions(b->arena, &j->changed_kernels) > 1)
        return refuse(b->err, "%s: no kernel's code changes, so pick those that are to get the launch shape with -f",
                      b->source);
    build_say_once(b, "note: %zu kernels get the launch shape%s", j->changed_kernels.count,
                   b->call->promised[PROMISE_INDEPENDENT]
                       ? ""
                       : ". Each is redirected on its own, so if each works beside the others' originals, say so with "
                         "--independent; or else pick one with -f");
    return true;
}
