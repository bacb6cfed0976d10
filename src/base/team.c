#include "base/team.h"

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

#include "base/memory.h"
#include "base/size.h"
#include "base/system.h"

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* A waiter spins, then offers its core to others, then sleeps. The gaps within a step, and the sampling
 * between two steps, are shorter than the second limit. */
static const double YIELD_AFTER_SECONDS = 30e-6, SLEEP_AFTER_SECONDS = 300e-6;

enum { SPINS_PER_CLOCK_READING = 32, CACHE_LINE_PAIR = 128 };

typedef struct Gate {
    pthread_cond_t opened;
    atomic_uint sleepers;
} Gate;

typedef struct Worker {
    Team *team;
    uint32_t number;
    pthread_t thread;
    atomic_int core; /* where it was last seen */
    double moved_at;
} Worker;

struct Team {
    /* The loop's count in the high half, and its next item in the low. Whoever has claimed items may read
     * `job` and `context`, since the loop cannot end without it. */
    _Atomic uint64_t ticket;
    atomic_uint grain, nudges;
    atomic_bool closing;
    TeamJob *job;
    void *context;
    char apart[CACHE_LINE_PAIR];
    atomic_uint unfinished;
    char apart_again[CACHE_LINE_PAIR];

    pthread_mutex_t lock;
    Gate work, done;
    uint32_t threads, started;
    Worker workers[];
};

#ifdef __x86_64__
/* Intel takes over a hundred cycles for a subnormal, and a decaying recurrent state is full of them. */
static unsigned flush_subnormals(void) {
    enum { FLUSH_RESULTS = 0x8000, FLUSH_INPUTS = 0x40 };
    unsigned mode = _mm_getcsr();
    _mm_setcsr(mode | FLUSH_RESULTS | FLUSH_INPUTS);
    return mode;
}

static void restore_subnormals(unsigned mode) {
    _mm_setcsr(mode);
}

static void relax(void) {
    _mm_pause();
}
#else
static unsigned flush_subnormals(void) {
    return 0;
}

static void restore_subnormals(unsigned mode) {
    (void)mode;
}

static void relax(void) {
#ifdef __aarch64__
    __asm__ volatile("yield");
#endif
}
#endif

static bool has_work(Team *team) {
    uint64_t ticket = team->ticket;
    return (uint32_t)ticket < ticket >> 32 || team->closing;
}

static bool is_done(Team *team) {
    return team->unfinished == 0;
}

static void wait_at(Team *team, Gate *gate, bool (*ready)(Team *)) {
    unsigned nudges = team->nudges;
    for (double start = 0, waited = 0; waited < SLEEP_AFTER_SECONDS;) {
        for (int i = 0; i < SPINS_PER_CLOCK_READING; i++) {
            if (ready(team)) return;
            relax();
        }
        double now = system_seconds();
        if (start == 0 || nudges != team->nudges) start = now, nudges = team->nudges;
        waited = now - start;
        if (waited > YIELD_AFTER_SECONDS) sched_yield();
    }
    pthread_mutex_lock(&team->lock);
    gate->sleepers++;
    /* Once only: a thread that wakes too late for one loop should be spinning when the next comes. */
    if (!ready(team)) pthread_cond_wait(&gate->opened, &team->lock);
    gate->sleepers--;
    pthread_mutex_unlock(&team->lock);
}

/* A sleeper counts itself before its last look, and this comes after the change, so one sees the other. */
static void open_gate(Team *team, Gate *gate) {
    if (gate->sleepers == 0) return;
    pthread_mutex_lock(&team->lock);
    pthread_mutex_unlock(&team->lock);
    pthread_cond_broadcast(&gate->opened);
}

#ifdef __linux__
/* Where cores are short the system will put a thread back, and the team should not fight it all the time. */
static const double MOVE_EVERY_SECONDS = 20e-3;

/* Some schedulers wake a thread on its waker's core, and leave the two there for seconds while another core
 * idles. So a thread that finds a teammate on its core steps off it. It is not pinned, and may be moved
 * again. */
static void keep_apart(Worker *worker) {
    const Team *team = worker->team;
    int core = sched_getcpu();
    if (worker->core != core) worker->core = core;
    bool crowded = false;
    for (const Worker *other = team->workers; other < worker; other++) crowded |= other->core == core;
    if (!crowded || system_seconds() < worker->moved_at + MOVE_EVERY_SECONDS) return;
    worker->moved_at = system_seconds();
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
    cpu_set_t vacant = allowed;
    for (uint32_t i = 0; i < team->threads; i++) CPU_CLR(team->workers[i].core, &vacant);
    if (CPU_COUNT(&vacant) && sched_setaffinity(0, sizeof vacant, &vacant) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}
#else
static void keep_apart(Worker *worker) {
    (void)worker;
}
#endif

static void take_items(Team *team, uint32_t worker) {
    keep_apart(&team->workers[worker]);
    uint32_t finished = 0;
    for (uint64_t ticket = team->ticket; (uint32_t)ticket < ticket >> 32;) {
        uint32_t begin = (uint32_t)ticket, left = (uint32_t)(ticket >> 32) - begin;
        uint32_t grain = atomic_load_explicit(&team->grain, memory_order_relaxed);
        uint32_t size = MIN(left, MAX(grain, left / (2 * team->threads)));
        if (!atomic_compare_exchange_weak(&team->ticket, &ticket, ticket + size)) continue;
        team->job(team->context, begin, begin + size, worker);
        finished += size;
        ticket = team->ticket;
    }
    if (finished && atomic_fetch_sub(&team->unfinished, finished) == finished) open_gate(team, &team->done);
}

static void *work(void *argument) {
    Worker *worker = argument;
    flush_subnormals();
    for (Team *team = worker->team; !team->closing; take_items(team, worker->number))
        wait_at(team, &team->work, has_work);
    return NULL;
}

void team_run(Team *team, uint32_t count, uint32_t grain, TeamJob *job, void *context) {
    if (count == 0) return;
    unsigned mode = flush_subnormals();
    if (count <= grain || team->threads == 1) {
        job(context, 0, count, 0);
    } else {
        team->job = job;
        team->context = context;
        atomic_store_explicit(&team->grain, MAX(grain, 1), memory_order_relaxed);
        atomic_store_explicit(&team->unfinished, count, memory_order_relaxed);
        team->ticket = (uint64_t)count << 32;
        open_gate(team, &team->work);
        take_items(team, 0);
        while (!is_done(team)) wait_at(team, &team->done, is_done);
    }
    restore_subnormals(mode);
}

void team_keep_awake(Team *team) {
    team->nudges++;
    open_gate(team, &team->work);
}

Team *team_open(uint32_t threads, Error *error) {
    Team *team = mem_alloc(1, sizeof *team + threads * sizeof(Worker));
    if (!team) return (void)fail_memory(error), NULL;
    team->threads = threads;
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->work.opened, NULL);
    pthread_cond_init(&team->done.opened, NULL);
    for (uint32_t i = 0; i < threads; i++) team->workers[i] = (Worker){team, i, .core = -1};
    for (team->started = 1; team->started < threads; team->started++) {
        Worker *worker = &team->workers[team->started];
        int failure = pthread_create(&worker->thread, NULL, work, worker);
        if (!failure) continue;
        error_set_errno(error, failure, "cannot start thread %u of %u", team->started + 1, threads);
        team_close(team);
        return NULL;
    }
    return team;
}

void team_close(Team *team) {
    if (!team) return;
    team->closing = true;
    open_gate(team, &team->work);
    for (uint32_t i = 1; i < team->started; i++) pthread_join(team->workers[i].thread, NULL);
    pthread_cond_destroy(&team->work.opened);
    pthread_cond_destroy(&team->done.opened);
    pthread_mutex_destroy(&team->lock);
    mem_free(team);
}
