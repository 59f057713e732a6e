#include "base/clock.h"
#include "replay/bench.h"
#include "timing/draw.h"

/* A verdict needs the fewer. Long kernels get no more than fit the longer time, and then perhaps no interval. */
#define FEWER_PAIRS 16u
#define MOST_PAIRS 64u
#define AIMED_NS MILLISECONDS(4)
#define LONGEST_NS MILLISECONDS(2000)

struct timed_pair {
    CUevent start[ARM_SIDES], end[ARM_SIDES];
};

static bool await_launches(struct bench *bench, double limit_s, struct error *err)
{
    channel_limit(bench->channel, limit_s);

    const int64_t began = clock_ns(CLOCK_MONOTONIC);
    const bool ok = gpu_finish(err);
    bench->waited_s = (double)(clock_ns(CLOCK_MONOTONIC) - began) / 1e9;
    channel_limit(bench->channel, 0);
    return ok;
}

static bool read_back(struct arena *arena, struct bench *bench, const struct kernel *kernel, struct state likely,
                      struct state *end, struct error *err)
{
    struct memory *memory = &bench->reference.memory;

    return memory_get(arena, memory, likely, end, err) && kernel_get_variables(arena, kernel, memory, end, err);
}

bool bench_run(struct arena *arena, struct bench *bench, const struct kernel *kernel, struct state start,
               struct state likely, struct state *end, struct error *err)
{
    return memory_put(&bench->reference.memory, start, err) && kernel_put_variables(kernel, false, err) &&
           kernel_launch(kernel, err) && await_launches(bench, bench->limit_s, err) &&
           read_back(arena, bench, kernel, likely, end, err);
}

/* Before every launch, or a kernel that works in place, or that looks for its last result, would see other inputs. */
static bool restore(const struct bench *bench, const struct kernel *kernel, struct error *err)
{
    const struct reference *r = &bench->reference;

    for (const struct place *place = r->places.items; place && place < r->places.items + r->places.count; place++)
        if (!memory_put_range(&r->memory, r->before, place->ignored ? place->start : place->written_start,
                              place->ignored ? place->end : place->written_end, err))
            return false;
    return kernel_put_variables(kernel, true, err);
}

static bool record_event(CUevent *event, struct error *err)
{
    return (*event || gpu_accepts(gpu.cuEventCreate(event, CU_EVENT_DEFAULT), "the making of an event", err)) &&
           gpu_accepts(gpu.cuEventRecord(*event, gpu.stream), "the recording of an event", err);
}

static bool launch_pair(struct bench *bench, const struct kernel *candidate, enum arm_side first,
                        struct timed_pair *pair, struct error *err)
{
    /* A copy waits for the launch before it, so a hang can show anywhere here. */
    channel_limit(bench->channel, ARM_SIDES * bench->limit_s);
    for (unsigned turn = 0; turn < ARM_SIDES; turn++) {
        const enum arm_side side = (first + turn) % ARM_SIDES;
        const struct kernel *kernel = side == ORIGINAL ? &bench->original : candidate;

        if (!restore(bench, kernel, err) || !record_event(&pair->start[side], err) || !kernel_launch(kernel, err) ||
            !record_event(&pair->end[side], err))
            return false;
    }
    return true;
}

static unsigned pairs_to_time(int64_t pair_ns)
{
    const uint64_t each = max64((uint64_t)pair_ns, 1);

    return (unsigned)min64(max64(min64(AIMED_NS / each, MOST_PAIRS), FEWER_PAIRS), LONGEST_NS / each + 1);
}

static bool add_times(const struct timed_pair *timed, unsigned count, struct estimate *times, struct error *err)
{
    struct pairs pairs = {0};

    for (unsigned i = 0; i < count; i++)
        for (enum arm_side side = ORIGINAL; side < ARM_SIDES; side++) {
            float ms;

            if (!gpu_accepts(gpu.cuEventElapsedTime(&ms, timed[i].start[side], timed[i].end[side]),
                             "a question about its time", err))
                return false;
            pairs_add(&pairs, draw_bits(0, i), side, 1000 * ms);
        }
    *times = pairs_estimate(&pairs, (uint64_t)count * ARM_SIDES, 1);
    return true;
}

bool bench_time(struct arena *arena, struct bench *bench, const struct kernel *kernel, struct estimate *times,
                struct state *end, struct error *err)
{
    static struct timed_pair timed[MOST_PAIRS];

    if (!memory_put(&bench->reference.memory, bench->reference.before, err))
        return false;

    const int64_t began = clock_ns(CLOCK_MONOTONIC);
    if (!launch_pair(bench, kernel, ORIGINAL, &timed[0], err) ||
        !await_launches(bench, ARM_SIDES * bench->limit_s, err))
        return false;

    const unsigned count = pairs_to_time(clock_ns(CLOCK_MONOTONIC) - began);
    for (unsigned i = 0; i < count; i++)
        if (!launch_pair(bench, kernel, (count - 1 - i) % ARM_SIDES, &timed[i], err))
            return false;
    return await_launches(bench, bench->limit_s + (double)LONGEST_NS / 1e9, err) &&
           add_times(timed, count, times, err) && read_back(arena, bench, kernel, bench->reference.expected, end, err);
}
