#include "timing/turns.h"

#include "base/hash.h"
#include "host/lock.h"
#include "report/log.h"
#include "timing/draw.h"

#include <stdlib.h>

#define TELLING_BYTES 65536u /* of an image: enough to tell most namesakes apart, which only narrows intervals */

struct turns {
    uint64_t key;
    struct timings timings;
    UT_hash_handle hh;
};

static struct turns *all_turns; /* LOCK_TIMING */

struct timings *turns_for(uint64_t name, uint64_t code)
{
    const uint64_t key = draw_bits(name, code);
    struct turns *turns;

    lock_take(LOCK_TIMING);
    HASH_FIND(hh, all_turns, &key, sizeof key, turns);
    if (!turns && (turns = malloc(sizeof *turns))) {
        *turns = (struct turns){key, .timings.seed = name};
        HASH_ADD(hh, all_turns, key, sizeof key, turns);
        if (!turns->hh.tbl) {
            free(turns);
            turns = NULL;
        }
    }
    lock_drop(LOCK_TIMING);
    return turns ? &turns->timings : NULL;
}

struct timings *turns_of_kernel(struct kernel *kernel)
{
    const struct span image = kernel->module->original.bytes;

    if (!kernel->turns)
        kernel->turns = turns_for(hash_bytes(span_of_text(kernel->name)),
                                  hash_more(image.size, span_of(image.data, min64(image.size, TELLING_BYTES))));
    return kernel->turns;
}

bool turns_take(struct timings *turns, const struct launch_shape *shape, CUdevice device, struct turn *turn)
{
    lock_take(LOCK_TIMING);
    const bool taken = turns && timings_take_turn(turns, shape, device, turn);
    lock_drop(LOCK_TIMING);
    if (!taken)
        say_once(LOG_WARN, "some launches are not compared or timed: out of memory");
    return taken;
}
