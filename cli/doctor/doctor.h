/* The parts of `doctor`. Each prints findings, in a form that can be pasted into a bug report. */
#pragma once

#include "code/input.h"
#include "rules/snapshot.h"

enum finding { FINDING_OK, FINDING_NOTE, FINDING_PROBLEM };

struct examination {
    struct arena *arena;
    id_list devices;         /* distinct SM numbers */
    unsigned driver_version; /* 130 for CUDA 13.0; 0 if unknown */
    struct table said;
    size_t problems;
};

/* The same finding is printed once. */
void finding(struct examination *e, enum finding kind, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* The shim, NVIDIA's tools, and what in the environment bears on them. */
void examine_machine(struct examination *e);

/* Loads the driver, and fills in what the user did not give. Without `needed`, its absence is only a note. */
void examine_driver(struct examination *e, bool needed);

void examine_configuration(struct examination *e, const struct snapshot *snapshot);

/* `name` is a path, or a program on PATH. It heads the findings. */
bool examine_file(struct examination *e, const char *name, struct error *err);

/* Whether the shim can attach to this executable or library. */
void examine_program(struct examination *e, const struct input *input);

/* Whether its GPU code would load on the devices. */
bool examine_code(struct examination *e, const struct input *input, struct error *err);
