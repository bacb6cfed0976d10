/* Notices when a stream of tokens keeps repeating whole passages. */
#pragma once

#include "base/error.h"

enum { LOOP_PHRASE_TOKENS = 16 };

typedef struct LoopGuard {
    struct Phrase *phrases;
    int32_t recent[LOOP_PHRASE_TOKENS];
    uint32_t count, score;
} LoopGuard;

bool loop_guard_open(LoopGuard *guard, Error *error);
void loop_guard_close(LoopGuard *guard);
/* Returns whether about the last 128 tokens have all been said three times before. */
bool loop_guard_add(LoopGuard *guard, int32_t token);
