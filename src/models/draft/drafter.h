/* Drafters that read a model's own hidden states, and so are part of its program.
 *
 * Each has two parts. One joins the model's last layer, and caches keys and values for every token that the
 * model reads. They share the model's pages, so the prefix cache keeps them too. The other runs only in a
 * STEP_DRAFT. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "program/program.h"

typedef enum DrafterKind {
    DRAFTER_NONE,
    DRAFTER_MTP,
    DRAFTER_DFLASH,
    DRAFTER_DFLASH2,
    DRAFTER_DSPARK,
    DRAFTER_ASSISTANT /* Gemma 4's. It caches nothing, and reads the model's keys and values from one position
                       */
} DrafterKind;

enum { MOST_PAIR_RANK = 1024 };

/* A candidate's logit gains the sum over ranks of before[previous token] * after[candidate], each term times
 * the drafter's `hidden` if it has one. */
typedef struct PairScores {
    Matrix before, after;
    bool after_by_token; /* or else by the head's row */
} PairScores;

/* A chained drafter takes a token and, as the step's embedding, the hidden state before it, and gives the
 * next of both. The others take a block of the newest token and masks, and give a token for each mask. */
typedef struct Drafter {
    DrafterKind kind;
    ValueId logits, candidates, hidden; /* on the selected rows */
    ValueId source; /* the model's hidden state that a chain starts from, if that is not Model.hidden */
    uint32_t most;  /* tokens in a round */
    const int32_t *tokens; /* for each row of its head; NULL if that is the row's number */
    int32_t mask;
    bool from_anchor; /* a row predicts the token after its own */
    bool is_canvas;   /* its block, as in StepSequence */
    PairScores pairs; /* if they have inputs */
} Drafter;

static inline bool drafter_is_chained(DrafterKind kind) {
    return kind == DRAFTER_MTP || kind == DRAFTER_ASSISTANT;
}

/* From its tensors. */
DrafterKind drafter_kind(const Checkpoint *checkpoint);
/* Whether that is DeepSeek's, whose layers are like the model's own. */
bool drafter_has_streams(const Checkpoint *checkpoint);
/* Whether it holds an MTP block and no model for it to serve. */
bool drafter_stands_alone(const Checkpoint *checkpoint);
/* As --spec spells it. */
const char *drafter_name(DrafterKind kind);
