/*
 * Our record of each executable graph of the program's. What the program can read back is never changed: we keep a
 * private mirror of the graph, and launch twins that are made from that.
 */
#pragma once

#include "base/table.h"
#include "graphs/outline.h"
#include "swap/second_image.h"
#include "timing/measures.h"

struct graph_node {
    CUgraphNode mirror; /* NULL if the mirror has none for it */
    CUgraphNodeType type;
    bool conditional, disabled;

    /* Of a kernel node. */
    struct handle *handle; /* NULL if we do not follow it */
    struct launch_shape shape;
    struct node_group *group;     /* NULL unless every launch runs it */
    struct second_image *applied; /* what the program's executable has been set to; holds a reference */
};

/* The nodes of one kernel and shape. */
struct node_group {
    struct kernel *kernel;
    struct launch_shape shape;
    uint32_t nodes, position;
};

enum serving {
    SERVED_BY_TWINS,
    SERVED_IN_PLACE, /* it cannot be cloned, but its kernels can be set while the program keeps its graph */
    NOT_SERVED,
};

/* All but the last part belongs to whoever has claimed it. */
struct executable {
    CUgraphExec handle;
    unsigned long long flags;
    struct context *context; /* of its kernels; NULL until one is known */
    enum serving serving;
    char obstacle[256]; /* why it is not served by twins */

    /* The graph that it was instantiated from, whose nodes the program's setters name. */
    struct arena source_arena;
    CUgraph source; /* NULL once the program has destroyed any of it */
    struct outline source_outline;
    struct table positions; /* of those nodes, plus 1 */
    bool positions_hold;    /* for the mirror, which follows updates */

    CUgraph mirror;
    struct graph_node *nodes;
    size_t node_count;
    bool branches, hides_nodes;
    uint64_t version; /* grows with every change of the mirror */

    /* Derived from the nodes. */
    struct arena derived;
    LIST(struct node_group *) groups;
    LIST(struct kernel *) kernels;
    struct timings *turns;
    struct launch_shape shapes; /* all of them as one, to take turns by */
    uint64_t layout;            /* of the structure and the disabled nodes */
    uint64_t structure;
    uint64_t pairing; /* grows with each update whose pairing of nodes is not known */

    /* What its launches have found. */
    uint64_t uncounted, counted_in; /* launches that the profile lacks; the round in which it last had all */
    uint64_t seen_generation, seen_version;
    bool has_arms, settled; /* as of those two; the second if all that can be done has been, and said */
    int64_t next_try;       /* on the monotonic clock, if it settled for a passing reason */
    struct twin *twins;
    struct private_module *privates;
    CUevent spare_event, twin_ended;
    uint64_t last_stream; /* 0 before the first launch */
    bool last_was_twin;

    /* LOCK_REGISTRY. Claims are served in order, so a thread that launches without pause starves no other. */
    uint64_t claims, claims_ended;
    bool gone;
    struct executable *next, *prev;
};

/* The handle must have no record. The new one comes claimed; NULL if memory runs out. */
struct executable *executable_add(CUgraphExec handle, unsigned long long flags);

/* Waits for its turn. NULL if we do not follow it. */
struct executable *executable_claim(CUgraphExec handle);
void executable_release(struct executable *executable);

/* For a claimed one that holds nothing any more. The last release frees it. */
void executable_remove(struct executable *executable);

/* Calls `work` for each, claimed. Without `waits`, it skips those that are claimed already. */
void executables_visit(void (*work)(struct executable *executable, void *argument), void *argument, bool waits);

/* In a forked child, under LOCK_REGISTRY. */
void executables_restart(void);

/* From now on the program's own executable runs as it is. */
void executable_stop_serving(struct executable *executable, const char *obstacle);
