/* Why something failed: a code for programs and a sentence for people. */
#pragma once

#include <errno.h>
#include <stdbool.h>

enum error_code {
    ERROR_NONE,
    ERROR_REFUSED, /* well-formed input that cannot be shown to splice rightly */
    ERROR_INVALID, /* malformed or unreadable input */
    ERROR_MEMORY,
};

struct error {
    enum error_code code;
    char text[1024];
    /*
     * Set where compiling the same source in another way can lift a refusal: a literal that says how. It is kept out
     * of the text, since it is no help to one whose file was compiled in that way.
     */
    const char *recompile_advice;
    bool past_limit; /* the input may be sound, but it is larger than we take */
    bool passing;    /* temporary: it says nothing about the input, and another try may succeed */
};

/* Kernel names run to thousands of characters, which would crowd the way out from a message. */
#define NAME_FORMAT "%.200s"

void error_set(struct error *err, enum error_code code, const char *format, ...) __attribute__((format(printf, 3, 4)));

/* Whether a system call that failed with this errno may succeed later, though nobody mends anything. */
bool errno_is_passing(int number);

/* Puts "<context>: " before the text. */
void error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* Puts "; <way_out>" after the text. */
void error_add_way_out(struct error *err, const char *way_out);

/* Each sets the error and evaluates to false, so that a caller can write `return refuse(err, ...)`. */
#define refuse(err, ...) (error_set(err, ERROR_REFUSED, __VA_ARGS__), false)
#define refuse_as_compiled(err, advice, ...) \
    (error_set(err, ERROR_REFUSED, __VA_ARGS__), (err)->recompile_advice = (advice), false)
#define invalid(err, ...) (error_set(err, ERROR_INVALID, __VA_ARGS__), false)
#define over_limit(err, ...) (error_set(err, ERROR_INVALID, __VA_ARGS__), (err)->past_limit = true, false)
#define failed_for_now(err, ...) (error_set(err, ERROR_INVALID, __VA_ARGS__), (err)->passing = true, false)
#define failed_by_errno(err, ...) \
    (error_set(err, ERROR_INVALID, __VA_ARGS__), (err)->passing = errno_is_passing(errno), false)
#define failed_in(err, ...) (error_prefix(err, __VA_ARGS__), false)
