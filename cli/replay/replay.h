/* What the parts of `replay` share. The command plans and reports, and a worker process drives the GPU. */
#pragma once

#include "record/record.h"
#include "replay/elements.h"
#include "rules/plan.h"
#include "rules/snapshot.h"

/* From best to worst. */
enum verdict { IDENTICAL, CLOSE, VACUOUS, UNCHECKED, DIFFERS, FAILED, VERDICTS };

extern const char *const verdict_names[VERDICTS];

/* The worst of a place's differences. */
struct difference {
    char source[256]; /* as a pointer's; empty if there is no difference */
    const struct element_type *type;
    int64_t offset; /* in bytes, from the pointer */
    uint64_t count; /* of elements, or without a type, of bytes */
    double expected, got;
};

/* It goes through a pipe from the forked worker, so it points only to constants. */
struct finding {
    enum verdict verdict;
    bool damaged; /* the record is */
    char reason[1024];
    struct difference difference;
    struct estimate times;
};

struct candidate {
    const struct replacement *file;
    struct rules rules; /* only its own */
    const char *near_miss;
    text_list kernels; /* that it changes in the recorded modules */
    text_list missed;  /* recorded ones that have the name of one of its own, and other code than it is for */
    bool tried, keeps_state;
};

/* A cubin that records were made of. */
struct recorded_module {
    const char *path;
    unsigned sm;
    struct image image;
    struct cubin *cubin;
    struct ptx_origin ptx;
    bool from_ptx;
    struct plan *plans; /* by candidate. Large images are not kept. */
};

/* One candidate on one record. */
struct trial {
    struct candidate *candidate;
    const struct plan *plan;
    const struct outcome *outcome;
    bool settled;
    struct finding finding;
};

static inline bool trial_keeps_state(const struct trial *trial)
{
    return trial->outcome->new_variables.count;
}

/* How much of the memory is changed to learn what the original writes. Each step can make it fault. */
enum scrambling { SCRAMBLE_ALL, SCRAMBLE_OUTPUTS, SCRAMBLE_NOTHING };

struct recorded {
    const char *path, *directory;
    struct record record;
    const struct recorded_module *module;
    LIST(struct trial) trials;
    enum scrambling scrambling;
};

static inline bool recorded_is_open(const struct recorded *recorded)
{
    for (size_t i = 0; i < recorded->trials.count; i++)
        if (!recorded->trials.items[i].settled)
            return true;
    return false;
}

struct type_choice {
    const char *source; /* NULL for whatever has no type otherwise */
    const struct element_type *type;
};

struct criteria {
    LIST(struct type_choice) types;
    text_list ignored; /* sources */
    double tolerance;  /* negative for each type's own */
    double timeout_s;
    bool times;
};

struct replay {
    struct arena *arena;
    struct criteria criteria;
    LIST(struct candidate) candidates;
    LIST(struct recorded) records;
    size_t damaged; /* records */
};

/* ---- records.c ---- */

/* Each path is a directory of records, or one of them. Those that are damaged are said and counted. */
bool replay_read_records(struct replay *replay, const text_list *paths, struct error *err);

/* ---- trials.c ---- */

/* Finds what each file does to each record's module, and settles the trials of those that are refused. */
void replay_plan(struct replay *replay, const struct snapshot *snapshot);

bool trial_image(struct arena *arena, const struct recorded *recorded, const struct trial *trial, struct span *image,
                 struct error *err);

/* ---- finding.c ---- */

void finding_set(struct finding *finding, enum verdict verdict, const char *format, ...)
    __attribute__((format(printf, 3, 4)));

static inline bool verdict_passes(enum verdict verdict)
{
    return verdict <= CLOSE;
}

/* Equal inputs have no slow case that could have been missed. */
static inline struct judgement judge_replay(const struct estimate *times)
{
    return judge_whole(times, 0);
}
