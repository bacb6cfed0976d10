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
    m->logits = ARENA_NEW(&m->arena, float, (size_t)MAX(m->model.diffusion.block, 1) * m->model.vocabulary);
    size_t embeddings = m->info.has_vision || m->info.has_audio ? c->max_rows : 0;
    b->embeddings = ARENA_NEW(&m->arena, float, embeddings *model_input_width(&m->model));
    if (program_reads_words(model_whole_program(m)) &&
        !(b->words = ARENA_NEW(&m->arena, int32_t, c->max_rows + (size_t)c->max_sequences * LONGEST_NGRAM)))
        return fail_memory(error);
    return (b->tokens && b->embeddings && b->positions && b->sequences && b->owners && b->selected &&
            m->sessions && m->slot_taken && m->logits) ||
           fail_memory(error);
}

static void batch_clear(Batch *b) {
    b->step = (Step){.tokens = b->tokens,
                     .embeddings = b->embeddings,
                     .positions = b->positions,
                     .sequences = b->sequences,
                     .selected = b->selected};
}

/* For the rows that are about to be added. */
static const int32_t *write_words(Batch *b, const weir_session *owner, uint32_t rows) {
    const Sequence *s = &owner->sequence;
    if (!b->words) return NULL;
    int32_t *own = b->words + b->step.rows + (size_t)(b->step.sequence_count + 1) * LONGEST_NGRAM;
    for (int64_t index = s->computed - MIN(s->computed, LONGEST_NGRAM); index < s->computed + rows; index++)
        own[index - s->computed] = s->tokens[index] < 0 ? ~owner->scene.cells[index].token : s->tokens[index];
    return own;
}

/* Adds the session's next `rows` tokens, selecting those whose index is `first_wanted` or more. */
static bool batch_add(Batch *b, weir_session *owner, uint32_t rows, uint32_t first_wanted, Error *error) {
    Sequence *sequence = &owner->sequence;
    Step *step = &b->step;
    if (!sequence_reserve(sequence, rows, error)) return false;
    bool block = pictures_block_rows(owner);
    const int32_t *words = write_words(b, owner, rows);
    b->owners[step->sequence_count] = owner;
    b->sequences[step->sequence_count++] =
        (StepSequence){step->rows,
                       rows,
                       sequence->computed,
                       sequence->slot,
                       sequence->pages,
                       .tentative = !block && sequence->computed + rows > sequence->count,
                       block,
                       words};
    for (uint32_t index = sequence->computed; index < sequence->computed + rows; index++, step->rows++) {
        b->tokens[step->rows] = sequence->tokens[index];
        b->positions[step->rows] = scene_position(&owner->scene, index);
        if (index >= first_wanted && step->selected_count < owner->model->plan.config.max_selected)
            b->selected[step->selected_count++] = step->rows;
    }
    pictures_fill(owner, step->rows - rows, rows);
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
    return true;
}

/* A step that stops half way leaves recurrent state that is of no use, but the pages before it are whole. */
static bool batch_run(weir_model *m, bool may_follow, Error *error) {
    Batch *b = &m->batch;
    if (m->plan.decode_always) b->step.decode_rows = b->step.rows;
    bool started = b->in_flight || run_segments(m, error);
    b->in_flight = false;
    if (started && (may_follow ? follow_or_finish(m, error) : pager_finish(m->pager, error))) return true;
    for (uint32_t i = 0; i < b->step.sequence_count; i++)
        if (b->owners[i]) sequence_detach(&b->owners[i]->sequence);
    return false;
}

static bool can_run(const weir_session *s) {
    return s->sequence.attached && session_wants_rows(s) && !model_unmasks(&s->model->model) &&
           s->sequence.computed < s->sequence.count;
}

/* Whether the row of its last token gives it another. */
static bool samples_rows(const weir_session *s) {
    return !s->priming && !s->model->info.diffuses;
}

/* It has one token to compute, or a few after it has lost its pages. */
static bool is_decoding(const weir_session *s) {
    const Sequence *sequence = &s->sequence;
    return !s->model->info.diffuses && sequence->computed >= s->progress.prompt_tokens &&
           sequence->count - sequence->computed <= DECODE_TILE;
}

/* Returns the rows that it has added. */
static uint32_t add_rows(weir_model *m, weir_session *s, uint32_t rows) {
    Error error;
    if (batch_add(&m->batch, s, rows, samples_rows(s) ? s->sequence.count - 1 : UINT32_MAX, &error))
        return rows;
    session_fail(s, &error);
    return 0;
}

/* Each has a row of its own, and takes any more out of the chunk. Returns what is left of that. */
static uint32_t gather_replies(weir_model *m) {
    uint32_t decoders = 0, room = m->plan.prefill_chunk;
    for (uint32_t i = 0; i < m->session_count; i++)
        decoders += can_run(m->sessions[i]) && is_decoding(m->sessions[i]);
    for (uint32_t i = 0; i < m->session_count; i++) {
        weir_session *s = m->sessions[i];
        if (!can_run(s) || !is_decoding(s)) continue;
        uint32_t rows = MIN(s->sequence.count - s->sequence.computed, room);
        if (rows + DECODE_TILE <= room || room == m->plan.prefill_chunk)
            rows += drafting_propose(s, decoders);
        if (add_rows(m, s, rows)) room -= rows - 1;
    }
    return room;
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
    uint32_t room = gather_replies(m);
    step->decode_rows = step->rows;
    if (step->rows == 0) m->decode_credit = 0;
    weir_session *s;
    while (room > 0 && step->selected_count < m->plan.config.max_selected && (s = next_to_prefill(m))) {
        s->served_at = m->steps;
        uint32_t rows =
            pictures_rows(s, landmarks_rows(s, MIN(s->sequence.count - s->sequence.computed, room)));
        if (rows && rows >= pictures_block_rows(s)) room -= add_rows(m, s, rows);
    }
}

/* Samples from the selected row `first`, and from each one after it for as long as the draft was right. */
static bool verify(weir_model *m, weir_session *s, uint32_t first, uint32_t drafted, uint32_t *accepted,
                   Error *error) {
    const Sequence *sequence = &s->sequence;
    for (*accepted = 0;; ++*accepted) {
        int32_t token, guess = *accepted < drafted ? sequence->tokens[sequence->count] : -1;
        uint32_t row_number = first + *accepted;
        LogitRow row = {m->device, &m->model,          row_number,
                        m->logits, m->batch.in_flight, m->batch.tokens[row_number]};
        if (!generation_choose(s->generation, &row, &token, error) || !session_take_token(s, token, error))
            return false;
        if (sequence->tokens[sequence->count - 1] != guess || generation_finish(s->generation)) break;
    }
    drafting_note(s, first + *accepted, *accepted, drafted);
    return true;
}

/* Gives a session the tokens that the step has made of its rows. `*selected` counts the selected rows. */
static bool deliver(weir_model *m, weir_session *s, uint32_t rows, uint32_t *selected, Error *error) {
    const Sequence *sequence = &s->sequence;
    bool samples = samples_rows(s) && sequence->computed + rows >= sequence->count;
    uint32_t drafted = samples ? sequence->computed + rows - sequence->count : 0, accepted = 0,
             first = *selected;
    *selected += samples + drafted;
    if (samples && !verify(m, s, first, drafted, &accepted, error)) return false;
    s->kept_rows = rows - drafted + accepted;
    s->sampled = samples;
    return true;
}

/* Moves its state past the rows that have proved right. A replay spoils the step's logits, so this comes
 * after every delivery. */
static bool settle(weir_model *m, uint32_t at, Error *error) {
    const Batch *b = &m->batch;
    const StepSequence *ran = &b->sequences[at];
    weir_session *s = b->owners[at];
    Sequence *sequence = &s->sequence;
    bool runs_on = b->in_flight && b->tokens[at] != DRAW_UNDECIDED;
    if (runs_on && b->tokens[at] != sequence->tokens[sequence->count - 1])
        return fail(error, ERROR_DEVICE, "the device and the host have drawn different tokens");
    Step replay = {.rows = s->kept_rows,
                   .decode_rows = s->kept_rows,
                   .sequences = &(StepSequence){0, s->kept_rows, ran->index, ran->slot},
                   .sequence_count = 1,
                   .kind = STEP_REPLAY,
                   .logged_row = ran->first_row};
    if (ran->tentative && m->cache.recurrent && !pager_replay(m->pager, &replay, error)) return false;
    /* The last token of a reply is not usually computed, but here it is too late to stop that. */
    sequence_advance(sequence, s->kept_rows + (runs_on && generation_finish(s->generation)));
    s->progress.prefilled_tokens = MIN(sequence->computed, s->progress.prompt_tokens);
    if (!s->sampled) landmarks_visit(s);
    if (generation_finish(s->generation) || (s->priming && sequence->computed == sequence->count))
        session_finish(s, WEIR_FINISH_END);
    return true;
}

static void deliver_all(weir_model *m) {
    const Batch *b = &m->batch;
    Error error;
    for (uint32_t i = 0, selected = 0; i < b->step.sequence_count; i++) {
        selected += !b->owners[i];
        if (b->owners[i] && !deliver(m, b->owners[i], b->sequences[i].rows, &selected, &error))
            session_fail(b->owners[i], &error);
    }
    for (uint32_t i = 0; i < b->step.sequence_count; i++)
        if (b->owners[i] && b->owners[i]->phase == PHASE_RUNNING && !settle(m, i, &error))
            session_fail(b->owners[i], &error);
}

/* Takes the owners away from the rows in flight that are of no use. */
static void disown_rows(Batch *b) {
    bool any = false;
    for (uint32_t i = 0; i < b->step.sequence_count; i++) {
        if (b->owners[i] && (b->owners[i]->phase != PHASE_RUNNING || b->tokens[i] == DRAW_UNDECIDED))
            b->owners[i] = NULL;
        any |= b->owners[i] != NULL;
    }
    b->in_flight = any;
}

static void run_gathered(weir_model *m, bool may_follow) {
    Batch *b = &m->batch;
    roster_publish_stats(m);

    Error error;
    uint32_t decode_rows = b->step.decode_rows, prefill_rows = b->step.rows - decode_rows;
    bool ran = batch_run(m, may_follow && !prefill_rows, &error);
    if (ran) {
        m->prefilled_tokens += prefill_rows;
        deliver_all(m);
    }
    for (uint32_t i = 0; !ran && error.code != ERROR_CANCELLED && i < b->step.sequence_count; i++)
        if (b->owners[i]) session_fail(b->owners[i], &error);

    double seconds = system_seconds() - b->started;
    b->started += seconds;
    m->decode_credit =
        2 * prefill_rows > m->plan.prefill_chunk ? seconds * DECODE_SHARE : m->decode_credit - seconds;
    drafting_note_step(m, !prefill_rows && b->step.sequence_count == 1 ? decode_rows : 0, seconds);
    for (uint32_t i = 0; i < b->step.sequence_count; i++) {
        if (!b->owners[i]) continue;
        weir_event *progress = &b->owners[i]->progress;
        *(b->sequences[i].first_row < decode_rows ? &progress->decode_seconds : &progress->prefill_seconds) +=
            seconds;
    }
    if (b->in_flight) disown_rows(b);
}

/* An image's layers take their turns with the replies as a long prompt's chunks do. */
static void encode_some(weir_model *m) {
    double start = system_seconds();
    weir_session *s = m->decode_credit > 0 ? NULL : pictures_next_waiting(m);
    Error error;
    if (!s) return;
    if (!pictures_encode(s, &error)) session_fail(s, &error);
    double seconds = system_seconds() - start;
    s->progress.prefill_seconds += seconds;
    m->decode_credit = seconds * DECODE_SHARE;
}

void scheduler_step(weir_model *m) {
    if (!m->batch.in_flight) {
        m->batch.started = system_seconds();
        admission_update(m);
        gather(m);
    }
    if (m->batch.step.rows) run_gathered(m, true);
    if (!m->batch.in_flight) encode_some(m);
    if (m->info.diffuses) diffusion_step(m);
}

void scheduler_land(weir_model *m) {
    if (m->batch.in_flight) run_gathered(m, false);
}

/* A block runs whole, as often as it takes to read all its rows. A model that has blocks has no recurrent
 * state. */
bool scheduler_score(weir_model *m, weir_session *session, uint32_t first, ValueId value, float *out,
                     Error *error) {
    Sequence *sequence = &session->sequence;
    Batch *b = &m->batch;
    scheduler_land(m);
    if (model_unmasks(&m->model)) return diffusion_score(session, first, value, out, error);
    if (!admission_force(session, first, error)) return false;
    while (sequence->computed < sequence->count) {
        uint32_t unwanted = first - MIN(first, sequence->computed);
        uint32_t rows = MIN(sequence->count - sequence->computed,
                            MIN(m->plan.prefill_chunk, unwanted + m->plan.config.max_selected));
        m->steps++;
        if (!(rows = pictures_rows(session, rows))) {
            if (atomic_load(&session->cancelled)) return fail(error, ERROR_CANCELLED, "cancelled");
            if (!pictures_encode(session, error)) return false;
            continue;
        }
        uint32_t wanted = rows - MIN(rows, unwanted);
        batch_clear(b);
        if (!batch_add(b, session, MAX(rows, pictures_block_rows(session)), first, error) ||
            !batch_run(m, false, error) ||
            (wanted && !m->device->api->read(m->device, value, 0, wanted, out, error)))
            return false;
        sequence_advance(sequence, rows);
        out += (size_t)wanted * value_width(&m->model.program, value);
    }
    return true;
}
