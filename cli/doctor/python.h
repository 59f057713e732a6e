/* Where a Python interpreter imports from, worked out from its files without running it. */
#pragma once

#include "base/arena.h"

struct python_places {
    text_list directories;
    bool runs_code; /* which may add others */
};

bool is_python_name(const char *program);
bool is_virtual_environment(struct arena *arena, const char *directory);

/* Its own site directories, those of the user, and PYTHONPATH. */
text_list python_places_of_interpreter(struct arena *arena, const char *program);

/* The site directories outside a virtual environment that it lets in. */
text_list python_places_of_environment(struct arena *arena, const char *directory);

/* Whether Python reads this file as it starts. Editable installs leave one. */
bool is_path_file(struct arena *arena, const char *path);
struct python_places python_read_path_file(struct arena *arena, const char *path);
