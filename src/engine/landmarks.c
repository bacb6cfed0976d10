/* Where prefill pauses to snapshot recurrent state. A pause cuts a chunk short and a snapshot takes tens of
 * megabytes, so they go where a later prompt is likely to resume, and no closer than they must. */
#include "base/size.h"
#include "engine/engine.h"

enum {
    LEAST_GAIN = 32, /* tokens since the last snapshot, for any but the history's */
    TURN_GAIN = 256, /* the same for a turn in the middle of the prompt, or half a chunk if that is more */
    INTERVAL = 1024  /* the same for the end of a chunk, or two chunks */
};

Landmarks landmarks_of(const Voice *voice, const Prompt *prompt, const Scene *scene) {
    const TokenList *list = &prompt->tokens;
    Landmarks marks = {(uint32_t)MIN(prompt->history_tokens, list->count - 1), .turn_token = -1};
    if (scene->picture_count) marks.media_end = scene->pictures[scene->picture_count - 1].end;
    int32_t next = list->ids[marks.history];
    if (!marks.history || !voice->tokenizer || !tokenizer_is_control(voice->tokenizer, next)) return marks;
    marks.turn_token = next;
    for (uint32_t i = 0, turns = 0; i < marks.history && !marks.system_end; i++)
        if (list->ids[i] == next && ++turns == 2) marks.system_end = i;
    return marks;
}

static bool is_landmark(const weir_session *s, uint32_t at, SnapshotRole *role) {
    const Landmarks *marks = &s->landmarks;
    uint32_t gain = at - s->sequence.saved_at;
    *role = at == marks->history ? SNAPSHOT_TIP : at == marks->system_end ? SNAPSHOT_FORK : SNAPSHOT_PASSING;
    if (at == marks->history) return true;
    if (at == marks->system_end || at == marks->parting || at == marks->media_end) return gain >= LEAST_GAIN;
    return at < marks->history && s->sequence.tokens[at] == marks->turn_token &&
           gain >= MAX(TURN_GAIN, s->model->plan.prefill_chunk / 2);
}

uint32_t landmarks_rows(const weir_session *s, uint32_t rows) {
    SnapshotRole role;
    /* Cuts change how a prompt rounds, so they are the same with a drafter and without. */
    bool cuts = s->model->cache.recurrent || s->model->model.may_recur;
    for (uint32_t row = 1; cuts && row < rows; row++)
        if (is_landmark(s, s->sequence.computed + row, &role)) return row;
    return rows;
}

void landmarks_visit(weir_session *s) {
    Sequence *sequence = &s->sequence;
    SnapshotRole role;
    bool overdue = !s->progress.generated_tokens && !s->forced &&
                   sequence->computed - sequence->saved_at >= MAX(INTERVAL, 2 * s->model->plan.prefill_chunk);
    if (!is_landmark(s, sequence->computed, &role) && !overdue) return;
    if (role == SNAPSHOT_TIP) sequence_pass_tips(sequence);
    sequence_snapshot(sequence, role);
}
