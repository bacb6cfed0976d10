/* Who runs and who waits follows from one list of tickets in order of arrival. */
#include "server/pool.h"

#include "base/size.h"
#include "base/system.h"

void pool_open(Pool *pool, const ServerConfig *config) {
    *pool = (Pool){config, system_free_memory(), PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER};
}

static void unlock_changed(Pool *pool) {
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
}

void pool_stop(Pool *pool) {
    pthread_mutex_lock(&pool->lock);
    pool->stopping = true;
    unlock_changed(pool);
}

void pool_close(Pool *pool) {
    for (Entry *entry = pool->entries; entry; entry = entry->next) weir_model_close(entry->model);
    arena_free(&pool->arena);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
}

static bool has_model(const Ticket *ticket) {
    return ticket->entry->model && ticket->number < ticket->entry->closed_from;
}

bool pool_is_in_use(const Pool *pool, const Entry *entry) {
    for (const Ticket *ticket = pool->tickets; ticket; ticket = ticket->next)
        if (ticket->entry == entry && has_model(ticket)) return true;
    return false;
}

/* The replies under way or wanted on a model. */
static uint32_t count_replies(const Pool *pool, const Entry *entry, bool with_model_only) {
    uint32_t count = 0;
    for (const Ticket *t = pool->tickets; t; t = t->next)
        count += t->entry == entry && t->generates && !t->retired && (!with_model_only || has_model(t));
    return count;
}

Load pool_load_of(const Pool *pool, const Entry *entry) {
    uint32_t running = MIN(count_replies(pool, entry, true), pool->config->loading.max_sessions);
    return (Load){running, count_replies(pool, entry, false) - running};
}

/* A model that is still loading has its sessions to come, so a burst that fits them is not turned away. */
static bool has_room(const Pool *pool, const Entry *wanted) {
    uint32_t sessions = pool->config->loading.max_sessions, pending = 0;
    for (const Entry *entry = pool->entries; entry; entry = entry->next)
        pending += MAX(count_replies(pool, entry, false) + (entry == wanted), sessions) - sessions;
    return pending <= pool->config->max_pending;
}

bool pool_may_go_on(const Pool *pool, const Ticket *ticket, Failure *failure) {
    if (pool->stopping)
        return failure_set(failure, STATUS_UNAVAILABLE, "shutting_down", "the server is shutting down");
    return !atomic_load(&ticket->cancelled);
}

bool pool_enter(Pool *pool, Ticket *ticket, Entry *entry, bool generates, Failure *failure) {
    pthread_mutex_lock(&pool->lock);
    bool ok = pool_may_go_on(pool, ticket, failure) &&
              (!generates || has_room(pool, entry) ||
               failure_set(failure, STATUS_UNAVAILABLE, "busy",
                           "the server is busy: %u requests are waiting, which is its --max-pending-requests",
                           pool->config->max_pending));
    if (ok) {
        ticket->entry = entry;
        ticket->number = pool->issued++;
        ticket->generates = generates;
        Ticket **end = &pool->tickets;
        while (*end) end = &(*end)->next;
        *end = ticket;
    }
    pthread_mutex_unlock(&pool->lock);
    return ok;
}

static bool is_first_without_model(const Pool *pool, const Ticket *ticket) {
    const Ticket *first = pool->tickets;
    while (first != ticket && has_model(first)) first = first->next;
    return first == ticket;
}

weir_model *pool_await_model(Pool *pool, Ticket *ticket, Failure *failure) {
    pthread_mutex_lock(&pool->lock);
    bool ok = true;
    while (ok && !has_model(ticket) && (ok = pool_may_go_on(pool, ticket, failure))) {
        if (pool->changing || !is_first_without_model(pool, ticket)) {
            pthread_cond_wait(&pool->changed, &pool->lock);
            continue;
        }
        pool->changing = true;
        ok = pool_load(pool, ticket, failure);
        pool->changing = false;
        pthread_cond_broadcast(&pool->changed);
    }
    weir_model *model = ok ? ticket->entry->model : NULL;
    pthread_mutex_unlock(&pool->lock);
    return model;
}

static bool has_turn(const Pool *pool, const Ticket *ticket) {
    uint32_t ahead = 0, sessions = pool->config->loading.max_sessions;
    for (const Ticket *t = pool->tickets; t != ticket && ahead < sessions; t = t->next)
        ahead += t->entry == ticket->entry && t->generates;
    return ahead < sessions;
}

bool pool_await_turn(Pool *pool, Ticket *ticket, Failure *failure) {
    pthread_mutex_lock(&pool->lock);
    bool ok;
    while ((ok = pool_may_go_on(pool, ticket, failure)) && !has_turn(pool, ticket))
        pthread_cond_wait(&pool->changed, &pool->lock);
    ticket->entry->unsaved |= ok;
    pthread_mutex_unlock(&pool->lock);
    return ok;
}

void pool_cancel(Pool *pool, Ticket *ticket) {
    pthread_mutex_lock(&pool->lock);
    atomic_store(&ticket->cancelled, true);
    unlock_changed(pool);
}

void pool_retire(Pool *pool, Ticket *ticket, double keep_seconds) {
    pthread_mutex_lock(&pool->lock);
    ticket->retired = true;
    if (ticket->entry) {
        ticket->entry->keep_seconds = keep_seconds;
        ticket->entry->used_at = system_seconds();
    }
    pthread_mutex_unlock(&pool->lock);
}

void pool_leave(Pool *pool, Ticket *ticket) {
    if (!ticket->entry) return;
    pthread_mutex_lock(&pool->lock);
    Ticket **link = &pool->tickets;
    while (*link != ticket) link = &(*link)->next;
    *link = ticket->next;
    ticket->entry = NULL;
    unlock_changed(pool);
}
