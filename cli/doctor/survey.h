/* What the modules of one operand came to. It keeps names and counts, and none of the code. */
#pragma once

#include "doctor/alternatives.h"
#include "doctor/module.h"

/* What a user installs or runs as one: a package, a wheel, or a file. */
struct package {
    bool runs; /* any of its kernels */
};

struct loss {
    struct fault fault;
    const char *module;
    text_list forms;
    struct arch built;
    bool specialised, of_triton;
    bool driver_loads;
};

/* For one device: a library, or a package's loose cubins, fatbins and PTX files together. */
struct holder {
    const char *name;
    unsigned sm;
    enum chooser chooser;
    struct package *package;
    struct table running; /* by the hash of a kernel's name */
    size_t running_count, modules[VERDICTS];
    LIST(struct loss) losses;
    unsigned newest_ptx;
    bool relinked; /* the driver links part of it again, from what it holds beside the linked code */
    bool has_reserved_symbols;
    size_t asked, unanswered; /* modules, of the driver */
    const char *why_unanswered;
};

struct survey {
    struct examination *e;
    LIST(struct holder *) holders;
    struct table holders_by_name, packages;
};

struct surveyed_file {
    const struct input *input;
    const char *holder, *package;
    bool is_unlinked; /* an object file or a static archive */
    bool is_operand;
    bool of_triton;
    uint32_t triton_shared;
};

void survey_file(struct survey *survey, const struct surveyed_file *file);

bool holder_runs(const struct holder *holder, const char *kernel);

/* Gives the findings, once the whole operand is surveyed. The problems come first. */
void explain_survey(const struct survey *survey);
