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
    uint64_t source; /* the same for a module's copies for each chip; 0 if it is not of a kind that has any */
    bool specialised, of_triton;
    bool by_linker, cubin_set_aside;
    bool driver_loads;
};

/* For one device: a library, or a package's loose cubins, fatbins and PTX files together. */
struct holder {
    const char *name;
    unsigned sm;
    enum chooser chooser;
    struct package *package;
    /* Sets of hashes: of kernels' names, of those with their modules' sources, and of those that are linked again. */
    struct table running, copies, relinked;
    size_t running_count, modules[VERDICTS];
    LIST(struct loss) losses;
    unsigned newest_ptx;
    size_t parsed_modules;                           /* of those whose PTX was not compiled */
    size_t untried_count;                            /* of the running kernels, those in PTX that was not compiled */
    const char *unlinkable_part, *unlinkable_symbol; /* as in a broken_link; or NULL */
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
    bool of_triton, in_vllm;
    uint32_t triton_shared;
};

void survey_file(struct survey *survey, const struct surveyed_file *file);

/* Whether any kernel of that name runs. Names alone prove little: two source files can each have a `kernel`. */
bool holder_runs(const struct holder *holder, const char *kernel);

/* Whether what was lost is also there in a copy of the same module that fits the device. */
bool holder_has_copy(const struct holder *holder, const struct loss *loss);

/* Whether the driver gets the kernel by linking the parts of -rdc code again. */
bool holder_relinks(const struct holder *holder, const char *kernel);

/* Gives the findings, once the whole operand is surveyed. The problems come first. */
void explain_survey(const struct survey *survey);
