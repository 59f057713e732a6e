/* What loading one program or library brings in, as if nothing else had been loaded before it. */
#pragma once

#include "doctor/loader.h"

enum fitness { LIBRARY_FITS, LIBRARY_ABSENT, LIBRARY_BROKEN, LIBRARY_OF_ANOTHER_VERSION };

struct dependency {
    const char *name;
    const struct needer *needer;
    const char *path; /* where the loader stops; NULL if it is absent */
    const char *soname;
    enum fitness fitness;
};

struct closure {
    LIST(struct dependency) dependencies; /* in the loader's order, each name once */
    bool uses_cuda;
};

/* What is read once for all the closures of an operand. All zeros to begin with. */
struct library_files {
    struct table by_path;
};

/* Of a file in a wheel, only its own needs: what this machine has is not what it would load once it is installed. */
struct closure closure_of(struct examination *e, struct library_files *files, const struct needer *root);

/* Whether a library with this dynamic section serves for `name`. */
enum fitness library_fitness(const struct dynamic *library, const char *name);

const struct dynamic *library_read(struct arena *arena, struct library_files *files, const char *path);

/* "libcublas.so." for libcublas.so.12. NULL unless it is one of the libraries that go with a release of CUDA. */
const char *cuda_prefix(const char *name);
