/* Regular expressions in ECMAScript's syntax, with Python's named groups and anchors. */
#pragma once

#include "decode/grammar/chars.h"

/* The texts that `pattern` matches: `whole` from end to end, or else anywhere, as in a schema. */
Rule rule_regex(GrammarBuilder *builder, Str pattern, bool whole, Spelling spelling);
