/* Finds out whether a state takes any text in an alphabet, so that a Slice can stand in for a walk. */
#pragma once

#include "decode/grammar/states.h"
#include "decode/grammar/trie.h"

/* The letters that may come twice in a row. */
Alphabet reach_repeating_letters(States *states, State from);

/* The length up to which `from` takes every text in the alphabet, provided that it takes no longer one (up to
 * SLICE_MAX_LENGTH). 0 if there is no such length. `search_id` is a number that no earlier call has had. */
uint32_t reach_length(States *states, State from, Alphabet alphabet, uint32_t search_id);
