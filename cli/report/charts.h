/* The page's drawings. They stretch to the width that they are given, and their text does not. */
#pragma once

#include "report/page.h"
#include "timing/results.h"

/* A logarithmic scale of ratios. It always holds 1. */
struct ratio_scale {
    double low, high;
};

#define NARROWEST_RATIO_SCALE ((struct ratio_scale){0.98, 1.02})

void ratio_scale_widen(struct ratio_scale *scale, const struct judgement *judgement);

/* The class of its colour. */
const char *verdict_class(enum ab_verdict verdict);

void chart_ratio_axis(struct page *page, struct ratio_scale scale);
void chart_interval(struct page *page, struct ratio_scale scale, const struct judgement *judgement);

/* Both arms over one axis, with their medians. */
void chart_histogram(struct page *page, const struct shape_result *shape);

/* `share` is from 0 to 1. */
void chart_bar(struct page *page, double share);
