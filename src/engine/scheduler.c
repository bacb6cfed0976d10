/* Turns the sessions' outstanding tokens into steps: everyone's decode row, then a chunk of prompts. */
#include "base/size.h"
#include "base/system.h"
#include "engine/engine.h"

/* A session whose owner has stopped pulling gets no further ahead than this. */
enum { MAX_UNREAD_TOKENS = 32 };

bool scheduler_open(weir_model *m, Error *error) {
    const DeviceConfig *c = &m->plan.config;
    Batch *b = &m->batch;
    b->tokens = ARENA_NEW(&m->arena, int32_t, c->max_rows);
    b->positions = ARENA_NEW(&m->arena, Position, c->max_rows);
    b->sequences = ARENA_NEW(&m->arena, StepSequence, c->max_sequences);
    b->owners = ARENA_NEW(&m->arena, weir_session *, c->max_sequences);
    b->selected = ARENA_NEW(&m->arena, uint32_t, c->max_selected);
    m->sessions = ARENA_NEW(&m->arena, weir_session *, c->max_sequences);
    m->logits = ARENA_NEW(&m->arena, float, m->model.vocabulary);
    return (b->tokens && b->positions && b->sequences && b->owners && b->selected && m->sessions &&
            m->logits) ||
           fail_memory(error);
}

static void batch_clear(Batch *b) {
    b->step = (Step){
        .tokens = b->tokens, .positions = b->positions, .sequences = b->sequences, .selected = b->selected};
}

/* Adds the session's next `rows` tokens, selecting those whose index is `first_wanted` or more. */
static bool batch_add(Batch *b, weir_session *owner, uint32_t rows, uint32_t first_wanted, Error *error) {
    Sequence *sequence = &owner->sequence;
    Step *step = &b->step;
    if (!sequence_reserve(sequence, rows, error)) return false;
    b->owners[step->sequence_count] = owner;
    b->sequences[step->sequence_count++] =
        (StepSequence){step->rows, rows, sequence->computed, sequence->slot, sequence->pages};
    for (uint32_t index = sequence->computed; index < sequence->computed + rows; index++, step->rows++) {
        int32_t position = (int32_t)index;
        b->tokens[step->rows] = sequence->tokens[index];
        b->positions[step->rows] = (Position){{position, position, position}};
        if (index >= first_wanted) b->selected[step->selected_count++] = step->rows;
    }
    return true;
}

static bool run_segments(weir_model *m, Error *error) {
    const Step *step = &m->batch.step;
    uint32_t layers = m->model.program.layers;
    /* A chunk can take many seconds, so it goes a layer at a time, and one that nobody shares can be dropped.
     */
    bool long_step = step->rows > step->decode_rows || step->rows > DECODE_TILE * step->sequence_count;
    if (!pager_begin(m->pager, step, error)) return false;
    for (uint32_t end = long_step ? 1 : layers; end <= layers; end++) {
        if (long_step && step->sequence_count == 1 && atomic_load(&m->batch.owners[0]->cancelled))
            return fail(error, ERROR_CANCELLED, "cancelled");
        if (!pager_run(m->pager, end, error)) return false;
    }
    return pager_finish(m->pager, error);
}

/* Leaves each sequence after its rows, or where its state is still whole. */
static bool batch_run(weir_model *m, Error *error) {
    Batch *b = &m->batch;
    if (m->plan.decode_always) b->step.decode_rows = b->step.rows;
    bool ok = run_segments(m, error);
    for (uint32_t i = 0; i < b->step.sequence_count; i++) {
        if (ok)
            b->owners[i]->sequence.computed += b->sequences[i].rows;
        else
            sequence_recover(&b->owners[i]->sequence);
    }
    return ok;
}

static bool sample(weir_model *m, weir_session *s, uint32_t row, Error *error) {
    int32_t token;
    if (!generation_choose(s->generation, &(LogitRow){m->device, &m->model, row, m->logits}, &token, error))
        return false;
    session_take_token(s, token);
    return true;
}

static void gather(weir_model *m, uint32_t first, Phase phase) {
    Batch *b = &m->batch;
    uint32_t room = phase == PHASE_DECODE ? UINT32_MAX : m->plan.prefill_chunk,
             count = m->plan.config.max_sequences;
    for (uint32_t i = 0; i < count && room > 0; i++) {
        weir_session *s = m->sessions[(first + i) % count];
        if (!s || s->phase != phase || s->unread >= MAX_UNREAD_TOKENS || atomic_load(&s->cancelled)) continue;
        Sequence *sequence = &s->sequence;
        uint32_t end = s->snapshot_at > sequence->computed ? s->snapshot_at : sequence->count;
        uint32_t rows = MIN(end - sequence->computed, room);
        Error error;
        bool ready = sequence->computed == 0 || sequence->computed != s->snapshot_at ||
                     sequence_snapshot(sequence, &error);
        if (ready && batch_add(b, s, rows, sequence->count - 1, &error))
            room -= rows;
        else
            session_fail(s, &error);
    }
}

void scheduler_step(weir_model *m, weir_session *leader) {
    double start = system_seconds();
    Batch *b = &m->batch;
    batch_clear(b);
    gather(m, leader->index, PHASE_DECODE);
    uint32_t decoding = b->step.decode_rows = b->step.rows;
    gather(m, leader->index, PHASE_PREFILL);
    if (b->step.rows == 0) return;

    Error error;
    bool ran = batch_run(m, &error);
    for (uint32_t i = 0, row = 0; i < b->step.sequence_count; i++) {
        weir_session *s = b->owners[i];
        bool ok = ran && (s->sequence.computed < s->sequence.count || sample(m, s, row++, &error));
        if (!ok && error.code != ERROR_CANCELLED) session_fail(s, &error);
    }
    double seconds = system_seconds() - start;
    for (uint32_t i = 0; i < b->step.sequence_count; i++) {
        weir_event *progress = &b->owners[i]->progress;
        *(i < decoding ? &progress->decode_seconds : &progress->prefill_seconds) += seconds;
    }
}

bool scheduler_score(weir_model *m, weir_session *session, uint32_t first, float *logits, Error *error) {
    Sequence *sequence = &session->sequence;
    Batch *b = &m->batch;
    while (sequence->computed < sequence->count) {
        uint32_t rows = MIN(sequence->count - sequence->computed,
                            MIN(m->plan.prefill_chunk, m->plan.config.max_selected));
        batch_clear(b);
        if (!batch_add(b, session, rows, first, error) || !batch_run(m, error) ||
            (b->step.selected_count &&
             !m->device->api->read(m->device, m->model.logits, 0, b->step.selected_count, logits, error))) {
            sequence_clear(sequence);
            return false;
        }
        logits += (size_t)b->step.selected_count * m->model.vocabulary;
    }
    return true;
}
