/* Goes through the files of one operand, wherever they lie, and keeps count of what it did not search. */
#pragma once

#include "doctor/needs.h"
#include "doctor/survey.h"

struct search {
    struct survey survey;
    struct needs needs;
    struct table visited; /* by device and inode */
    size_t searched, with_code, followed;
    size_t unlinked, other_kinds;
    text_list skipped; /* each with its reason */
};

/* A file on disk, or a member of a wheel. */
struct found_file {
    const char *name;
    struct span bytes;
    const char *package;
    const struct needer *needer; /* that brought it in; or NULL */
    bool is_operand;
    const struct table *archive; /* its wheel's members by name; NULL on disk */
};

/* Only an operand that is no kind of code is an error. */
bool search_file(struct search *search, struct arena *scratch, const struct found_file *file, struct error *err);

/* Whether a file that starts so is worth reading whole. */
bool search_wants(const char *name, struct span start);

void search_skip(struct search *search, const char *name, const char *reason);

void search_report_damage(struct search *search, struct arena *scratch, const struct found_file *file, const char *how);

/* False if it was seen before, under any name. */
bool search_first_visit(struct search *search, const struct stat *status);

/* As search_file(), but it may be a wheel. */
bool search_file_on_disk(struct search *search, struct arena *scratch, const struct found_file *file,
                         struct error *err);
void search_directory(struct search *search, const char *path);

/* The directories that Python imports from, and those that their .pth files add. */
void search_imported(struct search *search, text_list places);

/* Searches the libraries that the files so far need, and those that these need. */
void search_needed(struct search *search);

/* The site-packages directory that the path lies in, or NULL. */
const char *enclosing_environment(struct arena *arena, const char *path);
