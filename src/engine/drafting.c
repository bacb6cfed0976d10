/* Speculative decoding. A draft rides behind a session's newest token as more decode rows. Each row's token
 * is then sampled just as it would have been alone, and the round goes on for as long as that is the drafted
 * one. So drafts change no token, whatever the sampling, penalties or grammar. */
#include "base/size.h"
#include "engine/engine.h"

enum {
    MOST_DRAFTED = DECODE_TILE - 1,
    USUAL_LEAST_MATCH = 4,
    MOST_DECODERS = 2 /* more than this share the weights' reading well enough without */
};

bool drafting_open(weir_model *m, const weir_model_options *o, Error *error) {
    if ((unsigned)o->spec > WEIR_SPEC_NGRAM || o->ngram_min_match > NGRAM_LONGEST_MATCH)
        return fail(error, ERROR_INVALID_ARGUMENT, "%s is out of range",
                    o->ngram_min_match ? "ngram_min_match" : "spec");
    uint64_t asked = o->draft_tokens ? o->draft_tokens : MOST_DRAFTED;
    if (o->ngram_draft_tokens) asked = o->ngram_draft_tokens == WEIR_NONE ? 0 : o->ngram_draft_tokens;
    m->drafting = (Drafting){.most = o->spec == WEIR_SPEC_NONE ? 0 : (uint32_t)MIN(asked, MOST_DRAFTED),
                             .fixed = o->draft_tokens > 0,
                             .least_match = o->ngram_min_match ? o->ngram_min_match : USUAL_LEAST_MATCH,
                             .record = draft_record_start()};
    return true;
}

static uint32_t grade_of(Copy copy) {
    return (copy.match >= 6) + (copy.match >= 12) + (copy.match >= 24);
}

/* What the context, the pool and the step's limits leave. */
static uint32_t room_for(const weir_session *s, uint32_t decoders) {
    const weir_model *m = s->model;
    const Sequence *sequence = &s->sequence;
    uint32_t tile = MIN(MIN(m->plan.config.max_selected, m->plan.prefill_chunk), DECODE_TILE) / decoders;
    uint32_t own = sequence->count - sequence->computed, room = tile > own ? tile - own : 0;
    uint32_t end = admission_spare_pages(m) > 0 ? sequence->capacity : round_up(sequence->count, PAGE_TOKENS);
    return MIN(MIN(room, m->drafting.most), MIN(end, sequence->capacity - 1) - sequence->count);
}

uint32_t drafting_propose(weir_session *s, uint32_t decoders) {
    Drafting *drafting = &s->model->drafting;
    Sequence *sequence = &s->sequence;
    s->copy = (Copy){0};
    if (!drafting->most || decoders > MOST_DECODERS) return 0;
    s->copy = ngrams_find(&s->ngrams, sequence->tokens, sequence->count);
    /* Rows that are being computed again settle first, or more rejections would pile them up. */
    if (!s->copy.match || sequence->count - sequence->computed > DECODE_TILE / 2) return 0;
    uint32_t length = room_for(s, decoders);
    if (!drafting->fixed)
        length = draft_best_length(&drafting->record, grade_of(s->copy), length, sequence->cache->recurrent);
    const Picture *picture = scene_next_picture(&s->scene, s->copy.from); /* has no tokens to copy */
    if (picture) length = MIN(length, MAX(picture->begin, s->copy.from) - s->copy.from);
    if (length == 0 || !sequence_mark(sequence)) return 0;
    for (uint32_t i = 0; i < length; i++) /* the source may run into the draft itself, which repeats a loop */
        sequence->tokens[sequence->count + i] = sequence->tokens[s->copy.from + i];
    return length;
}

void drafting_note(weir_session *s, uint32_t accepted, uint32_t drafted) {
    weir_model *m = s->model;
    const Sequence *sequence = &s->sequence;
    s->progress.drafted_tokens += drafted;
    s->progress.accepted_tokens += accepted;
    m->drafted_tokens += drafted;
    m->accepted_tokens += accepted;
    if (!s->copy.match) return;
    if (drafted == 0) accepted = sequence->tokens[s->copy.from] == sequence->tokens[sequence->count - 1];
    draft_note_outcome(&m->drafting.record, grade_of(s->copy), accepted, MAX(drafted, 1));
    s->copy = (Copy){0};
}
