#include "decode/loop_guard.h"

#include "base/memory.h"
#include "base/random.h"
#include "base/size.h"

/* Sound reasoning quotes a passage, and quotes it again to check it; a fourth time is a loop. A fresh phrase
 * only sets the score back, because the table forgets some, and a loop may vary by a word. */
enum { TABLE_SIZE = 1 << 16, TIMES_ALLOWED = 3, LOOP_SCORE = 128, SETBACK = 4 };

typedef struct Phrase {
    uint32_t fingerprint, times;
} Phrase;

bool loop_guard_open(LoopGuard *guard, Error *error) {
    *guard = (LoopGuard){mem_alloc(TABLE_SIZE, sizeof(Phrase))};
    return guard->phrases || fail_memory(error);
}

void loop_guard_close(LoopGuard *guard) {
    mem_free(guard->phrases);
    *guard = (LoopGuard){0};
}

bool loop_guard_add(LoopGuard *guard, int32_t token) {
    guard->recent[guard->count++ % LOOP_PHRASE_TOKENS] = token;
    uint64_t hash = 0;
    for (uint32_t i = 0; i < LOOP_PHRASE_TOKENS; i++)
        hash =
            random_bits(&(Random){hash ^ (uint32_t)guard->recent[(guard->count + i) % LOOP_PHRASE_TOKENS]});
    Phrase *phrase = &guard->phrases[hash % TABLE_SIZE];
    if (phrase->fingerprint != hash >> 32) *phrase = (Phrase){(uint32_t)(hash >> 32)};
    if (++phrase->times > TIMES_ALLOWED)
        guard->score++;
    else
        guard->score -= MIN(guard->score, SETBACK);
    return guard->score >= LOOP_SCORE;
}
