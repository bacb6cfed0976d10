/* Opening a model on several ranks. Each makes these calls in turn, and they all succeed or fail together. */
#pragma once

#include <limits.h>

#include "engine/ranks/local.h"
#include "engine/ranks/relay.h"

/* What stands in a rank's options for the whole job's. */
typedef struct Seat {
    char gpu[4];
    char expert_state[PATH_MAX];
} Seat;

typedef struct Split {
    const weir_ranks *ranks; /* NULL for a model that is not split */
    uint64_t budgets[MOST_RANKS];
    Program whole;
    Share share;   /* its program is the model's */
    uint64_t mark; /* of how saved state is laid out */
    Seat seat;
    Local *local; /* on rank 0, if the others are its threads. They start from: */
    const char *path;
    weir_model_options options;
} Split;

/* Whether the options make sense, and, if they are to be `used` rather than planned, match their ranks or
 * GPUs. It names the split that several GPUs imply. */
bool split_check(weir_model_options *options, bool used, Error *error);

/* Leaves `options` with that rank's GPU and its part of the machine, which `neighbours` ranks share. */
bool split_seat(Seat *seat, uint32_t rank, uint32_t neighbours, bool local, weir_model_options *options,
                Error *error);

/* On rank 0, once it has read the model: has the others read theirs. */
bool split_summon(Split *split, const char *path, const Model *model, const weir_model_options *options,
                  Error *error);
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
