/* Whatever the traffic and the limits, a sequence gets the state of its own tokens; and what should hit does.
 */
#include <unistd.h>

#include "base/size.h"
#include "state/toy.h"
#include "support/check.h"

static bool fits(const Toy *toy, uint32_t more) {
    for (const Sequence *s = toy->sequences; s < toy->sequences + TOY_SEQUENCES; s++)
        if (s->attached) more += ceil_div(s->count, PAGE_TOKENS) - s->page_count;
    return toy->cache.pinned_pages + more <= cache_page_limit(&toy->cache);
}

/* Takes the start of another sequence, then goes on with few and repeated tokens, so that prompts often
 * agree. */
static void start_sequence(Toy *toy, Sequence *s, Random *random) {
    Error error;
    const Sequence *other = &toy->sequences[random_below(random, TOY_SEQUENCES)];
    uint32_t kept = random_below(random, 3) ? other->count : random_below(random, other->count + 1);
    if (kept > TOY_CONTEXT - 200) kept = random_below(random, 300);
    memmove(s->tokens, other->tokens, kept * sizeof *s->tokens);
    uint32_t count = kept + random_below(random, 200) + (kept == 0);
    for (s->count = kept; s->count < count;) s->tokens[s->count++] = random_below(random, 60) == 0;
    Match match = cache_find(&toy->cache, s->tokens, count - 1);
    if (!fits(toy, sequence_pages_needed(s, &match))) return;
    REQUIRE_OK(sequence_attach(s, count - 1, &error), error);
    REQUIRE(s->computed == match.tokens && match.tokens <= match.seen && match.seen < count);
}

static uint64_t run_traffic(Toy *toy, Random *random) {
    uint64_t restored = 0;
    for (int move = 0; move < 400; move++) {
        Sequence *s = &toy->sequences[random_below(random, TOY_SEQUENCES)];
        uint32_t left = s->count - s->computed, dice = random_below(random, 20),
                 rows = 1 + random_below(random, 150);
        if (!s->attached) {
            start_sequence(toy, s, random);
            restored += s->computed;
        } else if (left == 0 || dice == 0) {
            Error error; /* as when a step fails: its pages are taken, and nothing is in them */
            REQUIRE_OK(sequence_reserve(s, left, &error), error);
            sequence_detach(s);
        } else {
            toy_step(toy, s, MIN(rows, left));
            if (dice < 12) sequence_snapshot(s, (SnapshotRole)(dice % 3));
            if (dice == 1) sequence_pass_tips(s);
        }
        if (dice == 19) toy_save(toy);
        toy_audit(toy);
    }
    return restored;
}

static void check_random_traffic(void) {
    char path[] = "/tmp/weir-cache-XXXXXX";
    close(mkstemp(path));
    for (uint64_t seed = 0; seed < 150; seed++) {
        Random random = {seed};
        CacheConfig config = {TOY_CONTEXT / PAGE_TOKENS + 1 + random_below(&random, 30), 0,
                              1 + random_below(&random, 6),
                              random_below(&random, 2) * random_below(&random, 60 * TOY_PAGE_BYTES)};
        Toy *toy =
            toy_open(seed / 25 % 2, config, seed % 3 ? path : NULL, 1); /* the file lives on between them */
        CHECK(run_traffic(toy, &random) > 0);
        toy_close(toy);
    }
    unlink(path);
}

static void check_what_hits(bool recurrent) {
    Toy *toy = toy_open(recurrent, (CacheConfig){TOY_PAGES, .slots = 4}, NULL, 0);
    CHECK(toy_read(toy, 1, 100, SNAPSHOT_TIP) == 0);
    CHECK(toy_read(toy, 1, 100, SNAPSHOT_TIP) == 100);
    CHECK(toy_read(toy, 1, 128, SNAPSHOT_TIP) == 100);
    CHECK(toy_read(toy, 1, 300, SNAPSHOT_TIP) == 128);
    CHECK(toy_read(toy, 1, 299, SNAPSHOT_TIP) == (recurrent ? 128 : 299));
    CHECK(toy_read(toy, 2, 300, SNAPSHOT_TIP) == 0);
    toy_close(toy);
}

/* The device holds one conversation, and the host the other. */
static void check_host_tier(bool recurrent) {
    Toy *toy = toy_open(recurrent, (CacheConfig){17, .slots = 1, .host_bytes = 30 * (uint64_t)TOY_PAGE_BYTES},
                        NULL, 0);
    for (uint32_t count = 700; count < TOY_CONTEXT; count += 50)
        for (uint64_t talk = 1; talk <= 2; talk++)
            CHECK(toy_read(toy, talk, count, SNAPSHOT_TIP) == (count > 700 ? count - 50 : 0));
    toy_close(toy);
}

/* Neither a run of small requests nor another prompt's passing snapshots push out a conversation. */
static void check_what_stays(void) {
    Toy *toy = toy_open(true, (CacheConfig){TOY_PAGES, .slots = 3}, NULL, 0);
    toy_read(toy, 1, 500, SNAPSHOT_TIP);
    for (uint32_t i = 0; i < 4; i++) toy_read(toy, 10 + i, 40, SNAPSHOT_TIP);
    for (uint32_t i = 0; i < 2; i++) toy_read(toy, 20 + i, 300, SNAPSHOT_PASSING);
    CHECK(toy_read(toy, 1, 600, SNAPSHOT_TIP) == 500);
    toy_close(toy);
}

/* More entries than the table has: the oldest go. */
static void check_full_table(void) {
    Toy *toy = toy_open(false, (CacheConfig){17, .host_bytes = UINT32_MAX}, NULL, 0);
    toy->cache.entry_capacity = 100;
    for (uint64_t seed = 0; seed < 20; seed++) toy_read(toy, seed, 640, SNAPSHOT_TIP);
    CHECK(toy_read(toy, 12, 640, SNAPSHOT_TIP) == 640 && toy_read(toy, 3, 640, SNAPSHOT_TIP) == 0);
    toy_close(toy);
}

int main(void) {
    check_random_traffic();
    for (int recurrent = 0; recurrent < 2; recurrent++) {
        check_what_hits(recurrent);
        check_host_tier(recurrent);
    }
    check_what_stays();
    check_full_table();
    return check_result();
}
