/* Times a device on made-up weights in a model's main format, so that `plan` need load none of its own. */
#pragma once

#include "engine/placement/plan.h"

/* Bytes a second, or 0 if the trial failed. */
typedef struct TrialSpeeds {
    double decode;
    double packing; /* on a CPU that pages, by all its readers */
} TrialSpeeds;

/* `streamed` leaves a GPU's weights in RAM, and so times the link between the two. */
TrialSpeeds speed_trial(const Program *model, const Plan *plan, bool streamed);
