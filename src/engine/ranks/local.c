#include "engine/ranks/local.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <string.h>

#include "base/memory.h"
#include "base/size.h"
#include "base/system.h"

/* Waking a thread takes a good part of a token's time, so one waits busily for longer than a token takes. */
static const double BUSY_SECONDS = 0.03;

/* A count that one thread raises and another waits for. */
typedef _Atomic uint64_t Tally;

/* From one rank to another. The receiver copies straight from the sender, which waits for that. */
typedef struct Channel {
    const void *bytes;
    Tally sent, taken;
} Channel;

typedef struct Member {
    weir_ranks ranks;
    Local *local;
    pthread_t thread;
    float *values; /* that it is adding up */
    uint64_t meetings;
} Member;

struct Local {
    Member *members;
    Channel *channels; /* [from][to] */
    uint32_t count, threads;
    LocalWork *work;
    void *context;
    Tally started, arrivals;
    atomic_bool broken;
    Error why;
    pthread_mutex_t lock;
    pthread_cond_t changed;
    Arena arena;
};

static void raise_tally(Local *l, Tally *tally) {
    pthread_mutex_lock(&l->lock);
    ++*tally;
    pthread_cond_broadcast(&l->changed);
    pthread_mutex_unlock(&l->lock);
}

static bool has_reached(const Local *l, const Tally *tally, uint64_t count) {
    return *tally >= count || (tally == &l->arrivals && l->broken);
}

static void await_tally(Local *l, const Tally *tally, uint64_t count) {
    for (double end = system_seconds() + BUSY_SECONDS; system_seconds() < end; sched_yield())
        if (has_reached(l, tally, count)) return;
    pthread_mutex_lock(&l->lock);
    while (!has_reached(l, tally, count)) pthread_cond_wait(&l->changed, &l->lock);
    pthread_mutex_unlock(&l->lock);
}

static void send_bytes(void *user, uint32_t to, const void *bytes, size_t size) {
    (void)size;
    const Member *m = user;
    Channel *channel = &m->local->channels[m->ranks.rank * m->ranks.count + to];
    channel->bytes = bytes;
    raise_tally(m->local, &channel->sent);
    await_tally(m->local, &channel->taken, channel->sent);
}

static void receive_bytes(void *user, uint32_t from, void *bytes, size_t size) {
    const Member *m = user;
    Channel *channel = &m->local->channels[from * m->ranks.count + m->ranks.rank];
    await_tally(m->local, &channel->sent, channel->taken + 1);
    if (size) memcpy(bytes, channel->bytes, size);
    raise_tally(m->local, &channel->taken);
}

/* Whether all the ranks have come. */
static bool meet(Member *m) {
    Local *l = m->local;
    if (l->broken) return false;
    raise_tally(l, &l->arrivals);
    await_tally(l, &l->arrivals, ++m->meetings * l->count);
    return l->arrivals >= m->meetings * l->count;
}

/* Each rank adds up a part, for all of them. */
static void add_up(void *user, float *values, size_t count) {
    Member *m = user, *all = m->local->members;
    size_t ranks = m->ranks.count, first = count * m->ranks.rank / ranks,
           end = count * (m->ranks.rank + 1) / ranks;
    m->values = values;
    if (!meet(m)) return;
    for (size_t rank = 1; rank < ranks; rank++)
        for (size_t i = first; i < end; i++) all->values[i] += all[rank].values[i];
    for (size_t rank = 1; rank < ranks; rank++)
        memcpy(all[rank].values + first, all->values + first, (end - first) * sizeof *values);
    meet(m);
}

static void abandon(void *user, const char *why) {
    Local *l = ((Member *)user)->local;
    pthread_mutex_lock(&l->lock);
    if (!l->broken) error_set(&l->why, ERROR_DEVICE, "%s", why);
    l->broken = true;
    pthread_cond_broadcast(&l->changed);
    pthread_mutex_unlock(&l->lock);
}

bool ranks_are_local(const weir_ranks *ranks) {
    return ranks->send == send_bytes;
}

bool ranks_are_intact(const weir_ranks *ranks, Error *error) {
    const Local *l = ranks_are_local(ranks) ? ((Member *)ranks->user)->local : NULL;
    if (!l || !l->broken) return true;
    *error = l->why;
    return fail_remedy(error, "Load the model again.");
}

static void *live(void *member) {
    Member *m = member;
    Local *l = m->local;
    await_tally(l, &l->started, 1);
    if (l->threads == l->count) l->work(&m->ranks, l->context);
    return NULL;
}

Local *local_open(uint32_t count, LocalWork *work, void *context, Error *error) {
    Local *l = mem_alloc(1, sizeof *l);
    if (!l) return (void)fail_memory(error), NULL;
    *l = (Local){.count = count,
                 .threads = 1,
                 work,
                 context,
                 .lock = PTHREAD_MUTEX_INITIALIZER,
                 .changed = PTHREAD_COND_INITIALIZER};
    l->members = ARENA_NEW(&l->arena, Member, count);
    l->channels = ARENA_NEW(&l->arena, Channel, (size_t)count * count);
    for (uint32_t rank = 0; l->members && l->channels && rank < count; rank++) {
        Member *m = &l->members[rank];
        *m =
            (Member){{sizeof m->ranks, rank, count, count, m, send_bytes, receive_bytes, add_up, abandon}, l};
        if (rank && pthread_create(&m->thread, NULL, live, m) != 0) break;
        l->threads = rank + 1;
    }
    raise_tally(l, &l->started);
    if (l->threads == count) return l;
    local_close(l);
    error_set(error, ERROR_OUT_OF_MEMORY, "cannot start a thread for each GPU");
    return NULL;
}

const weir_ranks *local_ranks(const Local *l) {
    return &l->members->ranks;
}

void local_close(Local *l) {
    if (!l) return;
    for (uint32_t rank = 1; rank < l->threads; rank++) pthread_join(l->members[rank].thread, NULL);
    arena_free(&l->arena);
    mem_free(l);
}
