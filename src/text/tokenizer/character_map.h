/* SentencePiece's precompiled normalizer: a double-array trie of texts, and then what replaces each. */
#pragma once

#include "base/str.h"

/* Any map that passes is safe to search. */
bool character_map_check(Str map, Error *error);
/* What replaces the shortest start of `text` that the map has. `.data` is NULL if it has none. */
Str character_map_find(Str map, Str text);
