/* Speculative decoding. A draft rides behind a session's newest token as more decode rows. Each row's token
 * is then sampled just as it would have been alone, and the round goes on for as long as that is the drafted
 * one. So drafts change no token, whatever the sampling, penalties or grammar. */
#include "base/size.h"
#include "engine/engine.h"

enum {
    MOST_DRAFTED = DECODE_TILE - 1,
    USUAL_LEAST_MATCH = 4,
    MOST_DECODERS = DRAFT_SEATS, /* more than this share the weights' reading well enough without */
    MODEL_GRADE = 2,
    /* A model's guesses are not free, so its record only recovers if it is asked now and then. */
    PROBE_ROUNDS = 64
};

static bool check_options(const weir_model_options *o, Error *error) {
    if ((unsigned)o->spec > WEIR_SPEC_MODEL || o->ngram_min_match > NGRAM_LONGEST_MATCH)
        return fail(error, ERROR_INVALID_ARGUMENT, "%s is out of range",
                    o->ngram_min_match ? "ngram_min_match" : "spec");
    if (o->spec == WEIR_SPEC_AUTO || (o->spec == WEIR_SPEC_MODEL) == (o->draft_model != NULL)) return true;
    error_set(error, ERROR_INVALID_ARGUMENT,
              o->draft_model ? "--spec rules the draft model out" : "--spec model needs --draft-model");
    return fail_remedy(error, o->draft_model ? "Leave out --spec or --draft-model."
                                             : "Name a small model with the same vocabulary.");
}

bool drafting_open(weir_model *m, const weir_model_options *o, Error *error) {
    if (!check_options(o, error)) return false;
    uint32_t asked = o->draft_tokens ? MIN(o->draft_tokens, MOST_DRAFTED) : MOST_DRAFTED;
    uint64_t copied = o->spec == WEIR_SPEC_MODEL ? 0 : asked;
    if (o->ngram_draft_tokens) copied = o->ngram_draft_tokens == WEIR_NONE ? 0 : o->ngram_draft_tokens;
    m->drafting =
        (Drafting){.most_copied = o->spec == WEIR_SPEC_NONE ? 0 : (uint32_t)MIN(copied, MOST_DRAFTED),
                   .most_modelled = o->draft_model && !m->model.pooling ? asked : 0,
                   .fixed = o->draft_tokens > 0,
                   .least_match = o->ngram_min_match ? o->ngram_min_match : USUAL_LEAST_MATCH,
                   .copies = draft_record_start(),
                   .models = draft_record_start(),
                   .timed = &m->drafting.copies};
    return !m->drafting.most_modelled || draft_model_prepare(&m->drafting.small, m, o, error);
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
    return MIN(room, MIN(end, sequence->capacity - 1) - sequence->count);
}

static uint32_t propose_copy(weir_session *s, uint32_t room) {
    const Drafting *d = &s->model->drafting;
    Sequence *sequence = &s->sequence;
    uint32_t length = s->copy.match ? MIN(room, d->most_copied) : 0;
    if (!d->fixed)
        length = draft_best_length(&d->copies, grade_of(s->copy), length, sequence->cache->recurrent);
    const Picture *picture = scene_next_picture(&s->scene, s->copy.from); /* has no tokens to copy */
    if (picture) length = MIN(length, MAX(picture->begin, s->copy.from) - s->copy.from);
    for (uint32_t i = 0; i < length; i++) /* the source may run into the draft itself, which repeats a loop */
        sequence->tokens[sequence->count + i] = sequence->tokens[s->copy.from + i];
    return length;
}

static uint32_t propose_modelled(weir_session *s, uint32_t room) {
    Drafting *d = &s->model->drafting;
    Sequence *sequence = &s->sequence;
    uint32_t most = MIN(room, d->most_modelled);
    if (most && !d->fixed) {
        most = draft_best_length(&d->models, MODEL_GRADE, most, sequence->cache->recurrent);
        /* The probe goes against the choice, since plain steps need timing too. */
        if (d->model_rounds++ % PROBE_ROUNDS == 0) most = !most;
    }
    if (!most) return 0;
    DraftRequest request = {sequence->tokens,           sequence->count, s->landmarks.history, most,
                            s->model->model.vocabulary, !d->fixed};
    Draft draft = draft_model_propose(&d->small, &request, sequence->tokens + sequence->count);
    d->timed = draft.length && draft.read <= DECODE_TILE ? &d->models : NULL;
    return draft.length;
}

uint32_t drafting_propose(weir_session *s, uint32_t decoders) {
    Sequence *sequence = &s->sequence;
    s->copy = (Copy){0};
    s->modelled = false;
    if (decoders > MOST_DECODERS) return 0;
    if (s->model->drafting.most_copied) s->copy = ngrams_find(&s->ngrams, sequence->tokens, sequence->count);
    /* Rows that are being computed again settle first, or more rejections would pile them up. */
    if (sequence->count - sequence->computed > DECODE_TILE / 2) return 0;
    uint32_t room = room_for(s, decoders), length = propose_copy(s, room);
    if (!length) s->modelled = (length = propose_modelled(s, room)) > 0;
    return length && sequence_mark(sequence) ? length : 0;
}

void drafting_note(weir_session *s, uint32_t accepted, uint32_t drafted) {
    weir_model *m = s->model;
    const Sequence *sequence = &s->sequence;
    s->progress.drafted_tokens += drafted;
    s->progress.accepted_tokens += accepted;
    m->drafted_tokens += drafted;
    m->accepted_tokens += accepted;
    if (s->modelled && drafted) draft_note_outcome(&m->drafting.models, MODEL_GRADE, accepted, drafted);
    if (!s->copy.match) return;
    if (s->modelled || !drafted) { /* the copy was only a guess at the round's first token */
        accepted = sequence->tokens[s->copy.from] == sequence->tokens[sequence->count - 1 - accepted];
        drafted = 1;
    }
    draft_note_outcome(&m->drafting.copies, grade_of(s->copy), accepted, drafted);
    s->copy = (Copy){0};
}

void drafting_note_step(weir_model *m, uint32_t rows, double seconds) {
    Drafting *d = &m->drafting;
    if (rows && d->timed) draft_note_step(d->timed, rows, seconds);
    d->models.plain_seconds = d->copies.plain_seconds;
    d->timed = &d->copies;
}
