/* The profile's counts of kernels in graphs. A launch only counts its executable, and that is multiplied out later. */
#pragma once

struct executable;

/* For a claimed one: before its nodes change, and then after each launch. */
void executable_count_launches(struct executable *executable);
void executable_note_launch(struct executable *executable);

/* Brings the profile up to date. One that is being launched follows by itself. */
void graphs_count_launches(void);
