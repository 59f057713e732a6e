#include "base/file.h"
#include "base/hash.h"
#include "replay/summary.h"

bool replay_write_passes(const struct replay *replay, const summary_list *summaries, const char *directory,
                         struct error *err)
{
    struct arena *arena = replay->arena;
    bool *wrong = ARENA_NEW(arena, bool, replay->candidates.count), created;

    for (size_t i = 0; i < summaries->count; i++)
        wrong[summaries->items[i].candidate - replay->candidates.items] |=
            summaries->items[i].worst->verdict >= DIFFERS;
    if (!file_make_directory(arena, directory, 0700, err))
        return false;
    for (const struct recorded *r = replay->records.items; r && r < replay->records.items + replay->records.count; r++)
        for (const struct trial *t = r->trials.items; t && t < r->trials.items + r->trials.count; t++) {
            const uint64_t pass = record_pass(t->candidate->file->hash, r->record.function, &r->record.shape);

            if (verdict_passes(t->finding.verdict) && !wrong[t->candidate - replay->candidates.items] &&
                !file_create(arena, arena_printf(arena, "%s/" HASH_FORMAT, directory, pass), span_of(NULL, 0), &created,
                             err))
                return false;
        }
    return true;
}
