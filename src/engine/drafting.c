/* Speculative decoding. A draft rides behind a session's newest token as more decode rows. Each row's token
 * is then sampled just as it would have been alone, and the round goes on for as long as that is the drafted
 * one. So drafts change no token, whatever the sampling, penalties or grammar. */
#include "base/size.h"
#include "base/system.h"
#include "decode/draft/head.h"
#include "engine/engine.h"
#include "engine/store.h"

enum {
    MOST_DRAFTED = DECODE_TILE - 1,
    USUAL_LEAST_MATCH = 4,
    MOST_DECODERS = DRAFT_SEATS, /* more than this share the weights' reading well enough without */
    MODEL_GRADE = 2,
    /* A model's guesses are not free, so its record only recovers if it is asked now and then. */
    PROBE_ROUNDS = 64
};

static const char *const spec_names[] = {"auto", "none",   "ngram",   "model",
                                         "mtp",  "dflash", "dflash2", "dspark"};

static bool check_options(const weir_model_options *o, Error *error) {
    if ((unsigned)o->spec >= COUNT_OF(spec_names) || o->ngram_min_match > NGRAM_LONGEST_MATCH)
        return fail(error, ERROR_INVALID_ARGUMENT, "%s is out of range",
                    o->ngram_min_match ? "ngram_min_match" : "spec");
    if (o->spec == WEIR_SPEC_AUTO || o->spec == WEIR_SPEC_MTP || o->spec == WEIR_SPEC_DSPARK ||
        (o->spec >= WEIR_SPEC_MODEL) == (o->draft_model != NULL))
        return true;
    error_set(error, ERROR_INVALID_ARGUMENT, "--spec %s %s", spec_names[o->spec],
              o->draft_model ? "rules the draft model out" : "needs --draft-model");
    return fail_remedy(error, o->draft_model ? "Leave out --spec or --draft-model."
                              : o->spec == WEIR_SPEC_MODEL
                                  ? "Name a small model with the same vocabulary."
                                  : "Name a drafter that was trained for this model.");
}

bool drafting_find(Drafting *d, const weir_model_options *o, Error *error) {
    if (!check_options(o, error)) return false;
    if (!o->draft_model) return true;
    if (!(d->companion = api_open_checkpoint(o->draft_model, o->store, NULL, error)))
        return fail_context(error, "the draft model");
    DrafterKind kind = draft_model_is_whole(d->companion, o) ? DRAFTER_NONE : drafter_kind(d->companion);
    const char *name = kind ? drafter_name(kind) : spec_names[WEIR_SPEC_MODEL];
    if (!kind) checkpoint_close(d->companion), d->companion = NULL;
    if (o->spec == WEIR_SPEC_AUTO || strcmp(name, spec_names[o->spec]) == 0) return true;
    error_set(error, ERROR_BAD_MODEL, "%s is for --spec %s, not %s", o->draft_model, name,
              spec_names[o->spec]);
    return fail_remedy(error, "Leave out --spec.");
}

static bool check_drafter(const Drafter *drafter, const weir_model_options *o, Error *error) {
    if (drafter->kind || (o->spec != WEIR_SPEC_MTP && o->spec != WEIR_SPEC_DSPARK && !o->lm_head_draft))
        return true;
    error_set(error, ERROR_INVALID_ARGUMENT, "%s",
              o->spec == WEIR_SPEC_MTP ? "--spec mtp needs an MTP block, and the model has none"
              : o->spec == WEIR_SPEC_DSPARK
                  ? "--spec dspark needs --draft-model, as the model holds no such drafter"
                  : "--lm-head-draft needs an MTP block or a DFlash drafter");
    return fail_remedy(error, "Choose a file that has the block, or name a drafter with --draft-model.");
}

bool drafting_open(weir_model *m, const weir_model_options *o, Error *error) {
    Drafting *d = &m->drafting;
    const Drafter *drafter = &m->model.drafter;
    if (!check_drafter(drafter, o, error)) return false;
    uint32_t asked = o->draft_tokens ? MIN(o->draft_tokens, MOST_DRAFTED) : MOST_DRAFTED;
    uint64_t copied = o->spec >= WEIR_SPEC_MODEL ? 0 : asked;
    if (o->ngram_draft_tokens) copied = o->ngram_draft_tokens == WEIR_NONE ? 0 : o->ngram_draft_tokens;
    bool small = o->draft_model && !d->companion && !m->model.pooling;
    *d = (Drafting){.most_copied = o->spec == WEIR_SPEC_NONE ? 0 : (uint32_t)MIN(copied, MOST_DRAFTED),
                    .most_modelled = small ? asked : MIN(asked, drafter->most),
                    .fixed = o->draft_tokens > 0,
                    .least_match = o->ngram_min_match ? o->ngram_min_match : USUAL_LEAST_MATCH,
                    .companion = d->companion,
                    .copies = draft_record_start(),
                    .models = draft_record_start(),
                    .timed = &d->copies};
    if (drafter->kind) log_line(&m->log, LOG_INFO, "drafting with %s", drafter_name(drafter->kind));
    return !small || draft_model_prepare(&d->small, m, o, error);
}

void drafting_close(weir_model *m) {
    draft_model_close(&m->drafting.small);
    for (uint32_t length = 0; m->drafted_tokens && length < DECODE_TILE; length++) {
        DraftTimes t = m->drafting.times[length];
        if (t.rounds)
            log_line(&m->log, LOG_DEBUG,
                     "%llu rounds of %u drafted tokens took %.3f ms to draft and %.3f ms to check",
                     (unsigned long long)t.rounds, length, 1e3 * t.proposing / (double)t.rounds,
                     1e3 * t.verifying / (double)t.rounds);
    }
}

static uint32_t grade_of(Copy copy) {
    return (copy.match >= 6) + (copy.match >= 12) + (copy.match >= 24);
}

/* What the context, the pool and the step's limits leave. */
static uint32_t room_for(const weir_session *s, uint32_t decoders) {
    const weir_model *m = s->model;
    const Sequence *sequence = &s->sequence;
    uint32_t tile = MIN(MIN(m->plan.config.max_selected, m->plan.prefill_chunk), DECODE_TILE) / decoders;
    uint32_t unlogged = DECODE_TILE - MIN(m->batch.step.rows, DECODE_TILE),
             room = MAX(MIN(tile, unlogged), 1) - 1;
    uint32_t end = admission_spare_pages(m) > 0 ? sequence->capacity : round_up(sequence->count, PAGE_TOKENS);
    return MIN(room, MIN(end, sequence->capacity - 1) - sequence->count);
}

static uint32_t propose_copy(weir_session *s, uint32_t room) {
    const Drafting *d = &s->model->drafting;
    Sequence *sequence = &s->sequence;
    uint32_t length = s->copy.match ? MIN(room, d->most_copied) : 0;
    if (!d->fixed) length = draft_best_length(&d->copies, grade_of(s->copy), length);
    const Picture *picture = scene_next_picture(&s->scene, s->copy.from); /* has no tokens to copy */
    if (picture) length = MIN(length, MAX(picture->begin, s->copy.from) - s->copy.from);
    for (uint32_t i = 0; i < length; i++) /* the source may run into the draft itself, which repeats a loop */
        sequence->tokens[sequence->count + i] = sequence->tokens[s->copy.from + i];
    return length;
}

static bool run_draft_step(void *pager, const Step *step, Error *error) {
    return pager_step(pager, step, error);
}

/* Its failures cost speed and nothing else. */
static uint32_t propose_by_head(weir_session *s, uint32_t most) {
    weir_model *m = s->model;
    Sequence *sequence = &s->sequence;
    uint32_t index = sequence->computed, length = 0;
    HeadRequest request = {&m->model,
                           m->device,
                           run_draft_step,
                           m->pager,
                           sequence->tokens[index],
                           {.index = index, .slot = sequence->slot, .pages = sequence->pages},
                           scene_position(&s->scene, index),
                           s->hidden,
                           most,
                           !m->drafting.fixed};
    Error error;
    if (s->hidden && s->hidden_at != index) return 0;
    s->hidden_at = 0;
    if (sequence_reserve(sequence, 1 + most, &error) &&
        head_propose(&request, sequence->tokens + sequence->count, &length, &error))
        return length;
    log_line(&m->log, LOG_DEBUG, "the drafter has failed: %s", error.message);
    return 0;
}

static uint32_t propose_modelled(weir_session *s, uint32_t room) {
    Drafting *d = &s->model->drafting;
    Sequence *sequence = &s->sequence;
    uint32_t most = MIN(room, d->most_modelled);
    if (most && !d->fixed) {
        most = draft_best_length(&d->models, MODEL_GRADE, most);
        /* The probe goes against the choice, since plain steps need timing too. */
        if (d->model_rounds++ % PROBE_ROUNDS == 0) most = !most;
    }
    if (!most) return 0;
    if (!d->small.model) {
        uint32_t length = propose_by_head(s, most);
        d->timed = length ? &d->models : NULL;
        return length;
    }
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
    if (sequence->count - sequence->computed > 1) return 0;
    double start = system_seconds();
    uint32_t room = room_for(s, decoders), length = propose_copy(s, room);
    if (!length) s->modelled = (length = propose_modelled(s, room)) > 0;
    s->model->drafting.proposing += system_seconds() - start;
    return length;
}

bool drafting_is_due(weir_session *s, uint32_t decoders) {
    const Drafting *d = &s->model->drafting;
    if (d->most_modelled) return true;
    if (decoders > MOST_DECODERS || !d->most_copied) return false;
    s->copy = ngrams_find(&s->ngrams, s->sequence.tokens, s->sequence.count);
    return s->copy.match && (d->fixed || draft_best_length(&d->copies, grade_of(s->copy), d->most_copied));
}

void drafting_note(weir_session *s, uint32_t row, uint32_t accepted, uint32_t drafted) {
    weir_model *m = s->model;
    const Sequence *sequence = &s->sequence;
    Error ignored;
    if (s->hidden &&
        m->device->api->read(m->device, model_chain_source(&m->model), row, 1, s->hidden, &ignored))
        s->hidden_at = sequence->count - 1;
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
    if (rows && rows <= DECODE_TILE) {
        DraftTimes *t = &d->times[rows - 1];
        *t = (DraftTimes){t->rounds + 1, t->proposing + d->proposing, t->verifying + seconds - d->proposing};
    }
    d->proposing = 0;
    d->models.plain_seconds = d->copies.plain_seconds;
    d->timed = &d->copies;
}
