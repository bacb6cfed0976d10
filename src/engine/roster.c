/* Which sessions a model's steps see. One step can take a minute, so opening a session, starting a reply and
 * reading the counts do not wait for it. */
#include "engine/engine.h"

bool roster_take_slot(weir_model *model, uint32_t *slot, Error *error) {
    uint32_t most = model->plan.config.max_sequences;
    pthread_mutex_lock(&model->brief_lock);
    for (*slot = 0; *slot < most && model->slot_taken[*slot];) ++*slot;
    if (*slot < most) model->slot_taken[*slot] = true;
    pthread_mutex_unlock(&model->brief_lock);
    return *slot < most || fail(error, ERROR_BUSY, "all %u of the model's sessions are open", most);
}

void roster_free_slot(weir_model *model, uint32_t slot) {
    pthread_mutex_lock(&model->brief_lock);
    model->slot_taken[slot] = false;
    pthread_mutex_unlock(&model->brief_lock);
}

void roster_enrol(weir_session *session) {
    weir_model *model = session->model;
    session->enrolled = true;
    session->next_arrival = NULL;
    pthread_mutex_lock(&model->brief_lock);
    weir_session **link = &model->arrivals;
    while (*link) link = &(*link)->next_arrival;
    *link = session;
    pthread_mutex_unlock(&model->brief_lock);
}

void roster_withdraw(weir_session *session) {
    weir_model *model = session->model;
    uint32_t kept = 0;
    for (uint32_t i = 0; i < model->session_count; i++)
        if (model->sessions[i] != session) model->sessions[kept++] = model->sessions[i];
    model->session_count = kept;
    session->enrolled = false;
}

void roster_publish_stats(weir_model *m) {
    if (!m->pager) return;
    PagerCounts counts = pager_counts(m->pager);
    weir_model_stats stats = {.prefilled_tokens = m->prefilled_tokens,
                              .cached_tokens = m->cached_tokens,
                              .generated_tokens = m->generated_tokens,
                              .kv_capacity = (uint64_t)cache_page_limit(&m->cache) * PAGE_TOKENS,
                              .kv_used = (uint64_t)m->cache.pinned_pages * PAGE_TOKENS,
                              .host_context_used = m->cache.host_used,
                              .expert_hits = counts.expert_hits,
                              .expert_misses = counts.expert_misses,
                              .disk_bytes = counts.disk_bytes,
                              .drafted_tokens = m->drafted_tokens,
                              .accepted_tokens = m->accepted_tokens};
    for (uint32_t i = 0; i < m->session_count; i++) {
        const weir_session *s = m->sessions[i];
        if (s->phase == PHASE_RUNNING)
            ++*(s->sequence.attached ? &stats.running_sessions : &stats.waiting_sessions);
    }
    pthread_mutex_lock(&m->brief_lock);
    m->stats = stats;
    pthread_mutex_unlock(&m->brief_lock);
}

void weir_model_get_stats(weir_model *model, weir_model_stats *stats) {
    pthread_mutex_lock(&model->brief_lock);
    api_give_result(stats, &model->stats, sizeof model->stats);
    pthread_mutex_unlock(&model->brief_lock);
}

void model_lock(weir_model *model) {
    turns_take(&model->lock);
    pthread_mutex_lock(&model->brief_lock);
    for (; model->arrivals; model->arrivals = model->arrivals->next_arrival)
        model->sessions[model->session_count++] = model->arrivals;
    pthread_mutex_unlock(&model->brief_lock);
}

void model_unlock(weir_model *model) {
    roster_publish_stats(model);
    turns_pass(&model->lock);
}
