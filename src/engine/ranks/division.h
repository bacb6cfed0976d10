/* Which share of a model each rank takes. */
#pragma once

#include "models/model.h"
#include "program/share.h"
#include "weir.h"

enum { MOST_RANKS = 64 };

/* Rows pass through ranks 1, 2 and so on, and end at rank 0. That has the output head and any drafter, so
 * sampling and drafting send no messages. */
typedef struct Division {
    uint32_t count;
    ShareRule rules[MOST_RANKS];
} Division;

static inline uint32_t ranks_asked(const weir_model_options *options) {
    return options->layer_split > 1 ? options->layer_split : options->tensor_parallel;
}

/* `budgets` has the bytes that each rank can give to weights. */
bool division_make(const Model *model, const weir_model_options *options, const uint64_t *budgets, SumOp sum,
                   Division *division, Error *error);

/* `part` becomes `whole` with the share's program, which is all that it owns. */
bool division_apply(const Model *whole, ShareRule rule, Model *part, Share *share, Error *error);

/* Of the model's own, so without the head. */
static inline uint32_t rule_layers(const Model *model, ShareRule rule) {
    return (rule.end < model->layers ? rule.end : model->layers) - rule.first;
}
