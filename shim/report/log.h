/* One line for each thing that the user should know. */
#pragma once

#include "rules/options.h"

#define MOST_REPEATS 16u

/* The same line about the same `subject`, such as a file's hash, comes at most that many times. */
void say_up_to(unsigned most, uint64_t subject, enum log_level level, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

#define say(...) say_up_to(MOST_REPEATS, 0, __VA_ARGS__)
#define say_once(...) say_up_to(1, 0, __VA_ARGS__)
