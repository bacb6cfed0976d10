/* Keeps the host out of the way of plain decoding. While one step runs, the next is queued behind it, and the
 * device draws the tokens in between. The host hears of them at its leisure.
 *
 * This takes a step of one row for each session, and sampling that needs nothing from the host. */
#include "engine/engine.h"

/* An undecided draw wastes a row. Steps then go one by one for a while, in case the next is undecided too. */
enum { REST_STEPS = 64 };

static bool can_go_on(weir_session *s, uint32_t decoders, Draw *draw) {
    const Sequence *sequence = &s->sequence;
    if (!session_wants_rows(s) || s->priming || sequence->computed + 1 != sequence->count ||
        sequence->count + 2 > sequence->capacity || !generation_foresee(s->generation, draw) ||
        drafting_is_due(s, decoders))
        return false;
    if (s->forced) draw->forced = session_forced_token(s, &(Random){s->forcing.state});
    return true;
}

static bool plan(weir_model *m, Draw *draws) {
    const Batch *b = &m->batch;
    uint32_t count = b->step.sequence_count, running = 0;
    if (!pager_can_follow(m->pager) || b->words || m->steps < m->following.from || count > DECODE_TILE ||
        b->step.rows != count || b->step.decode_rows != count || admission_spare_pages(m) < count)
        return false;
    for (uint32_t i = 0; i < m->session_count; i++) running += session_wants_rows(m->sessions[i]);
    if (running != count) return false;
    Error ignored;
    for (uint32_t i = 0; i < count; i++)
        if (!b->owners[i] || !can_go_on(b->owners[i], count, &draws[i]) ||
            !sequence_reserve(&b->owners[i]->sequence, 2, &ignored))
            return false;
    return true;
}

bool follow_or_finish(weir_model *m, Error *error) {
    Batch *b = &m->batch;
    Draw draws[DECODE_TILE];
    if (!plan(m, draws)) return pager_finish(m->pager, error);
    for (uint32_t i = 0; i < b->step.rows; i++) {
        b->tokens[i] = 0;
        b->positions[i] = scene_position(&b->owners[i]->scene, ++b->sequences[i].index);
    }
    m->steps++;
    if (!pager_follow(m->pager, &b->step, draws, b->tokens, error)) return false;
    b->in_flight = true;
    m->following.draws += b->step.rows;
    for (uint32_t i = 0; i < b->step.rows; i++) {
        if (b->tokens[i] != DRAW_UNDECIDED) continue;
        m->following.undecided++;
        m->following.from = m->steps + REST_STEPS;
    }
    return true;
}

void follow_log_totals(const weir_model *m) {
    if (m->following.draws)
        log_line(&m->log, LOG_DEBUG, "the device drew %llu tokens, and left %llu of them undecided",
                 (unsigned long long)m->following.draws, (unsigned long long)m->following.undecided);
}
