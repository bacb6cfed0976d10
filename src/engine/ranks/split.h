/* Opening a model on several ranks. Each makes these calls in turn, and they all succeed or fail together. */
#pragma once

#include "engine/ranks/relay.h"

typedef struct Split {
    const weir_ranks *ranks; /* NULL for a model that is not split */
    uint64_t budgets[MOST_RANKS];
    Program whole;
    Share share;   /* its program is the model's */
    uint64_t mark; /* of how saved state is laid out */
} Split;

/* Whether the options make sense, and, if they are to be `used` rather than planned, match their ranks. */
bool split_check(const weir_model_options *options, bool used, Error *error);

/* On rank 0, once it has read the model: has the others read theirs. */
bool split_summon(Split *split, const Model *model, const weir_model_options *options, Error *error);
/* On the others, after ORDER_OPEN: takes those of rank 0's options that all must share. */
bool split_answer(Split *split, weir_model_options *options, Error *error);

/* `ok` says whether this rank has done the step before, and `error` then why not. This compares the models,
 * learns each rank's budget, and leaves `options` with this one's share of the machine. */
bool split_meet(Split *split, bool ok, const Checkpoint *checkpoint, const Model *model,
                weir_model_options *options, Error *error);
/* Leaves the model with the rank's share alone. This one sends nothing, so its outcome goes to the next. */
bool split_divide(Split *split, Model *model, const weir_model_options *options, Error *error);
/* Brings each plan's limits down to the lowest. */
bool split_settle(Split *split, bool ok, Plan *plan, Error *error);

void split_close(Split *split);
