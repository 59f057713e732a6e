/* The parts of `doctor`. Each gives findings, as text that can be pasted into a bug report, or as JSON. */
#pragma once

#include "base/json.h"
#include "code/input.h"
#include "rules/snapshot.h"

enum finding { FINDING_OK, FINDING_NOTE, FINDING_PROBLEM };

struct examination {
    struct arena *arena;
    id_list devices;              /* distinct SM numbers */
    unsigned driver_version;      /* 130 for CUDA 13.0; 0 if unknown */
    size_t ptx_budget;            /* how many bytes of each file's PTX are compiled */
    bool forces_ptx, forbids_ptx; /* by the driver's variables */
    struct prober *prober;        /* NULL if no driver is to be asked */
    struct assembler *assembler;
    struct library_cache *library_cache;
    struct json findings, files; /* arrays; without values unless JSON is wanted */
    const char *subject;
    struct table said;
    size_t problems;
};

/* What the next findings are about. */
void begin_subject(struct examination *e, const char *subject);

/* The same finding is given once for a subject. `cause` is a fixed word, for programs that read the JSON. */
void finding(struct examination *e, enum finding kind, const char *cause, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

struct full_finding {
    enum finding kind;
    const char *cause, *text;
    const char *advice, *file; /* may be NULL */
    unsigned sm;               /* or 0 */
    text_list kernels;         /* mangled */
    text_list modules;
};

void give_finding(struct examination *e, const struct full_finding *finding);

/* "1 kernel" or "2 kernels". */
const char *counted(struct arena *arena, size_t count, const char *noun);

/* Of one width, since the bars of a search and of a file take turns on one line. */
const char *progress_label(struct arena *arena, const char *text);

/* The shim, NVIDIA's tools, and what in the environment bears on them. */
void examine_machine(struct examination *e);

/* Starts the driver, and fills in what the user did not give. Without `needed`, its absence is only a note. */
void examine_driver(struct examination *e, bool needed);

void examine_configuration(struct examination *e, const struct snapshot *snapshot);

/* `name` is a file, a directory, or a program on PATH. */
bool examine_operand(struct examination *e, const char *name, struct error *err);

/* Whether the shim can attach to this executable or library. */
void examine_program(struct examination *e, const char *path, struct span bytes);
