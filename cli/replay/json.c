#include "base/file.h"
#include "base/output.h"
#include "replay/summary.h"

static void add_times(struct json object, const struct estimate *times)
{
    const struct judgement judgement = judge_replay(times);
    const double launches = (double)times->launches;

    judgement_to_json(object, &judgement);
    json_add_text_or_null(object, "speed", times->timed ? ab_verdict_names[judgement.verdict] : NULL);
    json_add_number(object, "original_us", times->totals.a / launches);
    json_add_number(object, "replacement_us", times->totals.b / launches);
}

static void add_difference(struct json object, const struct difference *difference)
{
    json_add_text(object, "parameter", difference->source);
    json_add_text_or_null(object, "type", difference->type ? difference->type->name : NULL);
    json_add_signed(object, "offset", difference->offset);
    json_add_integer(object, "count", difference->count);
    json_add_number(object, "expected", difference->expected);
    json_add_number(object, "got", difference->got);
}

static void add_finding(struct json object, const struct candidate *candidate, const struct recorded *recorded,
                        const struct finding *finding)
{
    json_add_text_or_null(object, "function", recorded ? recorded->record.function : NULL);
    json_add_text(object, "file", candidate->file->name);
    json_add_text_or_null(object, "record", recorded ? path_base_name(recorded->path) : NULL);
    json_add_text(object, "verdict", verdict_names[finding->verdict]);
    json_add_text_or_null(object, "reason", finding->reason);
    if (finding->difference.count)
        add_difference(json_add_object(object, "difference"), &finding->difference);
}

static void add_replay(struct json object, const struct candidate *candidate, const struct recorded *recorded,
                       const struct finding *finding)
{
    add_finding(object, candidate, recorded, finding);
    add_times(object, &finding->times);
    if (!recorded)
        return;
    shape_to_json(object, &recorded->record.shape);
    json_add_integer(object, "launch", recorded->record.launch);
    json_add_boolean(object, "in_graph", recorded->record.in_graph);
}

static void add_summary(const struct replay *replay, struct json object, const struct summary *summary)
{
    const text_list unrecorded = candidate_unrecorded(replay, summary->candidate);

    add_finding(object, summary->candidate, summary->worst_on, summary->worst);
    add_times(object, summary->worst->verdict < DIFFERS ? &summary->times : &(struct estimate){0});

    json_add_boolean(object, "keeps_state", summary->candidate->keeps_state);
    json_add_texts(object, "unrecorded", &unrecorded);
    json_add_texts(object, "missed", &summary->candidate->missed);

    const struct json counts = json_add_object(object, "counts");
    for (enum verdict verdict = 0; verdict < VERDICTS; verdict++)
        json_add_integer(counts, verdict_names[verdict], summary->counts[verdict]);
}

void replay_print_json(const struct replay *replay, const summary_list *summaries)
{
    const struct json root = json_new(replay->arena), replays = json_add_array(root, "replays"),
                      candidates = json_add_array(root, "candidates");

    for (const struct recorded *r = replay->records.items; r && r < replay->records.items + replay->records.count; r++)
        for (size_t i = 0; i < r->trials.count; i++)
            add_replay(json_add_object(replays, NULL), r->trials.items[i].candidate, r, &r->trials.items[i].finding);
    for (const struct summary *s = summaries->items; s && s < summaries->items + summaries->count; s++) {
        if (!s->function)
            add_replay(json_add_object(replays, NULL), s->candidate, NULL, s->worst);
        add_summary(replay, json_add_object(candidates, NULL), s);
    }
    print_json(root);
}
