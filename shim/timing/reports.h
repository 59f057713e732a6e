/* Tells what A/B and the profile found: in the log at the end, and in the event file along the way. */
#pragma once

/* Writes what is new, and concludes the comparisons of files that have changed or gone. */
void timing_report_progress(void);

/* Nothing is reported after this. */
void timing_report_final(void);

void timing_reports_restart(void); /* in a forked child */
