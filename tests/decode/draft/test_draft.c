#include "base/random.h"
#include "base/size.h"
#include "decode/draft/length.h"
#include "decode/draft/ngram.h"
#include "support/check.h"

enum { LENGTH = 600 };

static Copy search(const int32_t *tokens, uint32_t count, uint32_t least) {
    Copy best = {0};
    for (uint32_t place = 1; place < count; place++) {
        uint32_t match = 0;
        while (match < MIN(place, NGRAM_LONGEST_MATCH) &&
               tokens[place - 1 - match] == tokens[count - 1 - match])
            match++;
        if (match >= least && match >= best.match) best = (Copy){place, match};
    }
    return best;
}

/* Texts of fresh and copied runs, with no n-gram so common that the index gives up on it. */
static void check_ngrams_against_a_search(void) {
    uint32_t found = 0;
    for (uint64_t seed = 0; seed < 40; seed++) {
        Random random = {seed};
        int32_t tokens[LENGTH];
        for (uint32_t at = 0, from = 0; at < LENGTH; at++, from++) {
            if (at && random_below(&random, 40) == 0) from = random_below(&random, at);
            if (random_below(&random, 20) == 0) from = at;
            tokens[at] = from + 20 < at ? tokens[from] : (int32_t)random_below(&random, 100000);
        }
        Error error;
        Ngrams ngrams;
        uint32_t least = 1 + seed % 8;
        REQUIRE_OK(ngrams_open(&ngrams, LENGTH, least, &error), error);
        for (uint32_t count = 1; count <= LENGTH; count += 1 + random_below(&random, 3)) {
            Copy got = ngrams_find(&ngrams, tokens, count), want = search(tokens, count, least);
            CHECK(got.from == want.from && got.match == want.match);
            found += want.match > 0;
        }
        ngrams_close(&ngrams);
    }
    CHECK(found > 500);
}

/* Tokens for the time of one plain step, when a row costs `cost` and each guess is right with `chance`. */
static double simulate(DraftRecord *record, double chance, double cost, Random *random) {
    double tokens = 0, seconds = 0;
    draft_note_step(record, 1, 1);
    for (int round = 0; round < 3000; round++) {
        uint32_t length = draft_best_length(record, 2, 15), accepted = 0;
        while (accepted < MAX(length, 1) && random_unit(random) < chance) accepted++;
        draft_note_outcome(record, 2, accepted, MAX(length, 1));
        draft_note_step(record, 1 + length, 1 + cost * length);
        tokens += 1 + MIN(accepted, length);
        seconds += 1 + cost * length;
    }
    return tokens / seconds;
}

static void check_lengths_follow_the_text(void) {
    Random random = {1};
    DraftRecord record = draft_record_start();
    CHECK(simulate(&record, 0.1, 0.3, &random) > 0.99);
    CHECK(simulate(&record, 0.98, 0.1, &random) > 5); /* 15 at a time would give 5.5 */
    CHECK(simulate(&record, 0.9, 1, &random) > 0.97);
    CHECK(simulate(&record, 0.6, 0.1, &random) > 1.55); /* the best fixed length gives 1.67 */
}

int main(void) {
    check_ngrams_against_a_search();
    check_lengths_follow_the_text();
    return check_result();
}
