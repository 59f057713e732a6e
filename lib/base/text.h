/* Strings, including those from files that we do not control. */
#pragma once

#include "base/arena.h"

static inline bool text_equal(const char *a, const char *b)
{
    return strcmp(a, b) == 0;
}

static inline bool text_starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static inline bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

bool text_ends_with_any_case(const char *text, const char *suffix);
struct span text_without_byte_order_mark(struct span text);

/* For terminals and logs: control characters, bidirectional ones too, and bytes that are not UTF-8 become \xNN. */
const char *text_printable(struct arena *arena, const char *text);

/* False inside a character or an escape of what text_printable() gave. */
bool text_can_be_cut_at(const char *printable, size_t offset);

/* For JSON, which has its own escapes for control characters. */
const char *text_as_utf8(struct arena *arena, const char *text);

/* A double-quoted YAML string. */
const char *text_quoted(struct arena *arena, const char *text);

/* One word for a POSIX shell, quoted if it has to be. */
const char *text_for_shell(struct arena *arena, const char *text);

bool text_is_among(const char *text, const text_list *items);

/* Copies of the parts between any of the `separators`, without the empty ones. */
text_list text_split(struct arena *arena, const char *text, const char *separators);

/* "a, b, c and 4 more": the first `most` items. */
const char *text_join(struct arena *arena, const text_list *items, size_t most);

/* Finds what a mistyped word was meant to be: start with {word}, offer each candidate, then read `best`. */
struct suggestion {
    const char *word;
    const char *best; /* NULL if nothing came close */
    size_t distance;
};

/* `candidate` is compared with the word, and `answer` is what `best` becomes if it is the closest. */
void suggestion_offer(struct suggestion *suggestion, struct span candidate, const char *answer);

/* "; did you mean X?", or nothing. */
const char *suggestion_text(struct arena *arena, const struct suggestion *suggestion);
