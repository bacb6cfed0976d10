/* Drafts with the drafter in a model's own program. */
#pragma once

#include "device/device.h"
#include "models/model.h"

typedef struct HeadRequest {
    const Model *model;
    Device *device;
    bool (*run)(void *user, const Step *step, Error *error); /* to its end */
    void *user;

    /* The newest token, which the model has yet to read. There are pages for it and `most` more. */
    int32_t token;
    StepSequence place;
    Position position;
    float *hidden; /* for MTP, the model's before that token. It is spoiled */

    uint32_t most; /* from 1 up to the drafter's own limit, and below DECODE_TILE */
    bool cautious; /* the draft ends at a token that the drafter itself doubts */
} HeadRequest;

bool head_propose(const HeadRequest *request, int32_t *draft, uint32_t *length, Error *error);

/* Whether the best of these logits has too little of the weight of them all to be worth building on. */
bool candidates_are_doubtful(const Pick *candidates, uint32_t count);
