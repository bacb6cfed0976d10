#include <sched.h>
#include <stdatomic.h>
#include <time.h>

#include "base/random.h"
#include "base/team.h"
#include "support/check.h"

enum { MOST_ITEMS = 300, MOST_THREADS = 9 };

typedef struct Tally {
    uint32_t visits[MOST_ITEMS]; /* not atomic: the team itself must order the loops */
    atomic_bool busy[MOST_THREADS], clashed;
    bool slow;
} Tally;

static void nap(long microseconds) {
    nanosleep(&(struct timespec){.tv_nsec = microseconds * 1000}, NULL);
}

static void visit(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    Tally *tally = context;
    if (atomic_exchange(&tally->busy[worker], true)) tally->clashed = true;
    if (tally->slow) nap(worker ? 2000 : 200);
    for (uint32_t i = begin; i < end; i++) tally->visits[i]++;
    tally->busy[worker] = false;
}

/* Pauses between loops put the workers to sleep, and slow items the caller. */
static void test_every_item_runs_once(uint32_t threads) {
    Error error;
    Team *team = team_open(threads, &error);
    REQUIRE_OK(team, error);
    Random random = {threads};
    for (int loop = 0; loop < 3000; loop++) {
        Tally tally = {.slow = loop % 500 == 1};
        uint32_t count = random_below(&random, MOST_ITEMS), wrong = 0;
        team_run(team, count, random_below(&random, 5), visit, &tally);
        for (uint32_t i = 0; i < MOST_ITEMS; i++) wrong += tally.visits[i] != (i < count);
        REQUIRE(wrong == 0 && !tally.clashed);
        if (loop % 100 == 0) nap(random_below(&random, 1000));
    }
    team_close(team);
}

static void test_an_idle_team_sleeps(void) {
    Error error;
    Team *team = team_open(4, &error);
    REQUIRE_OK(team, error);
    team_run(team, MOST_ITEMS, 1, visit, &(Tally){0});
    clock_t before = clock();
    nap(300000);
    CHECK((double)(clock() - before) / CLOCKS_PER_SEC < 0.03);
    team_close(team);
}

static void test_the_caller_keeps_its_subnormals(void) {
    Error error;
    Team *team = team_open(1, &error);
    REQUIRE_OK(team, error);
    team_run(team, 1, 1, visit, &(Tally){0});
    volatile float tiny = 1e-37f;
    CHECK(tiny / 1024 > 0);
    team_close(team);
}

typedef struct Crowd {
    cpu_set_t allowed, one;
    atomic_bool pinned;
} Crowd;

/* Leaves each thread on the same core, and free to move. */
static void crowd_together(void *context, uint32_t begin, uint32_t end, uint32_t worker) {
    (void)begin, (void)end, (void)worker;
    Crowd *crowd = context;
    cpu_set_t own;
    if (sched_getaffinity(0, sizeof own, &own) != 0 || !CPU_EQUAL(&own, &crowd->allowed))
        crowd->pinned = true;
    sched_setaffinity(0, sizeof crowd->one, &crowd->one);
    nap(500);
    sched_setaffinity(0, sizeof crowd->allowed, &crowd->allowed);
}

static void test_stepping_aside_pins_no_thread(void) {
    Crowd crowd = {0};
    REQUIRE(sched_getaffinity(0, sizeof crowd.allowed, &crowd.allowed) == 0);
    CPU_SET(sched_getcpu(), &crowd.one);
    Error error;
    Team *team = team_open(2, &error);
    REQUIRE_OK(team, error);
    for (int loop = 0; loop < 100; loop++) team_run(team, 2, 1, crowd_together, &crowd);
    CHECK(!crowd.pinned);
    team_close(team);
}

int main(void) {
    test_every_item_runs_once(1);
    test_every_item_runs_once(2);
    test_every_item_runs_once(MOST_THREADS);
    test_an_idle_team_sleeps();
    test_stepping_aside_pins_no_thread();
    test_the_caller_keeps_its_subnormals();
    return check_result();
}
