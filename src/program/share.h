/* The part of a program that one of several processes runs. */
#pragma once

#include "program/program.h"

/* Sets can_cut[layer], for each of the program's layers, if those before it can run apart from the rest: all
 * that they hand on is floats for every row, and they share no state. Fails only for want of memory. */
bool program_find_cuts(const Program *program, bool *can_cut, Error *error);

typedef struct ShareRule {
    uint32_t first, end; /* layers. Each is a cut, but the last share ends after the drafter's */
    /* With two parts or more, it has only this part of each network's and expert's channels. */
    uint32_t part, parts;
    SumOp sum;
} ShareRule;

typedef struct Share {
    Program program;   /* borrows vectors from the whole, which outlives it. Its layers count from 0 */
    uint32_t in_width; /* of the embeddings in which it takes the share before's `out`; 0 for the first */
    ValueId out;       /* tapped; none for the last, and where channels are shared out */
} Share;

/* `names`, [whole->value_count], gets the share's id for each value that it has, and 0 for the others. */
bool program_share(const Program *whole, ShareRule rule, Share *share, ValueId *names, Error *error);

/* What it hands on or adds up, for one row. */
uint64_t share_sent_bytes(const Share *share);
