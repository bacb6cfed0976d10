/* The threads that stand in for ranks: their messages, their sums, and a rank that gives up. */
#include "base/random.h"
#include "engine/ranks/local.h"
#include "support/check.h"

enum { RANKS = 3, ROUNDS = 300, MOST_VALUES = 50 };

/* A number goes round, and each rank adds its own. Then all add up rows of lengths that they drew alike. */
static void play(const weir_ranks *r, void *context) {
    (void)context;
    Random random = {7};
    for (uint32_t round = 0; round < ROUNDS; round++) {
        uint32_t number = round, count = random_below(&random, MOST_VALUES);
        if (r->rank) r->receive(r->user, r->rank - 1, &number, sizeof number);
        number += r->rank;
        r->send(r->user, (r->rank + 1) % RANKS, &number, sizeof number);
        if (!r->rank) r->receive(r->user, RANKS - 1, &number, sizeof number);
        REQUIRE(r->rank || number == round + 3);

        float values[MOST_VALUES];
        for (uint32_t i = 0; i < count; i++) values[i] = (float)((i + round) << r->rank);
        r->sum(r->user, values, count);
        for (uint32_t i = 0; i < count; i++) REQUIRE(values[i] == (float)(7 * (i + round)));
    }
    if (r->rank == 1) r->abandon(r->user, "a bad sector");
    for (int i = 0; r->rank != 1 && i < 2; i++) r->sum(r->user, &(float){1}, 1);
}

int main(void) {
    Error error;
    Local *local = local_open(RANKS, play, NULL, &error);
    REQUIRE_OK(local, error);
    const weir_ranks *ranks = local_ranks(local);
    CHECK(ranks_are_local(ranks) && ranks_are_intact(ranks, &error));
    play(ranks, NULL);
    CHECK(!ranks_are_intact(ranks, &error) && strcmp(error.message, "a bad sector") == 0);
    local_close(local);
    return check_result();
}
