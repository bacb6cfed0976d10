/* Tokens that differ only in case, accents, compatibility forms or white space, as DeepSeek's Engram sees
 * them. */
#pragma once

#include "checkpoint/checkpoint.h"

/* Writes the class of each of `size` ids. Classes are numbered as they first occur, and an id that the
 * checkpoint's tokenizer lacks has 0. */
bool tokenizer_fold(const Checkpoint *checkpoint, int32_t *classes, uint32_t size, Error *error);
