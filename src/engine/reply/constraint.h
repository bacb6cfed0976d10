/* Holds one reply to its grammar. A zeroed Constraint allows everything. */
#pragma once

#include "decode/reply_grammar.h"
#include "engine/reply/voice.h"

typedef struct Constraint {
    Grammar *grammar;
    Matcher *matcher;
    uint32_t *mask;
} Constraint;

/* Checks the demands, and builds nothing unless they rule something out. */
bool constraint_open(Constraint *constraint, const Voice *voice, const Demands *demands, Error *error);
void constraint_close(Constraint *constraint);

bool constraint_allows(const Constraint *constraint, int32_t token);
/* A bit for each of the candidates that is not allowed. */
uint64_t constraint_bans(const Constraint *constraint, const Pick *candidates, uint32_t count);
/* Brings `constraint->mask` up to date, if there is one. */
bool constraint_update_mask(Constraint *constraint, Error *error);
bool constraint_accept(Constraint *constraint, int32_t token, Error *error);
/* Whether nothing but the end can follow. */
bool constraint_is_met(const Constraint *constraint);
