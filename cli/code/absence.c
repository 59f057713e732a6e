#include "code/absence.h"

#define ARCHITECTURES_LISTED 12

struct sighting {
    struct arena *arena;
    struct arch wanted;
    bool runs_from_ptx;
    struct table seen;
    text_list forms; /* as "sm_90" or "sm_75 PTX" */
};

static bool note_unit(struct arena *scratch, const struct unit *unit, void *context, struct error *err)
{
    struct sighting *s = context;
    const char *form = arena_printf(s->arena, "%s%s", arch_name(unit->arch).text, unit->cubin ? "" : " PTX");

    (void)scratch, (void)err;
    s->runs_from_ptx |= !unit->cubin && entry_is_for(&unit->located->image, unit->entry, s->wanted);
    if (table_add(s->arena, &s->seen, span_of_text(form)))
        LIST_PUSH(s->arena, s->forms, form);
    return true;
}

/* Refuses if the input has what `patterns` select in any form. */
static bool check_other_forms(struct arena *arena, const struct input *input, const struct walk *walk,
                              const text_list *patterns, const char *what, struct error *err)
{
    struct filter filter = filter_new(arena, patterns);
    struct sighting s = {.arena = arena, .wanted = walk->arch};

    if (!input_walk(arena, input,
                    &(struct walk){.filter = &filter, .with_ptx = true, .visit = note_unit, .context = &s}, err))
        return false;
    if (s.runs_from_ptx && !walk->with_ptx)
        return refuse(err, "%s has " NAME_FORMAT "%s%s " ONLY_AS_PTX, input->path, what, walk->arch.sm ? " for " : "",
                      walk->arch.sm ? arch_name(walk->arch).text : "");
    return !s.forms.count || !walk->arch.sm ||
           refuse(err, "%s has " NAME_FORMAT " only for %s, and not for %s; give another --arch, or none", input->path,
                  what, text_join(arena, &s.forms, ARCHITECTURES_LISTED), arch_name(walk->arch).text);
}

/* Refuses if the input holds code whose function names we cannot read, where what is sought may be. */
static bool check_unread_forms(struct arena *arena, const struct input *input, const char *what, struct error *err)
{
    for (size_t i = 0; i < input->images.count; i++) {
        const struct image *image = &input->images.items[i].image;
        bool readable = !image->entries.count;

        FOR_EACH_ENTRY (entry, image)
            readable |= entry->header.kind == ENTRY_CUBIN || entry->header.kind == ENTRY_PTX;
        if (!readable)
            return refuse(err,
                          "%s has no cubin or PTX with " NAME_FORMAT ", but it holds %s, which is not searched; "
                          "`cubinshim run --dump DIR` saves the cubins that a program loads",
                          input->path, what, entry_form(arena, image->entries.items));
    }
    return true;
}

bool absence_check_patterns(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err)
{
    const struct filter *filter = walk->filter;

    for (size_t i = 0; (walk->arch.sm || !walk->with_ptx) && i < filter->patterns.count; i++)
        if (!filter->matched[i] &&
            !check_other_forms(arena, input, walk, &(text_list){&filter->patterns.items[i], 1, 1},
                               filter->patterns.items[i], err))
            return false;
    for (size_t i = 0; i < filter->patterns.count; i++)
        if (!filter->matched[i] && !filter->suggestions[i].best &&
            !check_unread_forms(arena, input, filter->patterns.items[i], err))
            return false;
    return true;
}

bool absence_explain_nothing(struct arena *arena, const struct input *input, const struct walk *walk, struct error *err)
{
    const text_list *patterns = walk->filter ? &walk->filter->patterns : &(text_list){0};

    return check_other_forms(arena, input, walk, patterns, patterns->count ? patterns->items[0] : "its code", err) &&
           check_unread_forms(arena, input, "such code", err) &&
           refuse(err, "%s has no %s of that kind", input->path, walk->with_ptx ? "code" : "compiled function");
}
