/* Results go to stdout and messages to stderr, one line a call, with anything unprintable escaped. */
#pragma once

#include "base/json.h"

#include <stdio.h>

enum colour { PLAIN, RED, GREEN, YELLOW };

void print_line(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* In colour on a terminal, unless NO_COLOR is set. */
void print_coloured(enum colour colour, const char *format, ...) __attribute__((format(printf, 2, 3)));

void print_message(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* On stderr, without the command's name: for results, where stdout is another program's. */
void print_aside(const char *format, ...) __attribute__((format(printf, 1, 2)));

void print_json(struct json root);

/* A bar on stderr, if that is a terminal. It is wiped before any line, and when `done` reaches `total`. */
void show_progress(const char *what, size_t done, size_t total);

/* Likewise, but also for a few steps. */
void show_slow_progress(const char *what, size_t done, size_t total);
