/* The page's sections on times. */
#pragma once

#include "report/page.h"
#include "report/report.h"

void html_profile(struct page *page, const result_list *profile);
void html_comparisons(struct page *page, const ranking_list *rankings, const struct replays *replays);
void html_replays(struct page *page, const struct replays *replays);
