/* Drafts with a small model of the same vocabulary. It has a prefix cache of its own, and a few seats that
 * follow whichever sequences ask. Its failures cost speed and nothing else. */
#pragma once

#include "checkpoint/checkpoint.h"
#include "state/sequence.h"
#include "weir.h"

enum { DRAFT_SEATS = 2 };

typedef struct DraftModel {
    weir_model *model; /* NULL if there is none */
    Sequence seats[DRAFT_SEATS];
    uint32_t seat_count, latest;
} DraftModel;

/* Whether it drafts as a model of its own. One with an MTP block does, unless that block is asked for. */
bool draft_model_is_whole(const Checkpoint *checkpoint, const weir_model_options *options);
/* What such a model is loaded with. */
weir_model_options draft_model_options(const weir_model_options *options);

/* Checks `options->draft_model` against `target` and plans it, so that the target's plan can count it. */
bool draft_model_prepare(DraftModel *drafter, const weir_model *target, const weir_model_options *options,
                         Error *error);
/* Does nothing unless one was prepared. */
bool draft_model_load(DraftModel *drafter, Error *error);
void draft_model_close(DraftModel *drafter);

typedef struct DraftRequest {
    const int32_t *tokens;
    uint32_t count;
    uint32_t history;    /* where the conversation's next turn will part from them, or 0 */
    uint32_t most;       /* tokens to draft */
    uint32_t vocabulary; /* the target's */
    bool cautious;       /* the draft ends at a token that the drafter itself doubts */
} DraftRequest;

typedef struct Draft {
    uint32_t length;
    uint32_t read; /* tokens that it had to catch up on */
} Draft;

/* Writes the draft to `out`. It reads one chunk at most, so a long prompt takes it several rounds. */
Draft draft_model_propose(DraftModel *drafter, const DraftRequest *request, int32_t *out);
