/* Who holds KV pages. Replies get them in the order that they started. When pages run out, sessions that
 * nobody is pulling give theirs back first, and then the youngest; they come back through the prefix cache.
 * The pool holds a whole context, so the oldest always goes on. */
#include "base/size.h"
#include "engine/engine.h"

enum { WORTH_WAITING = 16 }; /* tokens */

int64_t admission_spare_pages(const weir_model *m) {
    int64_t spare = (int64_t)cache_page_limit(&m->cache) - m->cache.pinned_pages;
    for (uint32_t i = 0; i < m->session_count; i++) {
        const Sequence *sequence = &m->sessions[i]->sequence;
        int64_t pages = (int64_t)ceil_div(diffusion_reach(m->sessions[i]), PAGE_TOKENS);
        if (sequence->attached) spare -= MAX(pages - sequence->page_count, 0);
    }
    return spare;
}

/* Releases the youngest holder that is paused, or with `any` the youngest. Returns whether there was one. */
static bool release_one(weir_model *m, const weir_session *except, bool any) {
    for (uint32_t i = m->session_count; i-- > 0;) {
        weir_session *s = m->sessions[i];
        if (s == except || !s->sequence.attached || (!any && session_wants_rows(s))) continue;
        session_release(s);
        return true;
    }
    return false;
}

static bool fits(const weir_session *s, uint32_t limit) {
    const Sequence *sequence = &s->sequence;
    if (sequence->attached) return admission_spare_pages(s->model) >= 0;
    Match match = cache_find(sequence->cache, sequence->tokens, limit);
    int64_t canvas =
        (int64_t)(ceil_div(diffusion_reach(s), PAGE_TOKENS) - ceil_div(sequence->count, PAGE_TOKENS));
    return sequence_pages_needed(sequence, &match) + canvas <= admission_spare_pages(s->model);
}

/* Whether another session is about to compute a good part of this one's prompt. It is then told where to
 * leave a snapshot, so that requests which arrive together read their common start once. */
static bool can_follow(const weir_session *s, uint32_t limit, uint32_t cached) {
    const weir_model *m = s->model;
    for (uint32_t i = 0; i < m->session_count; i++) {
        weir_session *leader = m->sessions[i];
        const Sequence *ahead = &leader->sequence;
        Landmarks *marks = &leader->landmarks;
        if (!ahead->attached || !session_wants_rows(leader) || leader->progress.generated_tokens) continue;
        uint32_t shared = shared_tokens(ahead->tokens, s->sequence.tokens, MIN(limit, ahead->count));
        if (m->cache.recurrent && marks->history) shared = MIN(shared, marks->history);
        if (shared < cached + WORTH_WAITING || shared <= ahead->computed) continue;
        if (marks->parting <= ahead->computed || shared < marks->parting) marks->parting = shared;
        return true;
    }
    return false;
}

static void admit(weir_session *s, uint32_t limit, uint32_t seen) {
    Error error;
    Sequence *sequence = &s->sequence;
    if (!sequence_attach(sequence, limit, &error)) {
        session_fail(s, &error);
        return;
    }
    s->denoising.settled = 0;
    if (s->admitted) return;
    s->admitted = true;
    s->landmarks.parting = seen < s->landmarks.history ? seen : 0;
    s->progress.cached_tokens = s->progress.prefilled_tokens = sequence->computed;
    s->model->cached_tokens += sequence->computed;
    log_line(&s->model->log, LOG_DEBUG,
             "%u of %u prompt tokens are cached; it differs from any before at token %u", sequence->computed,
             sequence->count, seen);
    if (sequence->computed == sequence->count) session_finish(s, WEIR_FINISH_END);
}

void admission_update(weir_model *m) {
    while (admission_spare_pages(m) < 0 && (release_one(m, NULL, false) || release_one(m, NULL, true)))
        continue;
    for (uint32_t i = 0; i < m->session_count; i++) {
        weir_session *s = m->sessions[i];
        if (s->sequence.attached || !session_wants_rows(s)) continue;
        uint32_t limit = s->sequence.count - !s->priming; /* a reply needs its last token's logits */
        if (model_unmasks(&m->model)) limit = 0;
        Match match = cache_find(&m->cache, s->sequence.tokens, limit);
        if (can_follow(s, limit, match.tokens)) continue;
        while (!fits(s, limit))
            if (!release_one(m, s, false)) return;
        admit(s, limit, match.seen);
    }
}

bool admission_force(weir_session *s, uint32_t limit, Error *error) {
    while (!fits(s, limit) && (release_one(s->model, s, false) || release_one(s->model, s, true))) continue;
    return s->sequence.attached || sequence_attach(&s->sequence, limit, error);
}
