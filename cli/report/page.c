#include "report/page.h"

#include "base/text.h"

static const char style_sheet[] =
    ":root{color-scheme:light dark;--ink:#1c2128;--soft:#59636e;--line:#d5dbe1;--paper:#fff;--card:#f6f8fa;"
    "--good:#1a7f37;--bad:#cf222e;--doubtful:#9a6700;--original:#0969da;--replacement:#bc4c00}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--soft:#9aa4af;--line:#363d46;--paper:#0f1318;"
    "--card:#181d24;--good:#4ac26b;--bad:#ff7b72;--doubtful:#d9a93a;--original:#58a6ff;--replacement:#f0883e}}\n"
    "*{box-sizing:border-box}\n"
    "body{max-width:68rem;margin:0 auto;padding:1.5rem 1rem 3rem;font:15px/1.45 system-ui,sans-serif;"
    "color:var(--ink);background:var(--paper);overflow-wrap:anywhere}\n"
    "h1{font-size:1.6rem;margin:0}h3{font-size:1.15rem;margin:1.5rem 0 .3rem}p{margin:.3rem 0}\n"
    "h2{font-size:1.2rem;margin:2.2rem 0 .4rem;padding-bottom:.25rem;border-bottom:2px solid var(--line)}\n"
    "code{font-family:ui-monospace,monospace;font-size:.9em;unicode-bidi:isolate}summary{cursor:pointer}\n"
    ".soft,dt,th{color:var(--soft);font-weight:400}.good{color:var(--good)}.bad{color:var(--bad)}\n"
    ".doubtful{color:var(--doubtful)}.original{color:var(--original)}.replacement{color:var(--replacement)}\n"
    "nav{display:grid;grid-template-columns:repeat(auto-fill,minmax(9.5rem,1fr));gap:.6rem;margin-top:1rem}\n"
    "nav a,.card{padding:.6rem .8rem;border:1px solid var(--line);border-radius:6px;background:var(--card)}\n"
    "nav a{color:var(--soft);text-decoration:none}nav b{display:block;font-size:1.5rem}.neutral{color:var(--ink)}\n"
    ".card{margin:.6rem 0}.card h3{margin:0 0 .3rem}.card.failed{border-left:4px solid var(--bad)}\n"
    "dl{display:grid;grid-template-columns:max-content 1fr;gap:.1rem .9rem;margin:.4rem 0}dd{margin:0}\n"
    "ul{margin:.3rem 0;padding-left:1.2rem}dd ul{margin:0;padding:0;list-style:none}\n"
    "table{width:100%;border-collapse:collapse;margin:.4rem 0;font-variant-numeric:tabular-nums}\n"
    "th,td{padding:.3rem .5rem;text-align:left;vertical-align:top}th{font-size:.85em}\n"
    "tr{border-bottom:1px solid var(--line)}.tight,.number{width:1%;white-space:nowrap}.number{text-align:right}\n"
    ".plot{width:26%;padding-inline:1rem}.share{width:7rem}\n"
    "svg{display:block;overflow:visible;fill:currentColor}svg text{font-size:11px;fill:var(--soft)}\n"
    "svg line{stroke:currentColor}svg .rule{stroke:var(--soft)}svg .median{stroke-width:2}svg path{opacity:.45}\n"
    ".shapes{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(19rem,100%),1fr));gap:0 .6rem}\n"
    "figure.card{margin:.3rem 0}figure>svg{margin-top:.5rem}figure p{font-size:.9em;margin:.1rem 0}\n"
    "section>details{margin:.6rem 0}\n"
    /* Rows wrap where columns would not fit, and each cell then says what it is. */
    "@media(max-width:46rem){table,tbody{display:block}tr{display:flex;flex-wrap:wrap;padding:.3rem 0}\n"
    "th:not(.plot),td:empty,.share{display:none}summary code{word-break:break-all}\n"
    "th,td,.plot{padding:.1rem .8rem .1rem 0}.tight,.number{width:auto}\n"
    ".wide,.plot{width:100%}.wide{order:-1}td[title]::before{content:attr(title)' ';color:var(--soft)}}\n";

static void add_markup(struct page *page, const char *markup)
{
    buffer_append(page->arena, &page->html, span_of_text(markup));
}

static void add_text(struct page *page, const char *text)
{
    for (const char *at = text_printable(page->arena, text); *at; at++)
        if (strchr("&<>\"'", *at))
            buffer_printf(page->arena, &page->html, "&#%d;", *at);
        else
            *buffer_extend(page->arena, &page->html, 1) = (uint8_t)*at;
}

void page_fill(struct page *page, const char *markup, const char *const *texts)
{
    for (const char *gap; *texts && (gap = strstr(markup, "{}")); markup = gap + strlen("{}")) {
        buffer_append(page->arena, &page->html, span_of(markup, (size_t)(gap - markup)));
        add_text(page, *texts++);
    }
    add_markup(page, markup);
}

void page_begin(struct page *page, const char *title)
{
    PAGE_ADD(page,
             "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
             "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n"
             "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<title>{}</title>\n<style>\n",
             title);
    add_markup(page, style_sheet);
    add_markup(page, "</style>\n</head>\n<body>\n");
}
