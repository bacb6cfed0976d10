/* Replays routing through a pool of frames.
 *
 *   replay_tool BANKS EXPERTS FRAMES
 *
 * Each line of input is one layer's call: its bank, its rows, how many picks follow, and those. Each line of
 * output is that call's misses. */
#include "support/check.h"
#include "tier/frames.h"

static bool read_number(uint32_t *number) {
    char word[16];
    if (scanf("%15s", word) != 1) return false;
    *number = (uint32_t)strtoul(word, NULL, 10);
    return true;
}

/* As the pager does: the call's hits are used before any frame of theirs is taken for a miss. */
static uint32_t serve(Frames *frames, uint32_t bank, uint32_t *uses, uint32_t experts) {
    uint32_t misses = 0;
    for (uint32_t i = 0; i < experts; i++)
        if (frames_find(frames, bank * experts + i)) uses[i] = 0;
    for (uint32_t i = 0; i < experts; i++) {
        if (!uses[i]) continue;
        frames_assign(frames, frames_victim(frames, bank), bank * experts + i);
        uses[i] = 0;
        misses++;
    }
    return misses;
}

int main(int count, char **arguments) {
    REQUIRE(count == 4);
    uint32_t banks = strtoul(arguments[1], NULL, 10), experts = strtoul(arguments[2], NULL, 10);
    Arena arena = {0};
    Error error;
    Popularity popularity;
    Frames frames;
    BankShape *shapes = ARENA_NEW(&arena, BankShape, banks);
    uint32_t *uses = ARENA_NEW(&arena, uint32_t, experts);
    for (uint32_t i = 0; i < banks; i++) shapes[i] = (BankShape){experts, .record_bytes = 1};
    REQUIRE_OK(popularity_open(&popularity, banks, experts, &arena, &error), error);
    REQUIRE_OK(frames_open(&frames, &popularity, shapes, strtoul(arguments[3], NULL, 10), &arena, &error),
               error);
    for (uint32_t bank, rows, picks, expert;
         read_number(&bank) && read_number(&rows) && read_number(&picks);) {
        while (picks-- && read_number(&expert)) uses[expert]++;
        popularity_observe(&popularity, bank, uses, rows);
        printf("%u\n", serve(&frames, bank, uses, experts));
    }
    arena_free(&arena);
    return check_result();
}
