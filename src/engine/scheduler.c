/* Turns the sessions' outstanding tokens into steps: everyone's decode row, then a chunk of prompts. */
#include "base/size.h"
#include "base/system.h"
#include "engine/engine.h"

/* Beside a long prompt, replies would get one token a chunk. So after each they have this much of its time to
 * themselves. */
#define DECODE_SHARE 0.25

bool scheduler_open(weir_model *m, Error *error) {
    const DeviceConfig *c = &m->plan.config;
    Batch *b = &m->batch;
    b->tokens = ARENA_NEW(&m->arena, int32_t, c->max_rows);
    b->positions = ARENA_NEW(&m->arena, Position, c->max_rows);
    b->sequences = ARENA_NEW(&m->arena, StepSequence, c->max_sequences);
    b->owners = ARENA_NEW(&m->arena, weir_session *, c->max_sequences);
    b->selected = ARENA_NEW(&m->arena, uint32_t, c->max_selected);
    m->sessions = ARENA_NEW(&m->arena, weir_session *, c->max_sequences);
    m->slot_taken = ARENA_NEW(&m->arena, bool, c->max_sequences);
    m->logits = ARENA_NEW(&m->arena, float, m->model.vocabulary);
    return (b->tokens && b->positions && b->sequences && b->owners && b->selected && m->sessions &&
            m->slot_taken && m->logits) ||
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

/* A step that stops half way leaves recurrent state that is of no use, but the pages before it are whole. */
static bool batch_run(weir_model *m, Error *error) {
    Batch *b = &m->batch;
    if (m->plan.decode_always) b->step.decode_rows = b->step.rows;
    bool ok = run_segments(m, error);
    for (uint32_t i = 0; i < b->step.sequence_count; i++) {
        if (ok)
            sequence_advance(&b->owners[i]->sequence, b->sequences[i].rows);
        else
            sequence_detach(&b->owners[i]->sequence);
    }
    return ok;
}

static bool can_run(const weir_session *s) {
    return s->sequence.attached && session_wants_rows(s);
}

static bool is_decoding(const weir_session *s) {
    return s->progress.generated_tokens && s->sequence.computed + 1 == s->sequence.count;
}

/* Returns the rows that it has added. */
static uint32_t add_rows(weir_model *m, weir_session *s, uint32_t most) {
    Error error;
    const Sequence *sequence = &s->sequence;
    uint32_t rows = landmarks_rows(s, MIN(sequence->count - sequence->computed, most));
    if (batch_add(&m->batch, s, rows, sequence->count - !s->priming, &error)) return rows;
    session_fail(s, &error);
    return 0;
}

/* Prompts take turns at the chunk, so that a long one holds up a short one by a step at most. */
static weir_session *next_to_prefill(const weir_model *m) {
    weir_session *next = NULL;
    for (uint32_t i = 0; i < m->session_count; i++) {
        weir_session *s = m->sessions[i];
        if (!can_run(s) || is_decoding(s) || (s->served_at && m->decode_credit > 0)) continue;
        if (s->served_at < (next ? next->served_at : m->steps)) next = s;
    }
    return next;
}

static void gather(weir_model *m) {
    Step *step = &m->batch.step;
    batch_clear(&m->batch);
    m->steps++;
    for (uint32_t i = 0; i < m->session_count; i++)
        if (can_run(m->sessions[i]) && is_decoding(m->sessions[i])) add_rows(m, m->sessions[i], 1);
    step->decode_rows = step->rows;
    if (step->rows == 0) m->decode_credit = 0;
    weir_session *s;
    for (uint32_t room = m->plan.prefill_chunk; room > 0 && (s = next_to_prefill(m));) {
        s->served_at = m->steps;
        room -= add_rows(m, s, room);
    }
}

/* Gives a session what the step has made for it. `*row` counts the selected rows. */
static void deliver(weir_model *m, weir_session *s, uint32_t *row) {
    Error error;
    int32_t token;
    landmarks_visit(s);
    if (s->sequence.computed < s->sequence.count) return;
    if (s->priming)
        session_finish(s, WEIR_FINISH_END);
    else if (generation_choose(s->generation, &(LogitRow){m->device, &m->model, (*row)++, m->logits}, &token,
                               &error))
        session_take_token(s, token);
    else
        session_fail(s, &error);
}

void scheduler_step(weir_model *m) {
    double start = system_seconds();
    Batch *b = &m->batch;
    admission_update(m);
    gather(m);
    if (b->step.rows == 0) return;
    roster_publish_stats(m);

    Error error;
    uint32_t decoding = b->step.decode_rows;
    bool ran = batch_run(m, &error);
    if (ran) m->prefilled_tokens += b->step.rows - decoding;
    for (uint32_t i = 0, row = 0; i < b->step.sequence_count; i++) {
        weir_session *s = b->owners[i];
        if (ran) {
            s->progress.prefilled_tokens = MIN(s->sequence.computed, s->progress.prompt_tokens);
            deliver(m, s, &row);
        } else if (error.code != ERROR_CANCELLED) {
            session_fail(s, &error);
        }
    }
    double seconds = system_seconds() - start;
    m->decode_credit = b->step.rows - decoding == m->plan.prefill_chunk ? seconds * DECODE_SHARE
                                                                        : m->decode_credit - seconds;
    for (uint32_t i = 0; i < b->step.sequence_count; i++) {
        weir_event *progress = &b->owners[i]->progress;
        *(i < decoding ? &progress->decode_seconds : &progress->prefill_seconds) += seconds;
    }
}

bool scheduler_score(weir_model *m, weir_session *session, uint32_t first, float *logits, Error *error) {
    Sequence *sequence = &session->sequence;
    Batch *b = &m->batch;
    if (!admission_force(session, first, error)) return false;
    while (sequence->computed < sequence->count) {
        uint32_t rows = MIN(sequence->count - sequence->computed,
                            MIN(m->plan.prefill_chunk, m->plan.config.max_selected));
        batch_clear(b);
        if (!batch_add(b, session, rows, first, error) || !batch_run(m, error) ||
            (b->step.selected_count &&
             !m->device->api->read(m->device, m->model.logits, 0, b->step.selected_count, logits, error)))
            return false;
        logits += (size_t)b->step.selected_count * m->model.vocabulary;
    }
    return true;
}
