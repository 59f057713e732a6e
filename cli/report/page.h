/* An HTML page being written. Markup comes only from literals, and all else is escaped. */
#pragma once

#include "base/buffer.h"

struct page {
    struct arena *arena;
    struct buffer html;
};

void page_fill(struct page *page, const char *markup, const char *const *texts);

/* Each `{}` in the markup takes the next text. */
#define PAGE_ADD(page, markup, ...) page_fill(page, "" markup, (const char *const[]){"", ##__VA_ARGS__, NULL} + 1)

#define PAGE_TEXT(page, ...) arena_printf((page)->arena, __VA_ARGS__)

/* Up to the start of the body, with the style sheet. */
void page_begin(struct page *page, const char *title);
